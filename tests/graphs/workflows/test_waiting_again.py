"""A signal that is waited for again, after a timeout."""

import time

import pytest

from jitney import workflow


@workflow
async def chase(ctx, patience):
    for number, seconds in enumerate(patience):
        try:
            async with ctx.timeout(f"patience-{number}", seconds):
                signature = await ctx.receive("signed")
        except TimeoutError:
            continue
        await ctx.receive("filed")
        return [number, signature]


@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_late_signal_reaches_the_next_wait_on_every_pass(runtime, is_noticed):
    patience = [0, 0.4, 600]
    run = runtime.run(chase, patience, id="r")
    time.sleep(0.6)
    if is_noticed:
        assert "the signal 'signed'" in runtime.run(chase, patience, id="r").reason
    assert run.signal("signed", "Ada").wait().status == "waiting"
    assert run.signal("filed").wait().answer == [2, "Ada"]


def test_a_signal_that_has_been_received_is_not_received_again(runtime):
    @workflow
    async def job(ctx):
        return [await ctx.receive("signed"), await ctx.receive("signed")]

    assert "'signed' is used twice" in runtime.run(job).signal("signed").wait().reason


def test_a_unix_time_is_no_duration(runtime):
    @workflow
    async def job(ctx):
        await ctx.sleep("nap", 1_200_000_000)

    assert "'nap' is a number of seconds" in runtime.run(job).reason
