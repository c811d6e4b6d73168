"""Evidence that an earlier jitney recorded. Its tools showed the same files in other words."""

from collections.abc import Iterator

from jitney.agents.evidence.recorded import Evidence, RecordedCall
from jitney.agents.evidence.shown import lines_in
from jitney.agents.files import documents
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.grep import WINDOW
from jitney.agents.files.text import Decoded, suffix
from jitney.agents.files.tree import Tree
from jitney.errors import ToolError

TOOLS_VERSION = 2
"""Raise it when a built-in tool would show something else for an unchanged file."""
REASON = "recorded by an earlier jitney, whose tools showed files differently"


def has_older_tools(evidence: Evidence) -> bool:
    return any(setup.tools_version != TOOLS_VERSION for setup in evidence.setups)


def surely_changed(call: RecordedCall, tree: Tree) -> Iterator[str]:
    """The files that are gone, or that have lost a line which any version would show alike."""
    shown: dict[str, dict[int, str]] = {}
    for path, number, text in lines_in(call.result.text, call.result.shown).values():
        shown.setdefault(path, {})[number] = text
    for path, then in shown.items():
        if "://" not in path and (now := _plain_lines(tree, path)) is not None:
            for number, text in then.items():
                line = now[number - 1] if number <= len(now) else None
                # Tools show only a part of a long line, and search drops the indent.
                is_part = call.tool == "search" or call.arguments.get("column")
                if line is None or not (line == text or is_part or len(line) > WINDOW):
                    yield path
                    break


def rules_surely_changed(path: str, evidence: Evidence, tree: Tree) -> bool:
    """For rules that differ. Those that are new may only be imports, which were not followed."""
    was_shown = path in evidence.rules or any(f'"{path}">' in one.rules for one in evidence.setups)
    return (was_shown or path.endswith("AGENTS.md")) and _plain_lines(tree, path) is not None


def _plain_lines(tree: Tree, path: str) -> list[str] | None:
    """None if they come from a converter or a guess. A file that is gone has no lines."""
    try:
        tree.locate(path)
    except ToolError:
        return []
    try:
        text = tree.text(path)
    except ToolError:
        return None
    is_converted = suffix(path) in documents.KINDS | documents.HTML or text.startswith("# Page 1\n")
    return None if is_converted or isinstance(text, Decoded) else split_lines(text)
