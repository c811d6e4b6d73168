"""What the last release exported still works, or the changelog says how to upgrade."""

import ast
import re
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("release")
TODAY = Path(__file__).with_name("surface.txt").read_text()
CHANGELOG = (RELEASE.parent.parent / "CHANGELOG.md").read_text()


def entries(surface):
    """Each line of a surface, as a name and the rest."""
    name = r"jitney \w+|options:|ScriptedModel's request[.\w]*|[.\w]+(?: async)?"
    return {m[1]: m[2] for m in re.finditer(rf"(?m)^({name}) ?(.*)", surface)}


def parameters(signature):
    """The default of each parameter, by each way to pass it: a position, a name, `*` or `**`."""
    source = f"def f{signature.replace('<factory>', '...')}: ..."
    given = ast.parse(source).body[0].args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    found = {}
    for position, (argument, default) in enumerate(zip(positional, defaults, strict=True)):
        found[position, argument.arg if argument in given.args else ""] = default
    for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        found[None, argument.arg] = default
    stars = {"*": given.vararg, "**": given.kwarg}
    return found | {(None, star): ast.Constant(None) for star in stars if stars[star]}


def breaks(before, after):
    """What a user of the line `before` can no longer do."""
    if not before.startswith("("):
        return set(re.findall(r"[\w-]+", before)) - set(re.findall(r"[\w-]+", after))
    old = parameters(before)
    new = parameters(after)
    broken = {key for key in new.keys() - old.keys() if new[key] is None} | old.keys() - new.keys()
    for key in old.keys() & new.keys():
        if old[key] is not None:
            was = ast.literal_eval(old[key])
            now = new[key] and ast.literal_eval(new[key])
            broken |= {key} if new[key] is None or was != now else set()
    return broken


def test_each_break_has_an_upgrade_step():
    old = entries((RELEASE / "surface.txt").read_text())
    new = entries(TODAY)
    newest = CHANGELOG.split("\n## ")[1]
    broken = {name.rpartition(".")[2] for name in old.keys() - new.keys()}
    for name in old.keys() & new.keys():
        broken |= {
            lost if isinstance(lost, str) else lost[1] for lost in breaks(old[name], new[name])
        }

    assert len(old) == len((RELEASE / "surface.txt").read_text().splitlines())
    assert [name for name in broken if f"`{name}" not in newest] == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(id, limit=1)", "(id)"),
        ("(id, limit=1)", "(id, limit=2)"),
        ("(id, limit=None)", "(id, limit)"),
        ("(id, limit=1)", "(id, *, limit=1)"),
        ("(id, limit=1)", "(id, tenant=None, limit=1)"),
        ("(id)", "(name)"),
        ("(id)", "(id, *, tenant)"),
        ("(id, **caps)", "(id)"),
        ("id --json", "id --store"),
    ],
)
def test_a_change_that_breaks_a_caller_is_noticed(before, after):
    assert breaks(before, after)
