"""Which files lie behind a difference between what an agent was shown and what it would be."""

import html
import re
import sys
from collections.abc import Iterator

from jitney.agents.evidence.recorded import Evidence, RecordedCall
from jitney.agents.evidence.shown import lines_in
from jitney.agents.files.rules import preload, rules_above
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tool_output import Output
from jitney.errors import ToolError, UsageError

_DATE = re.compile(r" \d{4}-\d\d-\d\d$", re.MULTILINE)
# A row of ls, or one in which grep counts the matches that it does not show.
_NAMED = re.compile(r"(?!\[)(.+?)(?: [\d.]+[KMG]?B\b|(?<=/) | \(| -> |: \d+ from line )")
_CUT = re.compile(r"\n\[cut at line .*\]\n")
_PRELOADED = re.compile(r'<rules path="([^"]*)">(.*?)</rules>', re.DOTALL)


def changed_files(call: RecordedCall, now: Output) -> list[str]:
    """For a call of a file tool that gives something else now."""
    then = call.result
    paths = set[str]()
    if call.by_program:  # only a digest was kept
        return [str(call.arguments.get("path") or ".")]
    if call.tool in ("grep", "search") and not now.error:
        lines = set(lines_in(then.text, then.shown).values())
        paths = {line.path for line in lines ^ set(lines_in(now.text, now.shown).values())}
    if call.tool in ("grep", "ls") and not (paths or now.error):
        before, after = (set(_DATE.sub("", text).split("\n")) for text in (then.text, now.text))
        paths = {found[1] for row in before ^ after if (found := _NAMED.match(row))}
    return sorted(paths) or [str(call.arguments.get("path") or ".")]


def changed_rules(evidence: Evidence, tree: Tree) -> Iterator[str]:
    """The rules of subfolders that are new, gone or edited, above the files that it read."""
    workspace = tree.workspace
    read = {span[0] for c in evidence.calls if c.tool == "read" for span in c.result.shown}
    now = {rules for path in read for rules in rules_above(workspace, path)} if workspace else set()
    for path in sorted(now | evidence.rules.keys()):
        if path not in now or not _reads_as(tree, path, evidence.rules.get(path)):
            yield path


def changed_preloads(rules: str, workspace: Workspace | None) -> Iterator[str]:
    """The preloaded files that are new, gone or edited, since `rules` was made of them."""

    def blocks(text: str) -> dict[str, str]:
        return {html.unescape(path): body for path, body in _PRELOADED.findall(text)}

    then = blocks(rules)
    yield from blocks(preload(workspace, [], sys.maxsize).text).keys() - then.keys()
    for path, body in then.items():
        try:
            now = blocks(preload(workspace, [path], sys.maxsize).text).get(path)
        except UsageError:
            now = None
        is_shown = body.startswith("\n")  # one that did not fit was only named
        if now is None or (is_shown and now != body):
            yield path


def _reads_as(tree: Tree, path: str, shown: str | None) -> bool:
    try:
        text = tree.text(path)
    except ToolError as error:
        text = str(error)
    if shown and len(ends := _CUT.split(shown)) == 2:
        return text.startswith(ends[0]) and text.endswith(ends[1])
    return text == shown
