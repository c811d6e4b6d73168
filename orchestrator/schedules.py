"""Schedules: runs that are started at the times of a cron line. These functions block."""

import base64
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from jitney.errors import UsageError
from jitney.log import log
from jitney.memory_store.codec import pack, unpack
from jitney.memory_store.near_names import did_you_mean
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.state import AT_REST
from jitney.memory_store.schedules import ScheduleRow, Schedules
from jitney.memory_store.store import RUN_ID, Store
from jitney.memory_store.tenants import check_tenant
from jitney.orchestrator.cron import next_time
from jitney.orchestrator.options import NewRun, Options, Target, new_run

MAX_NAME_CHARACTERS = 100
MAX_UPLOAD_BYTES = 10_000_000


@dataclass(frozen=True)
class Schedule:
    """A schedule, as it stood when it was read."""

    name: str
    target: str
    """The name of its agent or workflow."""
    cron: str
    timezone: str
    tenant: str | None
    next: datetime
    """In its time zone. It lies in the past while no worker serves the target."""
    last_run: str | None
    """The id of the last run that it started."""


def described(name: str, target: Target, arguments: Sequence[object], options: Options) -> NewRun:
    """The run that a schedule is to start each time. Its deadline is in seconds from then."""
    _check_name(name)
    if options.get("id") is not None:
        raise UsageError("A schedule takes no id=. Each of its runs is named for it and the time.")
    deadline = options.get("deadline")
    if isinstance(deadline, datetime):
        raise UsageError("A schedule's deadline counts from each start. Give it as a duration.")
    new = new_run(target, arguments, options)
    if sum(map(len, new.uploads.values())) > MAX_UPLOAD_BYTES:
        raise UsageError("A schedule's files may take up to 10 MB. Put the rest in its workspace.")
    if deadline is None:
        return new
    seconds = deadline.total_seconds() if isinstance(deadline, timedelta) else deadline
    return new._replace(caps=new.caps | {"deadline": seconds})


def put(store: Store, name: str, new: NewRun, cron: str, timezone: str) -> Schedule:
    """Add a schedule or replace it. The same times again keep a time that has been missed."""
    due = next_time(cron, timezone, time.time())
    row = ScheduleRow(name, new.name, new.tenant, " ".join(cron.split()), timezone, due)
    uploads = {path: base64.b64encode(data).decode() for path, data in new.uploads.items()}
    request = pack({"spec": new.spec.to_json(), "caps": new.caps, "uploads": uploads})
    table = Schedules(store.db)
    with table.holding(name) as old:
        if old and old.tenant != row.tenant:
            raise UsageError(
                f"The schedule {name} exists, with another tenant. Use another name, or "
                "unschedule it first."
            )
        if old:
            has_same_times = (old.cron, old.timezone) == (row.cron, row.timezone)
            row = row._replace(due=old.due if has_same_times else due, last_run=old.last_run)
        table.put(row, request)
    return _public(row)


def listed(store: Store, tenant: str | None = None) -> list[Schedule]:
    if tenant is not None:
        check_tenant(tenant)
    return [*map(_public, Schedules(store.db).all(tenant))]


def remove(store: Store, name: str) -> None:
    _check_name(name)
    store.check_exists()
    table = Schedules(store.db)
    with table.holding(name) as row:
        if not row:
            hint = did_you_mean(name, [each.name for each in table.all()])
            raise UsageError(f"There is no schedule {name!r}. `jitney schedules` lists them.{hint}")
        table.remove(name)


def fire(store: Store, seen: ScheduleRow, create: Callable[[NewRun], bool]) -> str | None:
    """Queue the run of a schedule that is due, unless another worker has. Gives the run's id.

    The run and the next time are one transaction. That time follows the present, so all the times
    that were missed make one run.
    """
    table = Schedules(store.db)
    with table.holding(seen.name) as row:
        if row != seen:
            return None
        last = store.summaries([seen.last_run]).get(seen.last_run) if seen.last_run else None
        started = None
        if last and last.status not in AT_REST:
            log.info("time skipped, as the last run goes on", schedule=seen.name, run=last.id)
        else:
            new = _next_run(seen, table.request(seen.name))
            started = new.id if create(new) else None
        due = next_time(seen.cron, seen.timezone, max(seen.due, time.time()))
        table.advance(seen.name, due, started or seen.last_run)
    return started


def _next_run(row: ScheduleRow, packed: bytes) -> NewRun:
    id = f"{row.name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime(row.due))}"
    request = unpack(packed, id, "its schedule")
    caps = request["caps"]
    if "deadline" in caps:
        caps["deadline"] += time.time()
    uploads = {path: base64.b64decode(text) for path, text in request["uploads"].items()}
    spec = RunSpec.from_json(request["spec"])
    return NewRun(id, row.target, spec, caps, tenant=row.tenant, uploads=uploads)


def _public(row: ScheduleRow) -> Schedule:
    due = datetime.fromtimestamp(row.due, ZoneInfo(row.timezone))
    return Schedule(row.name, row.target, row.cron, row.timezone, row.tenant, due, row.last_run)


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and RUN_ID.fullmatch(name) and len(name) <= MAX_NAME_CHARACTERS):
        raise UsageError(
            f"{name!r:.60} cannot be a schedule's name. Use up to {MAX_NAME_CHARACTERS} letters, "
            "digits and . _ : -, and begin with a letter or digit."
        )
