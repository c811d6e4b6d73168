"""Which files lie behind a difference between what an agent was shown and what it would be."""

import sys
from collections.abc import Iterator

from jitney.agents.context import events
from jitney.agents.evidence.recorded import Evidence, RecordedCall
from jitney.agents.files.rules import preload, rules_above
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tool_output import Output, shown_lines, version_of
from jitney.errors import ToolError, UsageError


def changed_files(call: RecordedCall, now: Output) -> list[str]:
    """For a call of a file tool that gives something else now."""
    paths = set[str]()
    if not (call.by_program or now.error or call.tool == "read"):  # of a program's, a digest is all
        paths = {fact[0] for fact in _facts(call.result) ^ _facts(now)}
    return sorted(paths) or [str(call.arguments.get("path") or ".")]


def _facts(result: Output | events.Returned) -> set[tuple[str, int, str]]:
    """The lines of files that a result shows, and as line 0 what it says of whole files."""
    rows = result.text.split("\n")
    said = {(path, 0, rows[row][:length]) for path, row, length in result.headings}
    return said.union(shown_lines(result.text, result.shown).values())


def changed_rules(evidence: Evidence, tree: Tree) -> Iterator[str]:
    """The rules of subfolders that are new, gone or edited, above the files that it read."""
    workspace = tree.workspace
    read = {span[0] for c in evidence.calls if c.tool == "read" for span in c.result.shown}
    now = {rules for path in read for rules in rules_above(workspace, path)} if workspace else set()
    for path in sorted(now | evidence.rules.keys()):
        then = evidence.rules.get(path)
        if path not in now or not then or then.version != _version(tree, path):
            yield path


def changed_preloads(then: dict[str, str], workspace: Workspace | None) -> Iterator[str]:
    """The preloaded files that are new, gone or edited, given the versions that they had."""
    yield from preload(workspace, [], sys.maxsize).versions.keys() - then.keys()
    for path, version in then.items():
        try:
            now = preload(workspace, [path], sys.maxsize).versions.get(path)
        except UsageError:
            now = None
        if now is None or (version and now != version):
            yield path


def _version(tree: Tree, path: str) -> str:
    try:
        return version_of(tree.text(path))
    except ToolError as error:
        return version_of(str(error))
