"""Format 3's rewrites of a run's settings, bills and messages."""

from contextlib import suppress

from jitney.memory_store.codec import digest, pack, unpack
from jitney.memory_store.db.database import Sql, each_row, update
from jitney.memory_store.upgrades.damage import DAMAGE


def note_workspaces(db: Sql) -> None:
    for run in each_row(db, "runs", ["id"], "id, spec"):
        with suppress(*DAMAGE):
            if dir := unpack(run["spec"], run["id"], "the spec")["access"]["dir"]:
                update(db, "runs", {"id": run["id"]}, {"workspace": digest(dir)})


def note_terms(db: Sql) -> None:
    """A run keeps its model and its agent's hooks. Only its lead's journal had their names."""
    latest = "kind = 'setup' AND agent = 'lead' AND run = ? ORDER BY seq DESC LIMIT 1"
    for run in each_row(db, "runs", ["id"], "id, spec"):
        with suppress(*DAMAGE):
            spec = unpack(run["spec"], run["id"], "the spec")
            for event in db.query(f"SELECT data FROM events WHERE {latest}", run["id"]):
                setup = unpack(event["data"], run["id"], "the setup")
                if not spec["is_workflow"]:
                    model = {"model": {"name": setup["model"]}}
                    spec["terms"] = {"models": model, "hooks": setup.get("hooks", [])}
                    update(db, "runs", {"id": run["id"]}, {"spec": pack(spec)})


def note_given_caps(db: Sql) -> None:
    """Whether a caller gave `max_cost` was not recorded, so only the amount tells."""
    default = 10.0
    for run in each_row(db, "runs", ["id"], "id, spec, max_cost"):
        if run["max_cost"] != default:
            with suppress(*DAMAGE):
                spec = unpack(run["spec"], run["id"], "the spec") | {"has_max_cost": True}
                update(db, "runs", {"id": run["id"]}, {"spec": pack(spec)})


def add_up_agents_costs(db: Sql) -> None:
    """An agent that has ended has its bill, with those of its sub-agents."""
    own = "SELECT sum(cost) FROM calls WHERE run = agents.run AND agent = agents.id"
    below = "SELECT sum(cost) FROM agents AS sub WHERE run = agents.run AND parent = agents.id"
    cost = f"coalesce(({own} AND state = 'paid'), 0) + coalesce(({below}), 0)"
    db.execute("UPDATE agents SET cost = 0, fan_out = ''")
    for row in db.query("SELECT DISTINCT depth FROM agents ORDER BY depth DESC"):
        db.execute(f"UPDATE agents SET cost = {cost} WHERE depth = ?", row["depth"])


def address_messages(db: Sql) -> None:
    """Only a lead could be sent one."""
    db.execute("UPDATE messages SET agent = 'lead', cursor = 0")
    db.execute("UPDATE runs SET steering = (SELECT count(*) FROM messages WHERE run = runs.id)")
