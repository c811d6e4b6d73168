"""What each model call may cost, and then what it did cost."""

import json
import math
import time
from typing import Literal, NamedTuple, Protocol, TypeVar

from jitney.memory_store.db.database import Row, marks
from jitney.memory_store.family import line_of
from jitney.memory_store.rate_limits import RateUpdate
from jitney.memory_store.run.budgets import Budgets, BudgetUse
from jitney.memory_store.run.family_caps import standings
from jitney.memory_store.run.scope import Scope

Bill = dict[str, tuple[int, float]]
"""Tokens and dollars, for each of input, cache_read, cache_write and output."""
Holder = Literal["calls", "batches", None]


class Refusal(NamedTuple):
    """The reason why a call may not be sent.

    `busy` passes when other calls end; the others do not.
    """

    limit: Literal["busy", "max_cost", "max_tokens", "budget"]
    used: float = 0
    cap: float = 0
    standing: BudgetUse | None = None
    """Of the tenant's budget, if that is the limit."""
    ancestor: str | None = None
    """The run whose cap it is, if that is one above the caller's."""
    held_by: Holder = None
    """What has a part of the limit reserved, and will most likely not use all of it."""

    @property
    def room(self) -> tuple[float, float]:
        """The dollars and the tokens that the limit leaves."""
        if self.standing:
            return self.standing.room
        left = self.cap - self.used
        return (math.inf, left) if self.limit == "max_tokens" else (left, math.inf)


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
_RESERVED = "FROM calls WHERE run = runs.id AND state IN ('open', 'batched')"
_STANDING = (
    "id, parent, children, max_cost, max_tokens, max_parallel,"
    f" (SELECT count(*) {_OPEN}) AS in_flight,"
    " (SELECT count(*) FROM calls WHERE run = runs.id AND state = 'batched') AS batches,"
    f" cost + unconfirmed + (SELECT coalesce(sum(cost), 0) {_RESERVED}) AS spent,"
    f" tokens + unconfirmed_tokens + (SELECT coalesce(sum(tokens), 0) {_RESERVED}) AS used,"
    " (SELECT tenant FROM budgets WHERE tenant = runs.tenant) AS budgeted"
)


class Ledger:
    """The costs of one run's model calls.

    A call is `open` at its worst case, then `paid`, or `lost` if no reply said what it cost.
    A batch is one row, `batched` at the worst case of all its calls, which outlives every process.
    """

    def __init__(self, scope: Scope, budgets: Budgets) -> None:
        self.scope = scope
        self._budgets = budgets

    def reserve(self, call: Reservation, rate: RateUpdate[P] | None = None) -> Refusal | P | None:
        """Open a call, unless its worst case does not fit the run's limits or `rate` delays it."""
        db = self.scope.db
        reading = (f"{_STANDING}, {rate.columns(db)}", rate.service) if rate else (_STANDING,)
        with self.scope.write(*reading, lock=rate.lock if rate else None) as run:
            line = self._line(run)
            if any(each["in_flight"] >= each["max_parallel"] for each in line):
                return Refusal("busy")
            if refusal := self._refusal(line, run["budgeted"], call):
                return Refusal("busy") if refusal.held_by == "calls" else refusal
            paced = rate.apply(db, run) if rate else None
            if not (paced and paced.delay):
                self._add(call, "open", time.time())
            return paced

    def refusal(self, batch: Reservation) -> Refusal | None:
        """Why a batch would not fit now. It takes no slot, so it is never `busy`."""
        with self.scope.write(_STANDING) as run:
            return self._refusal(self._line(run), run["budgeted"], batch)

    def reserve_batch(self, batch: Reservation) -> Refusal | None:
        with self.scope.write():
            if not (refusal := self.refusal(batch)):
                self._add(batch, "batched", time.time())
            return refusal

    def pay_from_batch(self, call: Reservation, sent: float, bill: Bill) -> None:
        """Pay for one reply of a batch, which keeps its reservation until it is closed."""
        with self.scope.write():
            self._add(call, "open", sent)
            self.pay(call.id, bill)

    def close_batch(self, lost: Reservation) -> None:
        """End a batch's reservation, but for the part that may have been billed unseen."""
        with self.scope.write():
            self.refund(lost.id)
            if lost.tokens:
                self._add(lost, "open", time.time())
                self.lose(lost.id)

    def lose_batches(self) -> None:
        """Close the batches that nobody will collect. Their worst case stays counted."""
        sql = "UPDATE calls SET state = 'open', lease = '' WHERE run = ? AND state = 'batched'"
        with self.scope.write():
            self.scope.db.execute(sql, self.scope.run)
            self.lose_open()

    def pay(self, call: str, bill: Bill) -> None:
        tokens, cost = map(sum, zip(*bill.values(), strict=True))
        with self.scope.write():
            paid = {"state": "paid", "cost": cost, "tokens": tokens, "bill": json.dumps(bill)}
            self.scope.update("calls", call, **paid)
            self._budgets.count(self.scope.run, "calls.id = ?", call)
            line = line_of(self.scope.run)  # a run's totals include its descendants'
            sql = "UPDATE runs SET cost = cost + ?, tokens = tokens + ? WHERE id IN"
            self.scope.db.execute(f"{sql} ({marks(line)})", cost, tokens, *line)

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

    def _add(self, call: Reservation, state: str, time: float) -> None:
        added = {"state": state, "lease": self.scope.lease_name, "time": time}
        self.scope.insert("calls", call._asdict() | added)

    def _line(self, run: Row) -> list[Row]:
        """How the run stands against its caps, after the runs above it against theirs."""
        has_family = run["parent"] or run["children"]
        return standings(self.scope, self._budgets.leases) if has_family else [run]

    def _refusal(self, line: list[Row], tenant: str | None, call: Reservation) -> Refusal | None:
        for run in line:
            if refusal := self._over_caps(run, call):
                return refusal
        return self._over_budget(tenant, call) if tenant else None

    def _over_caps(self, run: Row, call: Reservation) -> Refusal | None:
        spent = run["spent"]
        used = run["used"]
        over_cost = spent + call.cost > run["max_cost"]
        over_tokens = run["max_tokens"] is not None and used + call.tokens > run["max_tokens"]
        ancestor = None if run["id"] == self.scope.run else run["id"]
        held_by = _holder(run["in_flight"], run["batches"])
        if over_cost:
            return Refusal("max_cost", spent, run["max_cost"], None, ancestor, held_by)
        if over_tokens:
            return Refusal("max_tokens", used, run["max_tokens"], None, ancestor, held_by)
        return None

    def _over_budget(self, tenant: str, call: Reservation) -> Refusal | None:
        standing = self._budgets.standing(tenant)
        if not standing or standing.fits(call.cost, call.tokens):
            return None
        held_by = _holder(self._budgets.may_free_up(standing), standing.has_batches)
        return Refusal("budget", standing.cost, standing.budget.amount, standing, None, held_by)

    def _lose(self, where: str, param: str) -> None:
        db = self.scope.db
        run = self.scope.run
        line = line_of(run)
        lost = f"FROM calls WHERE run = ? AND state = 'open' AND {where}"
        count = (
            f"UPDATE runs SET unconfirmed = unconfirmed + (SELECT coalesce(sum(cost), 0) {lost}),"
            f" unconfirmed_tokens = unconfirmed_tokens + (SELECT coalesce(sum(tokens), 0) {lost})"
            f" WHERE id IN ({marks(line)})"
        )
        close = f"UPDATE calls SET state = 'lost' WHERE run = ? AND state = 'open' AND {where}"
        with self.scope.write():
            db.execute(count, run, param, run, param, *line)
            self._budgets.count(run, f"state = 'open' AND {where}", param)
            db.execute(close, run, param)


def _holder(calls: int, batches: int) -> Holder:
    return "calls" if calls else "batches" if batches else None
