"""How a run's costs grow with its length: a trail of 3,000 files beside one of 300.

Also times a resume, from `Runtime.run` to the next request, at turn 3,000 beside turn 30.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from matches import play

from jitney import Agent, Runtime, ScriptedModel, tool
from jitney.agents.models.protocol import Denied, Request
from jitney.agents.models.scripted import Move


@tool(read_only=True)
def fetch(n: int) -> str:
    return "\n".join(f"page {n}, line {line}, of plain words and more" for line in range(200))


def seconds_to_resume(turn: int) -> float:
    asked: list[float] = []

    def stop_at_turn(request: Request) -> Move:
        model.requests.clear()
        if request.turn <= turn:
            return ["On to the next page.", ScriptedModel.call("fetch", n=request.turn)]
        asked.append(time.perf_counter())
        raise Denied("far enough")

    model = ScriptedModel(stop_at_turn)
    times = []
    with tempfile.TemporaryDirectory() as store:
        for _ in range(16):
            began = time.perf_counter()
            with Runtime(store) as runtime:
                runtime.run(Agent(model=model, tools=[fetch]), "Read on.", id="long")
            times.append(asked[-1] - began)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default=str(Path(sys.executable).with_name("jitney")))
    command = parser.parse_args().command
    short, long = (play(f"trail --files {files}", command) for files in (300, 3000))
    if not (short["correct"] and long["correct"]):
        sys.exit("a trail gave the wrong answer")
    for figures, turn in ((short, 30), (long, 3000)):
        figures["dollars_a_mb"] = figures["dollars"] / figures["workspace_mb"]
        figures["resume_ms"] = 1000 * seconds_to_resume(turn)
    for key in ("cpu_s", "memory_mb", "store_mb", "dollars_a_mb", "resume_ms"):
        print(f"{key:14}{short[key]:9.2f}{long[key]:9.2f}{long[key] / short[key]:7.2f}×")


if __name__ == "__main__":
    main()
