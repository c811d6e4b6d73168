"""The git repository that a workspace lies in."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from jitney.agents.files import disk
from jitney.agents.files.patterns import IgnoreRule, Rules, is_ignored, parse_ignore
from jitney.agents.files.text import plain_text
from jitney.errors import ToolError


def outer_rules(root: Path) -> Rules:
    """The ignore rules that the folder `root` inherits from the repository around it."""
    top = next((one for one in (root, *root.parents) if os.path.lexists(one / ".git")), root)
    if top == root:
        return ()
    rules = _read("", top / ".git/info/exclude")
    prefix = ""
    for name in root.relative_to(top).parts:
        rules = _read(prefix, top / prefix / ".gitignore") + rules
        prefix += f"{name}/"
        if is_ignored(rules, prefix):
            return ()  # to name an ignored folder is to ask for all that it holds
    if is_ignored(rules, f"{prefix}\x01"):  # so too with a rule such as data/*
        return ()
    return tuple(("", partial(_below, rule, prefix[len(folder) :])) for folder, rule in rules)


def _read(prefix: str, file: Path) -> Rules:
    with suppress(ToolError):
        return ((prefix, parse_ignore(plain_text(file.name, disk.read(file.parent, file.name)))),)
    return ()


def _below(rule: IgnoreRule, folder: str, path: str) -> bool | None:
    return rule(folder + path)
