"""Tenants' budgets, and what each tenant has spent, by day. Neither goes when a run is deleted."""

import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from jitney.errors import UsageError
from jitney.memory_store.db.database import Database, insert
from jitney.memory_store.run.leases import Leases
from jitney.memory_store.tenants import check_tenant

Period = Literal["day", "month", "ever"]
DAY_SECONDS = 86_400


class Budget(NamedTuple):
    """The most that a tenant may spend in a period."""

    tenant: str
    amount: float
    """Dollars."""
    period: Period
    tokens: int | None = None


class BudgetUse(NamedTuple):
    """The part of a budget that is gone, with each open call and batch at its worst case."""

    budget: Budget
    cost: float
    tokens: int
    runs_in_flight: list[str]
    has_batches: bool

    @property
    def room(self) -> tuple[float, float]:
        """The dollars and the tokens that are left."""
        most_tokens = math.inf if self.budget.tokens is None else self.budget.tokens
        return self.budget.amount - self.cost, most_tokens - self.tokens

    def fits(self, cost: float, tokens: int) -> bool:
        most_tokens = math.inf if self.budget.tokens is None else self.budget.tokens
        return self.cost + cost <= self.budget.amount and self.tokens + tokens <= most_tokens


class Budgets:
    """The tables of tenants' budgets and of their spending."""

    def __init__(self, db: Database, leases: Leases) -> None:
        self._db = db
        self.leases = leases

    def set(self, budget: Budget) -> None:
        insert(self._db, "budgets", budget._asdict(), replacing="tenant")

    def remove(self, tenant: str) -> None:
        self._db.execute("DELETE FROM budgets WHERE tenant = ?", tenant)

    def get(self, tenant: str) -> Budget | None:
        rows = self._db.query("SELECT * FROM budgets WHERE tenant = ?", tenant)
        return Budget(**rows[0]) if rows else None

    def spent(self, tenant: str, period: Period) -> float:
        """Dollars so far in the period, with the worst case of each call whose reply was lost."""
        sql = "SELECT coalesce(sum(cost), 0) AS cost FROM spending WHERE tenant = ? AND day >= ?"
        return float(self._db.query(sql, tenant, _first_day(period))[0]["cost"])

    def standing(self, tenant: str) -> BudgetUse | None:
        """Call it in a run's transaction. Until that ends, no other run of the tenant reserves."""
        # One statement, so that a call that is being paid for is counted exactly once.
        sql = (
            "SELECT budgets.*, used.run, used.state, used.dollars, used.count FROM budgets, ("
            " SELECT '' AS run, '' AS state, sum(cost) AS dollars, sum(spending.tokens) AS count"
            " FROM spending, budgets WHERE budgets.tenant = ? AND spending.tenant = budgets.tenant"
            " AND day >= CASE period WHEN 'day' THEN ? WHEN 'month' THEN ? ELSE 0 END"
            " UNION ALL SELECT run, state, sum(cost), sum(tokens) FROM calls"
            " WHERE state IN ('open', 'batched')"
            " AND (SELECT tenant FROM runs WHERE id = calls.run) = ? GROUP BY run, state"
            ") AS used WHERE budgets.tenant = ?"
        )
        params = (tenant, _first_day("day"), _first_day("month"), tenant, tenant)
        with self._db.transaction(f"/budgets/{tenant}", sql, *params) as rows:
            if not rows:
                return None
            budget = Budget(*(rows[0][name] for name in Budget._fields))
            cost, tokens = (sum(row[name] or 0 for row in rows) for name in ("dollars", "count"))
            in_flight = [row["run"] for row in rows if row["state"] == "open"]
            has_batches = any(row["state"] == "batched" for row in rows)
            return BudgetUse(budget, cost, tokens, in_flight, has_batches)

    def may_free_up(self, standing: BudgetUse) -> bool:
        """A live process has a call open, which will most likely cost less than its worst case."""
        return bool(self.leases.held_among(standing.runs_in_flight))

    def count(self, run: str, calls: str, *params: object) -> None:
        """Add to the spending of a run's tenant, if it has one, its calls that pass a SQL test."""
        sql = (
            "INSERT INTO spending (tenant, day, cost, tokens)"
            " SELECT tenant, ?, sum(calls.cost), sum(calls.tokens) FROM runs, calls"
            f" WHERE runs.id = ? AND tenant IS NOT NULL AND calls.run = ? AND {calls}"
            " GROUP BY tenant ON CONFLICT (tenant, day) DO UPDATE"
            " SET cost = spending.cost + excluded.cost, tokens = spending.tokens + excluded.tokens"
        )
        self._db.execute(sql, _first_day("day"), run, run, *params)

    def adopt(self, tenant: str, runs: Sequence[str]) -> None:
        """Make these runs, with what they have spent, a tenant's own."""
        for run in runs:
            with self._db.transaction(run, "SELECT tenant FROM runs WHERE id = ?", run) as rows:
                if rows and rows[0]["tenant"] != tenant:
                    self._db.execute("UPDATE runs SET tenant = ? WHERE id = ?", tenant, run)
                    self.count(run, "state IN ('paid', 'lost')")


def checked_budget(tenant: str, amount: object, per: object) -> Budget:
    check_tenant(tenant)
    if isinstance(amount, bool) or not (isinstance(amount, int | float) and 0 <= amount < 2**62):
        raise UsageError(
            f"A budget is a number of dollars, 0 or more, or None for none, not {amount!r:.60}."
        )
    if per not in ("day", "month"):
        raise UsageError(f"A budget is per 'day' or per 'month', not {per!r:.60}.")
    return Budget(tenant, float(amount), "day" if per == "day" else "month")


def _first_day(period: Period) -> int:
    """Of the period that holds this moment, in UTC, counted from 1970."""
    now = time.time()
    today = int(now // DAY_SECONDS)
    if period == "month":
        return today - datetime.fromtimestamp(now, UTC).day + 1
    return today if period == "day" else 0
