"""The caps of a family of runs: each run's caps hold for it and its descendants together."""

from jitney.memory_store.db.database import Row, marks
from jitney.memory_store.family import below, line_of
from jitney.memory_store.run.leases import Leases
from jitney.memory_store.run.scope import Scope

CAPS = ("max_cost", "max_tokens", "max_parallel", "deadline", "max_wait")


def caps_under(parent: Row, own: Row) -> Row:
    """A child's caps: each is the lower of its parent's and the one that it was given."""
    return {name: min(filter(None, [parent[name], own.get(name)]), default=None) for name in CAPS}


def standings(scope: Scope, leases: Leases) -> list[Row]:
    """How each run stands against its caps, from the root down to the scope's own.

    Call it in the reserving transaction, which holds the family's lock. A run's totals include its
    descendants', so only the calls that are still reserved have to be added.
    """
    line = line_of(scope.run)
    columns = (
        "id, max_cost, max_tokens, max_parallel,"
        " cost + unconfirmed AS spent, tokens + unconfirmed_tokens AS used"
    )
    runs = scope.db.query(f"SELECT {columns} FROM runs WHERE id IN ({marks(line)})", *line)
    descendants, *bounds = below("run", line[0])
    reserved = scope.db.query(
        "SELECT run, state, count(*) AS calls, sum(cost) AS cost, sum(tokens) AS tokens FROM calls"
        f" WHERE state IN ('open', 'batched') AND (run = ? OR {descendants}) GROUP BY run, state",
        line[0],
        *bounds,
    )
    # A dead owner's calls never end, and those who waited for them could fill every worker.
    others = {row["run"] for row in reserved if row["state"] == "open"} - {scope.run}
    live = {scope.run, *leases.held_among(list(others))}
    for run in runs:
        rows = [row for row in reserved if run["id"] in line_of(row["run"])]
        run["spent"] += sum(row["cost"] for row in rows)
        run["used"] += sum(row["tokens"] for row in rows)
        run["batches"] = sum(row["state"] == "batched" for row in rows)
        run["in_flight"] = sum(
            r["calls"] for r in rows if r["state"] == "open" and r["run"] in live
        )
    return sorted(runs, key=lambda run: line.index(run["id"]))
