"""The public surface is pinned. After changing it: python tests/test_surface.py"""

import dataclasses
import inspect
from pathlib import Path

import jitney
from jitney.agents.models.protocol import Request
from jitney.orchestrator.cli import jitney as commands
from jitney.orchestrator.options import Options

PINNED = Path(__file__).with_name("surface.txt")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return ("async " if inspect.iscoroutinefunction(function) else "") + str(
        inspect.Signature(bare)
    )


def members(name, kind):
    if issubclass(kind, Exception):
        yield f"{name}({', '.join(base.__name__ for base in kind.__bases__)})"
    elif kind in (jitney.Runtime, jitney.ScriptedModel) or dataclasses.is_dataclass(kind):
        yield f"{name}{signature(kind)}"
    fields = getattr(kind, "__dataclass_fields__", {})
    for attribute in sorted(set(dir(kind)) - set(dir(Exception)) - set(fields)):
        if not attribute.startswith("_"):
            member = getattr(kind, attribute)
            yield f"{name}.{attribute} {signature(member) if callable(member) else ''}".strip()


def surface():
    for name in jitney.__all__:
        value = getattr(jitney, name)
        yield from members(name, value) if inspect.isclass(value) else [name + signature(value)]
    yield from members("ScriptedModel's request", Request)
    yield f"options: {', '.join(sorted(Options.__annotations__))}"
    for name in commands.list_commands(None):
        words = [p.opts[0] for p in commands.get_command(None, name).params]
        yield " ".join(["jitney", name, *words])


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
