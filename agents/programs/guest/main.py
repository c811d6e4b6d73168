"""The guest's entry. It is imported once, by the build, and each program starts from a snapshot."""

import gc
import shutil
import sys
from importlib import import_module

import wit_world  # type: ignore[import-not-found]

_UNUSED = ("__pycache__", "config-*", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle*")

sys.dont_write_bytecode = True
# Only the builder has the standard library's sources. /0 is the folder that is being built.
shutil.copytree(
    "/python",
    "/0/python",
    ignore=shutil.ignore_patterns(*_UNUSED),
    copy_function=shutil.copyfile,
)
# shutil and tokenize have kept functions that are about to be replaced.
del sys.modules["shutil"]
for name in ("errors", "folders", "files", "system", "databases", "imports", "program"):
    import_module(f".{name}", __package__).install()
vars(sys.modules["tokenize"]).update(_builtin_open=open)
gc.collect()
gc.freeze()  # a collection would touch, and so copy, every page of the snapshot


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    """The guest's export, which the host calls to run a program."""

    def run(self, program: str) -> str:
        return str(import_module(".program", __package__).run(program))
