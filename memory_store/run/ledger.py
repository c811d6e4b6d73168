"""What each model call may cost, and then what it did cost."""

import json
import time
from typing import Literal, NamedTuple, Protocol, TypeVar

from jitney.memory_store.rate_limits import RateUpdate
from jitney.memory_store.run.budgets import Budgets, BudgetUse
from jitney.memory_store.run.scope import Scope

Bill = dict[str, tuple[int, float]]
"""Tokens and dollars, for each of input, cache_read, cache_write and output."""


class Refusal(NamedTuple):
    """The reason why a call may not be sent.

    `busy` passes when other calls end; the others do not.
    """

    limit: Literal["busy", "max_cost", "max_tokens", "budget"]
    used: float = 0
    cap: float = 0
    standing: BudgetUse | None = None
    """Of the tenant's budget, if that is the limit."""


class Reservation(NamedTuple):
    """The most that one attempt at a model call can cost."""

    id: str
    agent: str
    purpose: str
    model: str
    cost: float
    tokens: int


class Paced(Protocol):
    """A rate limit's answer to a call."""

    @property
    def delay(self) -> float:
        """Seconds until it may be sent."""


P = TypeVar("P", bound=Paced)


class Charge(NamedTuple):
    """The cost of one model call, as the ledger has it."""

    agent: str
    purpose: str
    model: str
    time: float
    cost: float
    bill: Bill


_OPEN = "FROM calls WHERE run = runs.id AND state = 'open'"
_STANDING = (
    f"max_cost, max_tokens, max_parallel, (SELECT count(*) {_OPEN}) AS in_flight,"
    f" cost + unconfirmed + (SELECT coalesce(sum(cost), 0) {_OPEN}) AS spent,"
    f" tokens + unconfirmed_tokens + (SELECT coalesce(sum(tokens), 0) {_OPEN}) AS used,"
    " (SELECT tenant FROM budgets WHERE tenant = runs.tenant) AS budgeted"
)


class Ledger:
    """The costs of one run's model calls.

    A call is `open` at its worst case, then `paid`, or `lost` if no reply said what it cost.
    """

    def __init__(self, scope: Scope, budgets: Budgets) -> None:
        self.scope = scope
        self._budgets = budgets

    def reserve(self, call: Reservation, rate: RateUpdate[P] | None = None) -> Refusal | P | None:
        """Open a call, unless its worst case does not fit the run's limits or `rate` delays it."""
        db = self.scope.db
        reading = (f"{_STANDING}, {rate.columns(db)}", rate.service) if rate else (_STANDING,)
        with self.scope.write(*reading, lock=rate.lock if rate else None) as run:
            spent = run["spent"]
            used = run["used"]
            over_cost = spent + call.cost > run["max_cost"]
            over_tokens = run["max_tokens"] is not None and used + call.tokens > run["max_tokens"]
            if run["in_flight"] >= (1 if over_cost or over_tokens else run["max_parallel"]):
                return Refusal("busy")
            if over_cost:
                return Refusal("max_cost", spent, run["max_cost"])
            if over_tokens:
                return Refusal("max_tokens", used, run["max_tokens"])
            if run["budgeted"] and (refusal := self._over_budget(run["budgeted"], call)):
                return refusal
            paced = rate.apply(db, run) if rate else None
            if not (paced and paced.delay):
                opened = {"state": "open", "lease": self.scope.lease_name, "time": time.time()}
                self.scope.insert("calls", call._asdict() | opened)
            return paced

    def pay(self, call: str, bill: Bill) -> None:
        tokens, cost = map(sum, zip(*bill.values(), strict=True))
        with self.scope.write():
            paid = {"state": "paid", "cost": cost, "tokens": tokens, "bill": json.dumps(bill)}
            self.scope.update("calls", call, **paid)
            self._budgets.count(self.scope.run, "calls.id = ?", call)
            sql = "UPDATE runs SET cost = cost + ?, tokens = tokens + ? WHERE id = ?"
            self.scope.db.execute(sql, cost, tokens, self.scope.run)

    def refund(self, call: str) -> None:
        """Close a call that cost nothing, as it was refused or never sent."""
        with self.scope.write():
            self.scope.delete("calls", "id = ?", call)

    def lose(self, call: str) -> None:
        """Close a call that may have been billed. Its worst case stays counted."""
        self._lose("calls.id = ?", call)

    def lose_open(self) -> None:
        """Close the calls that an earlier holder of this lease, or of the whole run, left open."""
        self._lose("(lease = '' OR ? IN ('', lease))", self.scope.lease_name)

    def charges(self) -> list[Charge]:
        rows = self.scope.select("calls", "state = 'paid' ORDER BY time")
        return [
            Charge(
                r["agent"], r["purpose"], r["model"], r["time"], r["cost"], json.loads(r["bill"])
            )
            for r in rows
        ]

    def cost_by_agent(self) -> dict[str, float]:
        where = "state = 'paid' GROUP BY agent"
        columns = "agent, sum(cost) AS cost"
        return {r["agent"]: r["cost"] for r in self.scope.select("calls", where, columns=columns)}

    def _over_budget(self, tenant: str, call: Reservation) -> Refusal | None:
        standing = self._budgets.standing(tenant)
        if not standing or standing.fits(call.cost, call.tokens):
            return None
        if self._budgets.may_free_up(standing):
            return Refusal("busy")
        return Refusal("budget", standing.cost, standing.budget.amount, standing)

    def _lose(self, where: str, param: str) -> None:
        db = self.scope.db
        run = self.scope.run
        count = (
            "UPDATE runs SET"
            f" unconfirmed = unconfirmed + (SELECT coalesce(sum(cost), 0) {_OPEN} AND {where}),"
            " unconfirmed_tokens = unconfirmed_tokens"
            f" + (SELECT coalesce(sum(tokens), 0) {_OPEN} AND {where}) WHERE id = ?"
        )
        close = f"UPDATE calls SET state = 'lost' WHERE run = ? AND state = 'open' AND {where}"
        with self.scope.write():
            db.execute(count, param, param, run)
            self._budgets.count(run, f"state = 'open' AND {where}", param)
            db.execute(close, run, param)
