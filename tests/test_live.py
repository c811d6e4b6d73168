"""`make live`, tried on the referee. Nothing here reaches the real service."""

import importlib
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from needs import program
from script import Move
from wire import blocks, dollars, text_of

from jitney.agents.models import prices

ROOT = Path(__file__).parent.parent
SUM = "import csv\nprint('Sum:', sum(int(r['amount']) for r in csv.DictReader(open('orders.csv'))))"


def obey(body):
    """A model that does what the tasks say, knowing only what the request shows it."""
    parts = [text_of(block) for message in body["messages"] for block in blocks(message["content"])]
    seen = "\n".join(parts)
    is_first = len(body["messages"]) == 1

    def say(text, *calls):
        return Move("live", "", text, list(calls))

    def read(*paths):
        return say("Reading.", *(("read", {"path": path}) for path in paths))

    if "<summary_request>" in parts[-1]:
        return say("I have followed the files so far, and none has had the password. " * 5)
    if "the number of staff" in seen:
        return say(re.search(r"Staff: (\d+)", seen)[1])
    if "In one call, delegate" in seen:
        if is_first:
            names = sorted(set(re.findall(r"(\w+)\.txt", seen)))
            tasks = [{"name": name, "brief": f"Count the staff in {name}.txt"} for name in names]
            return say("", ("delegate", {"tasks": tasks}))
        if counts := re.findall(r"Counted (\d+)", seen):
            return say(f"{sum(map(int, counts)):,}")
        return read(*re.findall(r"(?m)^(/findings/\S+) done", seen))
    if brief := re.search(r"Count the staff in (\w+\.txt)", seen):
        return read(brief[1]) if is_first else say("Counted " + re.search(r"Staff: (\d+)", seen)[1])
    if found := re.search(r"(?m)(?:Password:|^Sum:) (\d+)", seen):
        return say(found[1])
    if "orders.csv" in seen:
        return say("", ("python", {"code": SUM}))
    return read(["start.txt", *re.findall(r"Next: (\S+)", seen)][-1])


@pytest.fixture
def referee(start_referee):
    return start_referee(decide=obey, batch_seconds=0)


@pytest.fixture
def live(referee, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    module = importlib.import_module("live")
    monkeypatch.setattr(module, "SERVICE", referee.url)
    return module


@pytest.fixture
def make_live(live, monkeypatch, tmp_path):
    """The Makefile's command, in this process."""
    dry_run = [program("make"), "-sn", "-o", ".venv/.installed", "VENV=.venv", "live"]
    _, script = shlex.split(subprocess.check_output(dry_run, cwd=ROOT, text=True))
    assert (ROOT / script).samefile(live.__file__)
    monkeypatch.setattr("sys.argv", [script, str(tmp_path / "live")])
    return live.main


@pytest.fixture
def faults_of(live, referee, tmp_path):
    def check(name):
        [task] = [task for task in live.tasks() if task.name == name]
        return "\n".join(live.check(task, referee.url, tmp_path).faults)

    return check


def test_it_passes_on_the_referee(make_live, referee, capsys):
    status = make_live()
    out = capsys.readouterr().out

    assert status == 0 and "6 of 6 passed" in out, out
    rows = [line.replace(",", "").split() for line in out.splitlines() if line.endswith(" ok")]
    billed = sum(call.context + call.usage["output_tokens"] for call in referee.calls)
    assert sum(int(row[2]) for row in rows) == billed


def test_the_tasks_share_one_cap(make_live, live, referee, monkeypatch, capsys):
    assert live.MAX_COST < 1
    monkeypatch.setattr(live, "MAX_COST", 0.05)
    [program] = [task for task in live.tasks() if task.name == "program"]
    monkeypatch.setattr(live, "tasks", lambda: [replace(program, name=f"t{n}") for n in range(30)])

    assert make_live() == 1 and "Raise max_cost" in capsys.readouterr().out
    assert 0.01 < sum(dollars(call.usage) for call in referee.calls) < 0.05


def test_without_a_key_it_says_so_and_fails(make_live, referee, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(SystemExit, match="Set ANTHROPIC_API_KEY"):
        make_live()
    assert not referee.calls


def test_it_stops_at_a_service_that_refuses(make_live, referee, capsys):
    referee.decide = lambda body: body["no such field"]
    assert make_live() == 1
    assert "no such field" in (out := capsys.readouterr().out) and out.count("FAILED") == 1


def test_it_finds_a_ledger_that_differs(faults_of, monkeypatch):
    bill = prices.bill
    monkeypatch.setattr(prices, "bill", lambda usage, price: bill(replace(usage, output=1), price))
    assert "which the ledger lacks" in faults_of("program")


def test_it_finds_a_cache_that_misses(faults_of, referee):
    referee.cache.store = lambda entries: None
    missed = re.findall(r"of (\w+), read 0 tokens", faults_of("fan-out"))
    assert len(missed) == len(referee.calls) - 2  # but for the lead's first and a sub-agent's


def test_it_finds_a_wrong_answer_and_a_feature_that_was_not_tried(faults_of, referee):
    referee.decide = lambda body: Move("live", "", "About a million.")
    assert re.search(r"The answer lacks.*\n.*with no program", faults_of("program"))
