"""How soon a message or a cancel reaches one of many live agents.

    python benchmarks/control.py [--agents 500] [--store URL]

A lead delegates to sub-agents that take turns of a few seconds each, on a scripted model, and
fill all the run's slots. Another process sends messages and cancels at random moments. An agent's
next chance is the end of its model call in flight. A lead that waits has its chance at once.
"""

import argparse
import asyncio
import multiprocessing
import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from jitney import Agent, Runtime, ScriptedModel
from jitney.agents.models.protocol import Request

TURN_SECONDS = 10
TRIALS = 20
LEAD_TRIALS = 5
call = ScriptedModel.call


class Steered(NamedTuple):
    """The times at which the other process did each thing, and what a look at the run took."""

    messages: dict[str, float]
    cancels: dict[str, float]
    to_lead: list[float]
    looks: list[float]


class Player:
    """The script of all agents. It notes when each is asked, and when it answers."""

    def __init__(self, agents: int) -> None:
        self._agents = agents
        self.heard: dict[str, float] = {}
        """When a request first held each message."""
        self.replies: dict[str, list[float]] = {}

    async def __call__(self, request: Request) -> Any:
        for text in re.findall(r"<message>\n(.*)", request.text):
            self.heard.setdefault(text, time.time())
        if request.agent == "lead":
            return self._lead(request)
        await asyncio.sleep(random.uniform(0.5, 1.5) * TURN_SECONDS)
        self.replies.setdefault(request.agent, []).append(time.time())
        return call("write", path="/notes/turn.md", text=str(request.turn))

    def _lead(self, request: Request) -> Any:
        if request.turn == 1:
            tasks = [{"name": f"a{number}", "brief": "Work."} for number in range(self._agents)]
            return call("delegate", tasks=tasks)
        if "Stop all." in request.text and "is being stopped" not in request.text:
            return call("steer_agents", agents=["*"], stop=True)
        return "Noted."


def steer(store: str, agents: int) -> Steered:
    with Runtime(store) as runtime:
        while not runtime.runs():
            time.sleep(0.1)
        run = runtime.runs()[0]
        while sum(bool(member.parent and member.turns) for member in run.agents) < agents:
            time.sleep(1)
        done = Steered({}, {}, [], [])
        chosen = iter(random.sample([f"a{number}" for number in range(agents)], 2 * TRIALS))
        for number in range(LEAD_TRIALS):
            done.to_lead.append(time.time())
            run.send(f"lead {number}")
            time.sleep(random.uniform(2, 3))
        for _ in range(TRIALS):
            began = time.time()
            assert run.agents
            done.looks.append(time.time() - began)
            done.messages[agent := next(chosen)] = time.time()
            run.send(agent, agent=agent)
            done.cancels[agent := next(chosen)] = time.time()
            run.cancel(agent=agent)
            time.sleep(random.uniform(0, 0.5))
        time.sleep(2 * TURN_SECONDS)
        run.send("Stop all.")
        return done


def measure(store: str, agents: int) -> dict[str, list[float]]:
    player = Player(agents)
    spawning = multiprocessing.get_context("spawn")
    with Runtime(store) as runtime, ProcessPoolExecutor(1, spawning) as other:
        steering = other.submit(steer, store, agents)
        steering.add_done_callback(lambda done: done.exception() and runtime.runs()[0].cancel())
        run = runtime.run(Agent(model=ScriptedModel(player)), "Go.", max_parallel=agents)
        done = steering.result()
        ended = {member.id: member.since or 0 for member in run.agents}
        assert run.status == "done", run.reason

    def chance(agent: str, sent: float) -> float:
        return min(reply for reply in player.replies[agent] if reply > sent)

    return {
        "a message, after the agent's next chance": [
            player.heard[agent] - chance(agent, sent) for agent, sent in done.messages.items()
        ],
        "a cancel, after it was sent": [ended[id] - sent for id, sent in done.cancels.items()],
        "a message to the waiting lead, after it was sent": [
            player.heard[f"lead {number}"] - sent for number, sent in enumerate(done.to_lead)
        ],
        "run.agents": done.looks,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="How soon a message or a cancel is acted on.")
    parser.add_argument("--agents", type=int, default=500, help=f"At least {2 * TRIALS}.")
    parser.add_argument("--store", metavar="URL", help="An empty database. By default, a folder.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, seconds in measure(given.store or folder, given.agents).items():
            print(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
