"""Tenants under Temporal, whose server decides which run goes next."""

import threading

import temporal_server

from jitney import workflow

BACKLOG = 12
FAIR = {
    "matching.enableFairness": True,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


def test_a_server_with_fairness_on_takes_tenants_in_turn_and_learns_no_name(new_fleet):
    order = []
    gate = threading.Event()

    @workflow
    async def job(ctx, name):
        order.append(name)
        await ctx.step("gate", gate.wait, 60)

    def wait_for_a_slot(runs):
        def is_scheduled(run):
            events = fleet.histories(run.id)[0].events
            return any(e.HasField("activity_task_scheduled_event_attributes") for e in events)

        fleet.until(lambda: all(map(is_scheduled, runs)))

    with temporal_server.TemporalServer(FAIR) as server:
        fleet = new_fleet(server.address)
        fleet.serve(job, concurrency=1)
        wait_for_a_slot([fleet.client.submit(job, "busy", tenant="acme") for _ in range(BACKLOG)])
        wait_for_a_slot([late := fleet.client.submit(job, "late", tenant="globex")])
        gate.set()
        late.wait(60)
        history = fleet.histories(late.id)[0]
        fleet.close()

    assert order.index("late") < BACKLOG / 2
    passed = b"".join(event.SerializeToString() for event in history.events)
    assert "fairnessKey" in history.to_json()  # where the payloads are in base64
    assert late.id.encode() in passed and b"globex" not in passed
