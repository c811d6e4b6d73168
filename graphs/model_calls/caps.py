"""The reasons for which a run's caps and its tenant's budget refuse a model call."""

import math
import time
from typing import NamedTuple

from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt
from jitney.graphs.forecast import forecast
from jitney.memory_store.dollars import dollars
from jitney.memory_store.run.budgets import BudgetUse
from jitney.memory_store.run.ledger import Refusal, Reservation
from jitney.memory_store.run.record import Record

MARGIN = 1.15
"""Of a cap that is to finish a run, over its forecast."""


class OverCap(Halt):
    """The stop of a run whose next call could take `need` of its `limit`, or an ancestor's."""

    def __init__(self, reason: str, limit: str, need: float, ancestor: str | None) -> None:
        super().__init__(reason)
        self.limit = limit
        self.need = need
        self.ancestor = ancestor


class OverBudget(Halt):
    """The stop of a run whose next call does not fit its tenant's budget."""


class Resumption(NamedTuple):
    """The run to resume, and the caps without which it would only stop again."""

    id: str
    caps: dict[str, float]

    @property
    def flags(self) -> list[str]:
        """The caps, as `jitney resume` takes them."""
        options = ((f"--{name.replace('_', '-')}", str(cap)) for name, cap in self.caps.items())
        return [word for option in options for word in option]


def check_unpriced(execution: Execution, model: str, price: str) -> None:
    """Raise Halt unless a token cap, given in place of a cap in dollars, bounds this model.

    `price` tells the user how to give one. It blocks.
    """
    run = execution.run
    budget = execution.store.budgets.get(run.tenant) if run.tenant else None
    if budget and budget.period != "ever":
        fix = f"so the budget of the tenant {run.tenant!r} cannot be kept. Give it {price}"
    elif run.spec.has_max_cost:
        fix = f"so the run's max_cost of {dollars(run.max_cost)} cannot be kept. Give it {price}"
    elif run.max_tokens is None:
        fix = f"so its cost cannot be capped. Give it {price}, or give max_tokens (--max-tokens)"
    else:
        return
    raise Halt(f"No price is known for {model}, {fix}. A model that is free has Price(0, 0).")


def over_limit(refusal: Refusal, call: Reservation, prompt: Reservation | None = None) -> Halt:
    """The stop of a run whose next call does not fit a cap or a budget.

    `prompt` is the call's worst case with no reply, if `max_output` sets the length of that.
    """
    advice = ""
    room, room_for_tokens = refusal.room
    if prompt and prompt.cost < room and prompt.tokens < room_for_tokens:
        advice = (
            " A call first reserves its worst case, here with a reply of "
            f"{call.tokens - prompt.tokens:,} tokens. To lower that, use Model(max_output=)."
        )
    limit, used, cap, budget_use, *_ = refusal
    if budget_use:
        return OverBudget(_out_of_budget(budget_use, call) + advice)
    ancestor = refusal.ancestor
    who, its = (f"Run {ancestor}, with its children,", "its ") if ancestor else ("It", "")
    if limit == "max_tokens":
        reason = (
            f"{who} has used {used:,} of its {cap:,} tokens, and the next call "
            f"could take {call.tokens:,}. Raise {its}max_tokens (--max-tokens) to go on."
        )
        return OverCap(reason + advice, limit, call.tokens, ancestor)
    reason = (
        f"{who} has used {dollars(used)} of its {dollars(cap)}, and the next call "
        f"could cost {dollars(call.cost)}. Raise {its}max_cost (--max-cost) to go on."
    )
    return OverCap(reason + advice, limit, call.cost, ancestor)


def announce_halt(record: Record, halt: Halt) -> str:
    """The reason with which a run stops. At a cap, it notes which would be enough. It blocks."""
    if isinstance(halt, OverBudget):
        record.journals.emit("budget", {})
    if not isinstance(halt, OverCap):
        return halt.reason
    run = record.relative(halt.ancestor).state() if halt.ancestor else record.state()
    whole = None if halt.ancestor else forecast(record)
    in_dollars = halt.limit == "max_cost"
    used = run.cost if in_dollars else run.tokens
    reserved = halt.need + (run.unconfirmed if in_dollars else run.unconfirmed_tokens)
    growth = whole.cost / run.cost if whole and run.cost else 0
    enough = _round_up(MARGIN * growth * used + reserved if growth else 2 * (used + reserved))
    enough = enough if in_dollars else math.ceil(enough)
    record.journals.emit("cap", {"limit": halt.limit, "enough": enough, "run": run.id})
    if not (whole and growth):
        return halt.reason
    return (
        f"{halt.reason} After {whole.ended:,} of {whole.size:,} agents, the whole is forecast at "
        f"{dollars(whole.cost)}. With room for the worst case of one call, "
        f"{halt.limit}={enough} should finish it."
    )


def is_at_limit(record: Record) -> bool:
    """Whether a cap or a budget has stopped the run, or one below it. It blocks."""
    for run in [record.state(), *record.children.descendants()]:
        if run.status == "stopped":
            event = record.relative(run.id).journals.latest("", ["cap", "budget"])
            if event and event.cursor > run.claimed:
                return True
    return False


def resumption(record: Record) -> Resumption:
    """How a run goes on: by itself, or by a child that stopped it at its own cap. It blocks."""
    run = record.state()
    for each in [run, *record.children.descendants()] if run.status == "stopped" else []:
        if caps := caps_to_go_on(record.relative(each.id)):
            return Resumption(each.id, caps)
    return Resumption(run.id, {})


def caps_to_go_on(record: Record) -> dict[str, float]:
    """The options without which a stopped run would only stop again, by name. It blocks."""
    run = record.state()
    caps = {}
    if run.status == "stopped":
        for each in [*record.children.descendants(), run]:  # a child may have met this run's cap
            journals = record.relative(each.id).journals
            event = journals.latest("", ["cap"]) if each.status == "stopped" else None
            if event and event.cursor > each.claimed and event.data["run"] == run.id:
                caps[event.data["limit"]] = event.data["enough"]
        if run.deadline and run.deadline <= time.time():
            caps["deadline"] = math.ceil(max(2 * (run.deadline - run.created), 60))
    return caps


def _round_up(amount: float) -> float:
    """To two significant digits."""
    places = 1 - math.floor(math.log10(amount))
    return float(f"{math.ceil(round(amount * 10**places, 6))}e{-places}")


def _out_of_budget(use: BudgetUse, call: Reservation) -> str:
    tenant, amount, period, tokens = use.budget
    if period != "ever":
        return (
            f"The tenant {tenant!r} has used {dollars(use.cost)} of its budget of "
            f"{dollars(amount)} a {period}, and the next call could cost {dollars(call.cost)}. "
            f"Raise the budget (set_budget with per={period!r}, jitney budget --per {period}), "
            f"or resume the run next {period}."
        )
    if use.cost + call.cost > amount:
        return (
            f"The runs that share its cap have used {dollars(use.cost)} of {dollars(amount)}, and "
            f"the next call could cost {dollars(call.cost)}. Raise max_cost (--max-cost) to go on."
        )
    return (
        f"The runs that share its cap have used {use.tokens:,} of {tokens:,} tokens, and the next "
        f"call could take {call.tokens:,}. Raise max_tokens (--max-tokens) to go on."
    )
