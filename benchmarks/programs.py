"""What the python tool costs: its start, a wide fan-out, a sum over a large file, and many exits.

The model is scripted, and tokens are the referee's count. CPU includes the programs' processes.
"""

import argparse
import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jitney.graphs.entry  # noqa: F401  (so that no measurement pays for the imports)
from jitney import Agent, Runtime, ScriptedModel
from jitney.agents.models.protocol import Request
from jitney.agents.programs.sandbox import end_idle_runners

sys.path.insert(0, str(Path(__file__).with_name("referee")))
import wire

FAN_OUT = """
from collections import Counter
found = delegate([{"name": path, "brief": f"Is {path} signed?"} for path in ls("*.txt")])
print(dict(Counter(finding["text"] for finding in found)))
"""
SUM = """
import csv
print(sum(int(row["cents"]) for row in csv.DictReader(open("orders.csv"))))
"""


class Measured(NamedTuple):
    answer: str
    tokens: list[int]
    """Of each of the lead's requests."""
    cpu: float
    store_bytes: int


def measure(program: str, workspace: Path) -> Measured:
    tokens = []

    def play(request: Request) -> object:
        model.requests.clear()
        if request.agent != "lead":
            return "Signed."
        body = {part: getattr(request, part) for part in ("system", "tools", "messages")}
        tokens.append(wire.lay_out(body | {"model": "m"}, "")[0][-1].tokens)
        return request.results[0] if request.results else ScriptedModel.call("python", code=program)

    model = ScriptedModel(play)
    before = sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as store:
        with Runtime(store) as runtime:
            answer = runtime.run(Agent(model=model), "Go.", dir=workspace).answer
        end_idle_runners()  # a process's CPU is counted once it has ended
        cpu = sum(os.times()[:4]) - before
        size = sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())
    return Measured(answer, tokens, cpu, size)


def fan_out(folder: Path) -> None:
    found = {}
    for count in (10, 500, 5_000):  # the first only warms up
        for number in range(count):
            (folder / f"{number}.txt").touch()
        found[count] = result = measure(FAN_OUT, folder)
        assert result.answer == str({"Signed.": count}), result.answer
        print(f"{count:,} sub-agents: lead {max(result.tokens):,} tokens, CPU {result.cpu:.1f} s")
    print(f"CPU of 5,000 over 500: {found[5_000].cpu / found[500].cpu:.1f}")


def csv_sum(folder: Path) -> None:
    dice = random.Random(0)
    with open(folder / "orders.csv", "w") as file:
        file.write("id,date,customer,cents\n")
        for n in range(2_000_000):
            cents = dice.randrange(10_000, 99_999)
            file.write(f"{n:08},2026-03-01,{dice.getrandbits(92):023x},{cents}\n")
    megabytes = (folder / "orders.csv").stat().st_size / 1e6
    idle = measure("0", folder)
    result = measure(SUM, folder)
    before = sum(os.times()[:4])
    total = subprocess.check_output([sys.executable, "-I", "-c", SUM], cwd=folder, text=True)
    native = sum(os.times()[:4]) - before
    assert result.answer == total.strip(), result.answer
    print(
        f"{megabytes:.0f} MB: CPU {result.cpu:.1f} s, {result.cpu / native:.1f} times the host's "
        f"Python; {result.tokens[1] - result.tokens[0]} tokens added to the context, and "
        f"{result.store_bytes - idle.store_bytes:,} bytes to the store"
    )


def start(folder: Path) -> None:
    """With an empty cache, then in a later process."""
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    for case in ("A fresh machine", "A later process"):
        print(f"{case}:", flush=True)
        before = sum(os.times()[:4])
        subprocess.run([sys.executable, __file__, "in-turn"], check=True)
        print(f"  the whole process: CPU {sum(os.times()[:4]) - before:.1f} s")


def in_turn(folder: Path) -> None:
    """The time from each reply that holds a program to the request that holds its result."""
    times = []

    def play(request: Request) -> object:
        assert len(times) == 0 or request.results == [str(len(times))], request.results
        times.append(time.perf_counter())
        return ScriptedModel.call("python", code=str(len(times))) if len(times) < 22 else "Done."

    with Runtime(folder / "store") as runtime:
        assert runtime.run(Agent(model=ScriptedModel(play)), "Go.").answer == "Done."
    first, *later = (end - begin for begin, end in itertools.pairwise(times))
    print(
        f"  first program {first:.2f} s, each further one {statistics.median(later) * 1e3:.0f} ms"
    )


def exits(folder: Path) -> None:
    """Each process is a fork that loads the sandbox, runs a program, and exits as usual."""
    clean = 0
    errors = folder / "stderr"
    for _ in range(200):
        if not (child := os.fork()):
            os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            sys.exit(measure("6 * 7", folder).answer != "42")
        clean += os.waitpid(child, 0)[1] == 0 and not errors.read_text()
    print(f"{clean} of 200 exits had status 0 and wrote nothing to stderr")


def main() -> None:
    parts = {"start": start, "in-turn": in_turn, "fan-out": fan_out, "sum": csv_sum, "exits": exits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    owner = os.getpid()
    folder = tempfile.mkdtemp()
    try:
        part(Path(folder))
    finally:
        if os.getpid() == owner:  # a fork passes here too
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
