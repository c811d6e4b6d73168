"""What each model call may cost, and then what it did cost."""

import json
import time
import uuid
from typing import Literal, NamedTuple

from jitney.memory_store.run.scope import Scope

Bill = dict[str, tuple[int, float]]
"""Tokens and dollars, for each of input, cache_read, cache_write and output."""


class Refusal(NamedTuple):
    """Why a call may not be sent. `busy` passes when other calls end; the others do not."""

    limit: Literal["busy", "max_cost", "max_tokens"]
    used: float = 0
    cap: float = 0


class Charge(NamedTuple):
    agent: str
    purpose: str
    model: str
    time: float
    cost: float
    bill: Bill


class Ledger:
    """A call is `open` at its worst case, then `paid`, or `lost` if no reply said what it cost."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def reserve(
        self, agent: str, purpose: str, model: str, cost: float, tokens: int
    ) -> str | Refusal:
        """Open a call and return its id, if its worst case fits the run's limits."""
        scope = self.scope
        with scope.write():
            run = scope.run_row(
                "max_cost, max_tokens, max_parallel,"
                " cost + unconfirmed AS spent, tokens + unconfirmed_tokens AS used"
            )
            [held] = scope.select(
                "calls",
                "state = 'open'",
                columns="count(*) AS calls, sum(cost) AS cost, sum(tokens) AS tokens",
            )
            spent, used = run["spent"] + (held["cost"] or 0), run["used"] + (held["tokens"] or 0)
            over_cost = spent + cost > run["max_cost"]
            over_tokens = run["max_tokens"] is not None and used + tokens > run["max_tokens"]
            if held["calls"] >= (1 if over_cost or over_tokens else run["max_parallel"]):
                return Refusal("busy")
            if over_cost:
                return Refusal("max_cost", spent, run["max_cost"])
            if over_tokens:
                return Refusal("max_tokens", used, run["max_tokens"])
            call = uuid.uuid4().hex[:16]
            row = {"id": call, "agent": agent, "lease": self._lease_name, "purpose": purpose}
            worst = {"state": "open", "cost": cost, "tokens": tokens}
            scope.insert("calls", {**row, **worst, "model": model, "time": time.time()})
            return call

    def pay(self, call: str, bill: Bill) -> None:
        tokens, cost = map(sum, zip(*bill.values(), strict=True))
        with self.scope.write():
            paid = {"state": "paid", "cost": cost, "tokens": tokens, "bill": json.dumps(bill)}
            self.scope.update("calls", call, **paid)
            sql = "UPDATE runs SET cost = cost + ?, tokens = tokens + ? WHERE id = ?"
            self.scope.db.query(sql, cost, tokens, self.scope.run)

    def refund(self, call: str) -> None:
        """The service refused the call, so it cost nothing."""
        with self.scope.write():
            self.scope.delete("calls", "id = ?", call)

    def lose(self, call: str) -> None:
        self._lose("id = ?", call)

    def lose_open(self) -> None:
        """Close the calls that an earlier holder of this lease, or of the whole run, left open."""
        self._lose("(lease = '' OR ? IN ('', lease))", self._lease_name)

    def charges(self) -> list[Charge]:
        rows = self.scope.select("calls", "state = 'paid' ORDER BY time")
        return [
            Charge(
                r["agent"], r["purpose"], r["model"], r["time"], r["cost"], json.loads(r["bill"])
            )
            for r in rows
        ]

    def cost_by_agent(self) -> dict[str, float]:
        where, columns = "state = 'paid' GROUP BY agent", "agent, sum(cost) AS cost"
        return {r["agent"]: r["cost"] for r in self.scope.select("calls", where, columns=columns)}

    @property
    def _lease_name(self) -> str:
        return self.scope.lease.name if self.scope.lease else ""

    def _lose(self, where: str, param: str) -> None:
        sql = (
            "UPDATE runs SET unconfirmed = unconfirmed + ?,"
            " unconfirmed_tokens = unconfirmed_tokens + ? WHERE id = ?"
        )
        with self.scope.write():
            for row in self.scope.select("calls", f"state = 'open' AND {where}", param):
                self.scope.update("calls", row["id"], state="lost")
                self.scope.db.query(sql, row["cost"], row["tokens"], self.scope.run)
