"""What a failed workflow tries again: the errors and timeouts that it did not get past."""

import asyncio
from collections.abc import Sequence

from jitney.graphs.values.errors import causes
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.work import Claim
from jitney.memory_store.run.record import Record


async def forget_what_failed(
    failure: Exception, claims: Claims, record: Record, recorded_before: int
) -> None:
    """Have the next pass try them again. The history had `recorded_before` endings at the start."""
    history = claims.history
    ended = claims.setbacks
    if any(ending.position <= recorded_before for ending in history.unseen.values()):
        passed = len(ended)  # an earlier pass did go on from here
    else:
        ended = ended + [claim for id in history.unseen if (claim := claims.open[id]).is_setback]
        passed = claims.passed
    if again := _to_try_again(failure, ended, passed):
        first = min(claim.ending.position for claim in again if claim.ending)
        await history.loosen(record, first, [claim.work.key for claim in again])


def _to_try_again(failure: BaseException, claims: Sequence[Claim], passed: int) -> list[Claim]:
    """Of the setbacks, in their order, those whose endings are to be forgotten.

    The workflow went on to new work after the first `passed` of them, so it caught those, unless
    they are among the causes of its failure. All that came after a cause is tried again too. If no
    cause is known, as when it raises an error of its own, so is all that it never went on from.
    """
    errors = list(causes(failure))
    blamed = {claim for claim in claims if any(claim.error is error for error in errors)}
    if any(isinstance(error, asyncio.CancelledError) for error in errors):  # a timeout
        cancellers = [claim.cancelled_by for claim in claims]
        blamed.update([claim for claim in cancellers if claim and claim.work.is_timeout][-1:])
    first_cause = next((index for index, claim in enumerate(claims) if claim in blamed), 0)
    blamed.update(claims[max(passed, first_cause) :])
    for claim in claims:
        if claim.cancelled_by in blamed:
            blamed.add(claim)
    return [claim for claim in claims if claim in blamed]
