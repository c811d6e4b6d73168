"""Skills: folders with a SKILL.md, of which only the name and description are preloaded."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jitney.agents.files.encoding import byte_size
from jitney.agents.files.paths import printable
from jitney.agents.files.source import Folder
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError, UsageError
from jitney.log import log

CONVENTIONAL = (".agents/skills", ".claude/skills")
FILE = "SKILL.md"
MAX_INDEX_BYTES = 4000


@dataclass(frozen=True)
class Skills:
    """The skills of a run: the index that agents are shown, and the folders to mount."""

    index: str
    folders: Mapping[str, Path]
    """The skills outside the workspace, by name."""


class _Skill(NamedTuple):
    """One skill, as its SKILL.md describes it."""

    name: str
    description: str
    path: str
    """Of its SKILL.md, in an agent's tree."""
    outside: Path | None
    """Its folder, unless that is in the workspace."""


def find_skills(workspace: Workspace | None, folders: Sequence[str]) -> Skills:
    """Each of `folders` is a skill or holds skills. Of two with one name, the first wins."""
    found: dict[str, _Skill] = {}
    for named in folders:
        if not (skills := list(_named_skills(workspace, named))):
            raise UsageError(f"{named} has no skills. Name a folder with a readable SKILL.md.")
        for skill in skills:
            found.setdefault(skill.name, skill)
    if workspace and workspace.has_rules:
        for named in CONVENTIONAL:
            for skill in _skills_in_workspace(workspace, named):
                found.setdefault(skill.name, skill)
    rows = [(f"- {s.name} ({printable(s.path)})", s.description) for s in found.values()]
    return Skills(_index(rows), {s.name: s.outside for s in found.values() if s.outside})


def _named_skills(workspace: Workspace | None, named: str) -> Iterator[_Skill]:
    """The user named this folder, so its links are followed, even out of the workspace."""
    folder = Path(os.path.expanduser(named))
    root = workspace.root if workspace else None
    # An upload never takes the place of a folder of this machine.
    if workspace and not root and not folder.is_dir() and workspace.has(named):
        yield from _skills_in_workspace(workspace, named)
        return
    if root and os.path.isdir(root / folder):
        folder = root / folder
    is_skill = os.path.isfile(folder / FILE)
    for file in [folder / FILE] if is_skill else sorted(folder.glob(f"*/{FILE}")):
        home = Path(os.path.realpath(file.parent))
        if workspace and root and home.is_relative_to(root):
            path = str(home.relative_to(root) / FILE)
            for skill in _read(partial(workspace.rules_text, path), f"{home}/{FILE}"):
                yield skill._replace(path=path)
            continue
        for skill in _read(partial(Workspace.on_disk(home).text, FILE), f"{home}/{FILE}"):
            yield skill._replace(path=f"/skills/{skill.name}/{FILE}", outside=home)


def _skills_in_workspace(workspace: Workspace, named: str) -> Iterator[_Skill]:
    if not workspace.has(named):
        return
    top = Folder(f"{workspace.resolve(named)}/".lstrip("/"))
    is_skill = workspace.has(top.prefix + FILE)
    for entry in [top] if is_skill else workspace.children(top):
        if workspace.has(file := posixpath.join(entry[0], FILE)):
            path = posixpath.join(workspace.follow(entry[0]), FILE)
            yield from _read(partial(workspace.rules_text, file), path)


def _read(text_of: Callable[[], str], path: str) -> Iterator[_Skill]:
    """The skill whose SKILL.md is at `path`, if that can be read."""
    try:
        text = text_of()
    except ToolError as error:
        log.warning("skill skipped", file=path, problem=str(error))
        return
    name = re.sub(r"[^\w-]+", "-", _field(text, "name") or Path(path).parent.name)[:64]
    if not (description := _field(text, "description")):
        log.warning("skill has no description in its front matter", file=path)
    yield _Skill(name, printable(description), path, None)


def _field(text: str, key: str) -> str:
    """A field of the front matter. Each is parsed alone, so that a bad one spoils no other."""
    import yaml

    block = re.match(r"(?s)\s*---[ \t]*\n(.*?)\n---", text[:16_000])
    field = block and re.search(rf"(?m)^{key}[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", block[1])
    if not field:
        return ""
    try:
        value = yaml.load(f"{key}: {field[1]}", yaml.BaseLoader)[key]
    except (yaml.YAMLError, RecursionError):
        value = None
    if not isinstance(value, str):  # people write "description: Use when: ...", which is not YAML
        value = re.sub(r"^\s*[>|][+-]?\s", "", field[1])
    return " ".join(value.split())


def _index(rows: list[tuple[str, str]]) -> str:
    """Descriptions are shortened before any skill is left out."""
    for length in (1024, 400, 200, 100, 50):
        lines = [f"{head}: {_start(text, length)}" if text else head for head, text in rows]
        if byte_size("\n".join(lines)) <= MAX_INDEX_BYTES:
            return "\n".join(lines)
    while byte_size("\n".join(lines)) > MAX_INDEX_BYTES - 80:
        lines.pop()
    return "\n".join([*lines, f"[{len(rows) - len(lines)} more; ls the folders above theirs]"])


def _start(text: str, length: int) -> str:
    """No word is split, as hooks see only what is left, and may look for whole words."""
    if len(text) <= length:
        return text
    return re.sub(r"[!-~]+\Z|.\Z", "", text[: length + 1]) + "…"
