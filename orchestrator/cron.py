"""The times of a cron line in a time zone, as Debian's cron has them."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from jitney.errors import UsageError
from jitney.memory_store.near_names import did_you_mean

MAX_CRON_CHARACTERS = 1_000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = "Give minute, hour, day of month, month and day of week, as in '0 3 * * *'."


def next_time(cron: str, timezone: str, after: float) -> float:
    """The first Unix time of the line that is later than `after`. Raises UsageError."""
    from cronsim import CronSim, CronSimError

    start = datetime.fromtimestamp(after, _zone(timezone))
    if not isinstance(cron, str) or len(cron) > MAX_CRON_CHARACTERS:
        raise UsageError(f"{cron!r:.60} is not a cron line. {_FORM}")
    try:
        times = CronSim(_NICKNAMES.get(cron.strip(), cron), start)
    except (CronSimError, ValueError, TypeError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "a bad field"
        raise UsageError(f"{cron!r:.80} is not a cron line: {cause}. {_FORM}") from None
    # In the hour that comes twice, the library also gives a time of the first, which has passed.
    found = next((time.timestamp() for time in times if time.timestamp() > after), None)
    if found is None:
        raise UsageError(f"The cron line {cron!r:.80} names no day that comes. {_FORM}")
    return found


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        hint = did_you_mean(name, sorted(available_timezones()))
        raise UsageError(
            f"{name!r:.60} is not a time zone. Give a name such as 'Europe/Rome'.{hint}"
        ) from None
