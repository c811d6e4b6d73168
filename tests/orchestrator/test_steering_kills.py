"""A steered run whose process is killed before one of its writes."""

import asyncio
import itertools
import multiprocessing
import os
import random
import signal

import pytest
from support import Strict, call, delegate, journal, store_of

from jitney import Agent, Runtime, tool
from jitney.memory_store.run.journals import Journals

WRITES = 30
"""Of events. The run makes a few more than that."""
KILLS = random.Random(0).sample(range(WRITES), min(int(os.getenv("STEERING_KILLS", "3")), WRITES))


def steered_run(folder):
    with Runtime(folder) as runtime:
        record = store_of(runtime).record("r")

        @tool(read_only=True)
        async def hold() -> str:
            """Has the user speak, once, and holds until the lead has answered."""
            record.steering.send("Drop b.", files={"spec.md": b"Two"}, origin="the user")
            while record.agents.get("lead").turns < 3:
                await asyncio.sleep(0.01)
            return "Held."

        steering = [
            call("steer_agents", agents=["a"], message="Only 2024."),
            call("steer_agents", agents=["b"], stop=True),
        ]
        write = call("write", path="/outputs/a.md", text="A")
        model = Strict(
            {
                "lead": [delegate(a="A.", b="B."), steering, "Told.", "Done."],
                "*": [["SECRET", call("hold")], write, "SECRET"],
            }
        )
        run = runtime.run(Agent(model=model, tools=[hold]), "Go.", id="r")
        assert (run.answer, model.rejected) == ("Done.", [])
        assert not any("SECRET" in request.text for request in model.of("lead"))
        assert [finding.status for finding in run.findings] == ["done", "partial"]
        assert [len(journal(run, id, "message")) for id in ("lead", "a", "b")] == [1, 1, 0]
        assert dict(run.files) == {"a.md": b"A"}
        assert len(record.ledger.charges()) == sum(member.turns for member in run.agents)


def killed_run(folder, at):
    append = Journals.append
    count = itertools.count()

    def dying(self, events):
        if events and next(count) == at:
            os.kill(os.getpid(), signal.SIGKILL)
        append(self, events)

    Journals.append = dying
    steered_run(folder)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize("at", KILLS)
def test_steering_outlasts_a_kill(tmp_path, at):
    import jitney.graphs.entry  # noqa: F401  so that each child need not

    child = multiprocessing.get_context("fork").Process(target=killed_run, args=(tmp_path, at))
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    steered_run(tmp_path)
