"""What a failed workflow tries again: the errors and timeouts that it did not get past."""

import asyncio
from collections.abc import Sequence

from jitney.graphs.workflows.stored_errors import causes
from jitney.graphs.workflows.work import Claim


def to_try_again(failure: BaseException, claims: Sequence[Claim], passed: int) -> list[Claim]:
    """Of the claims that ended, in their order, those whose endings are to be forgotten.

    The workflow went on to new work after the first `passed` of them, so it caught those, unless
    they are among the causes of its failure. All that came after a cause is tried again too. If no
    cause is known, as when it raises an error of its own, so is all that it never went on from.
    """
    errors = list(causes(failure))
    blamed = {claim for claim in claims if any(claim.error is error for error in errors)}
    if any(isinstance(error, asyncio.CancelledError) for error in errors):  # a timeout
        cancellers = [claim.cancelled_by for claim in claims]
        blamed.update([claim for claim in cancellers if claim and claim.is_timeout][-1:])
    first_cause = next((index for index, claim in enumerate(claims) if claim in blamed), 0)
    blamed.update(claims[max(passed, first_cause) :])
    found = []
    for claim in claims:
        if claim.cancelled_by in blamed:
            blamed.add(claim)
        has_value = claim.ending and claim.ending.outcome == "value" and not claim.is_timeout
        if claim in blamed and not has_value:
            found.append(claim)
    return found
