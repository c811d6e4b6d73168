"""What the python tool costs: a wide fan-out, a sum over a large folder, and many exits.

The model is scripted, and tokens are the referee's count. CPU includes ended child processes.
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jitney.graphs.entry  # noqa: F401  (so that no measurement pays for the imports)
from jitney import Agent, Runtime, ScriptedModel
from jitney.agents.models.protocol import Request

sys.path.insert(0, str(Path(__file__).with_name("referee")))
import wire

FAN_OUT = """
from collections import Counter
found = delegate([{"name": path, "brief": f"Is {path} signed?"} for path in ls("*.txt")])
print(dict(Counter(finding["text"] for finding in found)))
"""
SUM = """
import csv
total = 0
for path in ls("*.csv"):
    for row in csv.DictReader(open(path)):
        total += int(row["cents"])
print(total)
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

    model, before = ScriptedModel(play), sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as store:
        with Runtime(store) as runtime:
            answer = runtime.run(Agent(model=model), "Go.", dir=workspace).answer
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
    dice, total = random.Random(0), 0
    for number in range(100):
        cents = [dice.randrange(10_000, 99_999) for _ in range(20_000)]
        rows = (f"{n:08},2026-03-01,{dice.getrandbits(92):023x},{c}\n" for n, c in enumerate(cents))
        (folder / f"{number}.csv").write_text("id,date,customer,cents\n" + "".join(rows))
        total += sum(cents)
    megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    idle, result = measure("0", folder), measure(SUM, folder)
    assert result.answer == str(total), result.answer
    print(
        f"{megabytes:.0f} MB: {result.tokens[1] - result.tokens[0]} tokens added to a first "
        f"request of {result.tokens[0]:,}, CPU {result.cpu:.1f} s, store {result.store_bytes:,} "
        f"bytes, of which {idle.store_bytes:,} are there with an idle program"
    )


def exits(folder: Path) -> None:
    """Each process is a fork that loads the sandbox, runs a program, and exits as usual."""
    clean, errors = 0, folder / "stderr"
    for _ in range(200):
        if not (child := os.fork()):
            os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            sys.exit(measure("6 * 7", folder).answer != "42")
        clean += os.waitpid(child, 0)[1] == 0 and not errors.read_text()
    print(f"{clean} of 200 exits had status 0 and wrote nothing to stderr")


def main() -> None:
    parts = {"fan-out": fan_out, "sum": csv_sum, "exits": exits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part, owner, folder = parts[parser.parse_args().part], os.getpid(), tempfile.mkdtemp()
    try:
        part(Path(folder))
    finally:
        if os.getpid() == owner:  # a fork passes here too
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
