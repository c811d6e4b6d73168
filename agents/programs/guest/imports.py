"""What a program can import: the standard library, a few packages, and the workspace's modules."""

import posixpath
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

from .places import in_tree

PRELOADED = """
    argparse array ast asyncio base64 bisect calendar collections concurrent.futures configparser
    copy csv dataclasses datetime decimal difflib email.mime.multipart email.mime.text email.parser
    email.policy encodings.ascii encodings.cp1252 encodings.cp437 encodings.latin_1
    encodings.utf_16 encodings.utf_8_sig fnmatch fractions glob gzip hashlib heapq html.parser
    importlib.resources._common importlib.readers ipaddress itertools json logging math operator
    pathlib pprint random re shutil statistics string struct tarfile tempfile textwrap tomllib
    typing unicodedata urllib.parse uuid xml.dom.minidom xml.etree.ElementTree zipfile zoneinfo
    _strptime dateutil.parser dateutil.relativedelta dateutil.rrule dateutil.tz openpyxl yaml
"""
"""These are in the guest's snapshot. Any other is compiled from its source by each program."""


class TreeFinder:
    """A finder of modules in the agent's tree.

    It comes last, so no file hides a standard module.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] in sys.stdlib_module_names:
            return None
        folders = [folder or "." for folder in map(str, path or sys.path)]
        stems = [f"{folder}/{name.rpartition('.')[2]}" for folder in folders if in_tree(folder)]
        for stem in stems:
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if posixpath.isfile(file):
                    return spec_from_file_location(name, posixpath.abspath(file))
        if portions := [posixpath.abspath(stem) for stem in stems if posixpath.isdir(stem)]:
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = portions
            return namespace
        return None


def install() -> None:
    for name in PRELOADED.split():
        import_module(name)
    # There are no zones of the system. dateutil must use its own, as it misreads those of tzdata.
    import_module("zoneinfo").reset_tzpath([])
    vars(import_module("dateutil.tz.tz")).update(TZPATHS=[], TZFILES=[])
    sys.path[:] = ["", "/python", "/0"]
    sys.path_importer_cache.clear()
    sys.meta_path.append(TreeFinder)
