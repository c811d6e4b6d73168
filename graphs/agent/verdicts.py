"""Whether an agent has come to its end, and how. It is read from the view alone."""

import math

from jitney.agents.context import events, summary
from jitney.agents.context.turn import Turn
from jitney.agents.context.view import View
from jitney.agents.evidence.shown import REPAIR_NOTICE
from jitney.agents.tools.toolbox import Toolbox
from jitney.graphs.agent.lifecycle import RETRIED, Verdict

CUT_OFF = "its reply was cut off"
EMPTY = "its reply was empty"
REFUSED = "the model declined to answer"
OVERFLOW = "its reply filled the window"
CAPPED = "its reply was cut off by the run's cap"
_TRIES = {CUT_OFF: 2, EMPTY: 3, OVERFLOW: 3, CAPPED: math.inf}
LOOP_WARNING = 3
LOOP_END = 6
LOOP_WINDOW = 18
_AFTER_CALLS = ("loop", "last turn", "program")
"""The notices that follow a turn's results and ask for no reply."""


def verdict(view: View, toolbox: Toolbox, models: int, turns_left: int | None) -> Verdict | None:
    """How the agent ends, if it has come to an end. `models` counts its fallbacks too."""
    last = view.turns[-1]
    if view.discards:
        discard = view.discards[-1]
        why = discard.why
        tries = models if why == REFUSED else _TRIES[why]
        if sum(each.why == why for each in view.discards) >= tries:
            has_text = why in (CUT_OFF, OVERFLOW)
            return Verdict("partial" if has_text else "failed", why, discard.text, discard.detail)
    if last.reply and not last.calls and not last.asides:
        return Verdict("done", text=last.text)
    if any(isinstance(a, events.Messaged) or getattr(a, "why", "") == RETRIED for a in last.asides):
        return None
    if _has_had_its_repair(view):
        return Verdict("done")
    if (answer := _answer_of_tools(last, toolbox)) is not None:
        return Verdict("done", text=answer)
    if repeats(view) >= LOOP_END:
        return Verdict("partial", "it kept repeating a call", latest_text(view))
    if turns_left is not None and turns_left <= 0:
        return Verdict("partial", "it ran out of turns", latest_text(view))
    return None


def _answer_of_tools(last: Turn, toolbox: Toolbox) -> str | None:
    """The last turn's results, if each came from a tool that gives the agent's answer."""
    results = [last.results[call["id"]].event for call in last.calls if call["id"] in last.results]
    if not results or last.pending or any(result.error for result in results):
        return None
    tools = map(toolbox.called_by, last.calls)
    if all(tool and tool.gives_answer for tool in tools) and _is_left_alone(last):
        return "\n\n".join(result.text for result in results)
    return None


def repeats(view: View) -> int:
    """How many recent turns made the last turn's calls, and got its results."""
    last = view.turns[-1]
    recent = (turn for turn in view.turns[-LOOP_WINDOW:] if turn.number > view.since)
    return sum(turn.signature == last.signature for turn in recent) if last.calls else 0


def latest_text(view: View) -> str:
    """What an agent that is stopped leaves: its last words, and what it did after them.

    Some models say nothing between their calls, or say it in thinking that the service hides.
    """
    spoken = max((n for n, turn in enumerate(view.turns) if turn.text), default=0)
    said = view.turns[spoken].text or (view.summary.text if view.summary else "")
    return "\n\n".join(filter(None, [said, summary.last_steps(view, view.turns[spoken + 1 :])]))


def _has_had_its_repair(view: View) -> bool:
    """The last turn answered the citation notice with calls, and nothing more was asked since."""
    if len(view.turns) < 2 or not view.turns[-1].calls or view.turns[-1].pending:
        return False
    before = _asides(view.turns[-2])
    is_asked = REPAIR_NOTICE in before and events.Messaged.kind not in before
    return is_asked and _is_left_alone(view.turns[-1])


def _is_left_alone(turn: Turn) -> bool:
    """Nothing that the agent was told after the turn's results asks for a reply."""
    return _asides(turn) <= {*_AFTER_CALLS, events.Briefed.kind}


def _asides(turn: Turn) -> set[str]:
    return {getattr(aside, "why", aside.kind) for aside in turn.asides}
