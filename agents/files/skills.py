"""Skills: folders with a SKILL.md, of which only the name and description are preloaded."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jitney.agents.files.encoding import byte_size
from jitney.agents.files.paths import printable
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError, UsageError
from jitney.log import log

CONVENTIONAL = (".agents/skills", ".claude/skills")
MAX_INDEX_BYTES = 4000


@dataclass(frozen=True)
class Skills:
    index: str
    folders: Mapping[str, Path]
    """The skills outside the workspace, by name."""


class _Skill(NamedTuple):
    name: str
    description: str
    folder: Path


def find_skills(workspace: Workspace | None, folders: Sequence[str]) -> Skills:
    """Each of `folders` is a skill or holds skills. Of two with one name, the first wins."""
    found: dict[str, _Skill] = {}
    for named in folders:
        folder = Path(os.path.expanduser(named))
        if workspace and os.path.isdir(workspace.root / folder):
            folder = workspace.root / folder
        if not (skills := list(_skills_in(folder, None))):
            raise UsageError(f"{named} has no skills. Name a folder with a readable SKILL.md.")
        for skill in skills:
            found.setdefault(skill.name, skill)
    if workspace:
        for named in CONVENTIONAL:
            for skill in _skills_in(workspace.root / named, workspace):
                found.setdefault(skill.name, skill)

    outside, rows = {}, []
    for name, description, folder in found.values():
        if workspace and folder.is_relative_to(workspace.root):
            path = str(folder.relative_to(workspace.root) / "SKILL.md")
        else:
            outside[name], path = folder, f"/skills/{name}/SKILL.md"
        rows.append((f"- {name} ({printable(path)})", description))
    return Skills(_index(rows), outside)


def _skills_in(folder: Path, within: Workspace | None) -> Iterator[_Skill]:
    """Links out of the workspace are followed only in folders that the user named."""
    is_skill = os.path.isfile(folder / "SKILL.md")
    for file in [folder / "SKILL.md"] if is_skill else sorted(folder.glob("*/SKILL.md")):
        home = Path(os.path.realpath(file.parent))
        try:
            text = within.text(str(file)) if within else Workspace(home).text(file.name)
        except ToolError as error:
            log.warning("skill skipped", file=str(file), problem=str(error))
            continue
        name = re.sub(r"[^\w-]+", "-", _field(text, "name") or home.name)[:64]
        if not (description := _field(text, "description")):
            log.warning("skill has no description in its front matter", file=str(file))
        yield _Skill(name, printable(description), home)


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
        lines = [
            f"{head}: {text[:length]}{'…' * (len(text) > length)}" if text else head
            for head, text in rows
        ]
        if byte_size("\n".join(lines)) <= MAX_INDEX_BYTES:
            return "\n".join(lines)
    while byte_size("\n".join(lines)) > MAX_INDEX_BYTES - 80:
        lines.pop()
    return "\n".join([*lines, f"[{len(rows) - len(lines)} more; ls the folders above theirs]"])
