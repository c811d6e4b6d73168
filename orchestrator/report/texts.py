"""Answers and findings as the page shows them, with the lines behind each citation."""

import textwrap
from collections.abc import Callable, Iterator, Mapping

from jitney.agents.blocks import Json
from jitney.orchestrator.report.excerpts import Share, as_text
from jitney.orchestrator.report.prose import phrases, tree_of
from jitney.orchestrator.report.turns import Turns

PROGRAMS = 3
"""The most that are shown for one citation."""
OTHER_READINGS = 5


def document(
    value: object, citations: list[Json], share: Share, lines: Share, path: str = ""
) -> Json:
    """Text is rendered, and a typed result is shown as its JSON."""

    def shown(citation: Json) -> Json:
        fields = {name: detail for name, detail in citation.items() if name != "said"}
        kept = citation["lines"].count("\n") + 1
        return fields | {
            "lines": lines.of(citation["lines"], citation["path"]),
            "unkept": citation["lines"] and citation["end"] - citation["start"] + 1 - kept,
            "others": [*map(shown, citation.get("others", ()))],
        }

    excerpt = share.of(as_text(value), path)
    text = excerpt.pop("text")
    is_prose = isinstance(value, str) and not value.lstrip().startswith(('{"', "{\n"))
    markdown = text if is_prose else textwrap.indent(text, "    ")
    return excerpt | {"tree": tree_of(markdown, citations), "citations": [*map(shown, citations)]}


def with_programs(citation: Json, team: Callable[[], Iterator[Turns]]) -> Json:
    """A citation with no lines to show gets the last programs that read its file.

    `team` gives the turns of the agent that cited it, and then those of its sub-agents.
    """
    for turns in () if citation["lines"] else team():
        calls = turns.readers.get(citation["path"], ())
        if ran := [call for call in calls if "result" in call and not call["error"]]:
            shown = [{"code": c["arguments"], "output": c["result"]} for c in ran[-PROGRAMS:]]
            return citation | {"programs": shown}
    return citation


def readings(made: Mapping[str, list[Json]], finding_of: Callable[[str], str]) -> list[Json]:
    """Several agents' citations, with one for each text that was read in the same lines.

    Where the agents read different texts, each has the phrases that were `said` about it, by which
    a workflow's answer is traced to it, and the `others` in case those do not tell.
    """
    versions: dict[str, dict[tuple[str, str], list[Json]]] = {}
    for agent, citations in made.items():
        for citation in citations:
            alike = versions.setdefault(citation["text"], {})
            alike.setdefault((citation["status"], citation["lines"]), []).append(
                citation | {"agent": agent}
            )
    found = []
    for text, alike in versions.items():
        firsts = [same[0] for same in alike.values()]
        for first, *rest in alike.values():
            others = [each for each in firsts if each["lines"] not in ("", first["lines"])]
            findings = (finding_of(each["agent"]) for each in [first, *rest] if others)
            lines = (line for finding in findings for line in finding.split("\n") if text in line)
            said = phrases("\n".join(lines))
            found.append(first | {"said": said, "others": others[:OTHER_READINGS]})
    return found
