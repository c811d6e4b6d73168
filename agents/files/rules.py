"""The rules that agents start with: AGENTS.md, and the files that the user names."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import NamedTuple

from jitney.agents.files.encoding import byte_size
from jitney.agents.files.paths import printable
from jitney.agents.files.source import File, Other
from jitney.agents.files.text import human_size
from jitney.agents.files.workspace import Workspace
from jitney.agents.tool_output import version_of
from jitney.errors import ToolError, UsageError

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_IMPORTS = 100
_TO_FOLLOW = "If you wrote it and agents must follow it, name it in preload."


class Preloaded(NamedTuple):
    """The text of the rules that agents start with, and the versions of their files."""

    text: str
    warnings: list[str]
    versions: dict[str, str]
    """By path. A file that did not fit, and is only named, has none."""


class _RuleFile(NamedTuple):
    """The text of one file of rules."""

    text: str
    reachable: bool
    """An agent can read it for itself."""


def preload(workspace: Workspace | None, named: Sequence[str], max_bytes: int) -> Preloaded:
    sources: dict[str, _RuleFile] = {}
    warnings = []
    if workspace and (path := _rules_in(workspace, "")):
        try:
            if workspace.has_rules:
                sources[workspace.resolve(path)] = _RuleFile(workspace.rules_text(path), True)
            elif path not in named:
                warnings.append(f"{path} is data, as it is not in a folder. {_TO_FOLLOW}")
        except ToolError as error:
            warnings.append(f"{path} was not preloaded: {error}")
    for path in named:
        try:
            sources.update(_named(workspace, path))
        except ToolError as error:
            raise UsageError(f"Cannot preload {path}: {error}") from error
    if workspace:
        reachable = {path: source.text for path, source in sources.items() if source.reachable}
        for path, text in _imports(workspace, reachable, warnings).items():
            sources[path] = _RuleFile(text, True)

    sources = {path: source for path, source in sources.items() if source.text.strip()}
    blocks = {path: _reference(path, source) for path, source in sources.items()}
    versions = dict.fromkeys(sources, "")
    room = max_bytes - sum(byte_size(block) + 1 for block in blocks.values())
    # What an agent cannot read for itself has the first claim on the room.
    for path, source in sorted(sources.items(), key=lambda item: item[1].reachable):
        body = source.text.strip("\n").replace("</rules>", "<\\/rules>")
        whole = f'<rules path="{escape(printable(path))}">\n{body}\n</rules>'
        if (extra := byte_size(whole) - byte_size(blocks[path])) <= max(room, 0):
            blocks[path] = whole
            versions[path] = version_of(body)
            room = room - extra
            continue
        problem = f"{path} does not fit in the {max_bytes:,} bytes for preloaded rules"
        if not source.reachable:
            raise UsageError(f"{problem}. Shorten it, or move it into the workspace.")
        warnings.append(f"{problem}, so agents are told to read it.")
    return Preloaded("\n".join(blocks.values()), warnings, versions)


def rules_above(workspace: Workspace, path: str) -> list[str]:
    """The rules of the subfolders that hold a canonical `path`, outermost first, and imports."""
    if path.startswith("/") or "://" in path or not workspace.has_rules:
        return []
    folders = (path[: index + 1] for index, letter in enumerate(path) if letter == "/")
    found = []
    for folder in folders:
        if rules := _rules_in(workspace, folder):
            with suppress(ToolError):
                workspace.follow(rules)
                text = workspace.rules_text(rules)
                found += [rules, *_imports(workspace, {rules: text}, [])]
    return list(dict.fromkeys(found))


def _imports(workspace: Workspace, texts: dict[str, str], warnings: list[str]) -> dict[str, str]:
    """The texts of the other files that these name as `@path`, at any depth."""
    found: dict[str, str] = {}
    pending = list(texts.items())
    for importer, text in pending:
        prose = re.sub(r"(?s)(```|~~~).*?(\1|\Z)|`[^`\n]*`", "", text)
        for name in dict.fromkeys(re.findall(r"(?<!\S)@((?:\\ |\S)*[^\s.,;:!?)])", prose)):
            path = posixpath.join(posixpath.dirname(importer), name.replace("\\ ", " "))
            try:
                if (real := workspace.follow(path)) in texts or real in found:
                    continue
                if len(found) == MAX_IMPORTS:
                    raise ToolError(f"rules may import up to {MAX_IMPORTS} files.")
                found[real] = workspace.rules_text(real)
                pending.append((real, found[real]))
            except ToolError as error:
                if posixpath.splitext(name)[1]:  # else it is a person or a package: @types/node
                    warnings.append(f"@{name} in {importer} was not preloaded: {error}")
    return found


def _rules_in(workspace: Workspace, folder: str) -> str | None:
    paths = (folder + name for name in NAMES)
    return next(
        (path for path in paths if type(workspace.source.stat(path)) in (File, Other)), None
    )


def _named(workspace: Workspace | None, path: str) -> dict[str, _RuleFile]:
    real = Path(os.path.realpath(os.path.expanduser(path)))
    # An upload never takes the place of a file of this machine.
    is_shadowed = workspace is not None and not workspace.has_rules and real.is_file()
    is_absolute = path.startswith(("/", "~/")) or is_shadowed
    if workspace and (not is_absolute or (workspace.root and real.is_relative_to(workspace.root))):
        inner = workspace.resolve(str(real) if is_absolute else path)
        return {inner: _RuleFile(workspace.rules_text(inner), True)}
    if not real.is_file():
        raise ToolError("there is no such file.")
    outside = Workspace.on_disk(real.parent, secrets=workspace is not None and workspace.secrets)
    return {str(real): _RuleFile(outside.text(real.name), False)}


def _reference(path: str, source: _RuleFile) -> str:
    size = human_size(byte_size(source.text))
    return f'<rules path="{escape(printable(path))}">Not shown ({size}). Read it first.</rules>'
