"""What a shell command in a draft costs beyond the command itself. It needs bubblewrap.

python benchmarks/shell.py FOLDER [--agents 150] [--cpu]

--cpu gives seconds of CPU, with those of child processes, for a machine that is busy.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from jitney import Agent, Context, Runtime, ScriptedModel, workflow

COMMANDS = 10
CHANGE = "echo '# changed' >> {file}"
Clock = Callable[[], float]


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def alone(file: Path, clock: Clock) -> float:
    """The seconds that the command takes with no jitney, on a copy of its file."""
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(file.read_bytes())
        began = clock()
        subprocess.run(["bash", "-c", CHANGE.format(file=copy.name)], check=True)
        return clock() - began


def in_drafts(
    folder: Path, files: list[Path], commands: int, clock: Clock, *, at_once: bool
) -> list[list[float]]:
    """The seconds of each agent's commands, from one request of its model to the next."""
    asked: dict[str, list[float]] = defaultdict(list)
    briefs = {f"n{number}": str(file.relative_to(folder)) for number, file in enumerate(files)}

    def script(request: Any) -> Any:
        asked[request.agent].append(clock())
        if request.turn > commands:
            return "Done."
        command = CHANGE.format(file=briefs[request.agent.rpartition("/")[2]])
        return ScriptedModel.call("shell", command=f"{command} # {request.turn}")

    agent = Agent("each", model=ScriptedModel(script), draft=True)

    @workflow
    async def job(ctx: Context) -> None:
        for batch in [briefs] if at_once else [{name: briefs[name]} for name in briefs]:
            async for _, found in ctx.each(f"go-{next(iter(batch))}", agent, batch):
                assert found.diff.count("+# changed") == commands, found.diff

    with tempfile.TemporaryDirectory() as store, Runtime(store) as runtime:
        run = runtime.run(job, dir=folder, allow=["shell"])
        assert run.status == "done", run.reason
    return [[end - start for start, end in pairwise(times)] for times in asked.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--agents", type=int, default=150)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    clock = cpu_seconds if options.cpu else time.perf_counter
    files = sorted(options.folder.rglob("*.py"))[: options.agents]
    bare = statistics.median(alone(files[0], clock) for _ in range(COMMANDS))
    first, *others = in_drafts(options.folder, files[:3], COMMANDS, clock, at_once=False)
    later = [seconds - bare for agent in (first, *others) for seconds in agent[1:]]
    print(f"Files: {sum(path.is_file() for path in options.folder.rglob('*')):,}")
    print(f"The command alone: {bare:.3f} s. More than that, in a draft:")
    print(f"  the run's first, which makes the copy: {first[0] - bare:.2f} s")
    print(f"  another agent's first: {statistics.median(a[0] for a in others) - bare:.2f} s")
    print(f"  later ones: median {statistics.median(later):.2f} s, most {max(later):.2f} s")
    began = clock()
    in_drafts(options.folder, files, 1, clock, at_once=True)
    print(f"{len(files)} agents at once, with a command each: {clock() - began:.0f} s")


if __name__ == "__main__":
    main()
