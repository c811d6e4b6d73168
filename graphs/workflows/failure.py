"""What a failed workflow tries again: the errors and timeouts that it did not get past."""

import asyncio
from collections.abc import Sequence

from jitney.graphs.workflows.stored_errors import causes
from jitney.graphs.workflows.work import Claim


def not_caught(
    failure: BaseException, settled: Sequence[Claim], last: Sequence[Claim]
) -> list[Claim]:
    """The claims whose endings are to be forgotten, of a workflow that raised `failure`.

    It went on to new work after those that are `settled`, so these count as caught unless they
    are among the causes of the failure. It never went on after the `last`.
    """
    errors = list(causes(failure))
    blamed = {claim for claim in settled if any(claim.error is error for error in errors)}
    if any(isinstance(error, asyncio.CancelledError) for error in errors):  # a timeout
        cancellers = [claim.cancelled_by for claim in (*settled, *last)]
        blamed.update([claim for claim in cancellers if claim and claim.is_timer][-1:])
    blamed.update(last)
    found = []
    for claim in (*settled, *last):
        if claim.cancelled_by in blamed:
            blamed.add(claim)
        has_value = claim.ending and claim.ending.outcome == "value" and not claim.is_timer
        if claim in blamed and not has_value:
            found.append(claim)
    return found
