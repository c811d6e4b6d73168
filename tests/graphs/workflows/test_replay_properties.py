"""A later pass sees values, errors and cancellations in the order of the first.

Each seed is a random workflow, taken to its end through pauses and SIGKILLs, in a new process each
time. `REPLAY_SEEDS=500` tries more. A seed repeats the program and not its races, so a failure may
take a few tries to come back.
"""

import asyncio
import functools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest
import uvloop
from random_workflows import CONSTRUCTS, Receive, as_workflow, generate, in_a_fork, model_for
from sample_graphs import in_a_row

from jitney import Agent, Runtime, ScriptedModel, workflow
from jitney.graphs.redo.past import Past
from jitney.graphs.workflows import kept_passes

USUAL_SEEDS = 40
SEEDS = range(max(int(os.environ.get("REPLAY_SEEDS", 0)), USUAL_SEEDS))
FEW_SEEDS = SEEDS[: len(SEEDS) // 10]
MOST_KILLS = 3
MOST_PROCESSES = 60


class Note(NamedTuple):
    kind: str
    key: str = ""
    text: str = ""


class Witness:
    """Logs what happens in a process, and kills it the nth time that it comes to a place."""

    def __init__(self, log, fatal_place=None, nth=0):
        self._file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._fatal_place = fatal_place
        self._left = nth

    def note(self, *parts):
        os.write(self._file, f"{json.dumps(parts)}\n".encode())  # unbuffered, to outlive a kill

    def may_die(self, place):
        if place == self._fatal_place:
            self._left -= 1
            if self._left == 0:
                self.note("killed", place)
                os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class Log:
    """The notes of one pass."""

    number: int
    notes: list[Note] = field(default_factory=list)

    def of(self, kind):
        return [note for note in self.notes if note.kind == kind]

    def __str__(self):
        lines = (f"    {kind:8}{key:9}{text}" for kind, key, text in self.notes)
        return "\n".join([f"Pass {self.number}:", *lines])


class Trial:
    """A seed's program, driven until it neither waits nor was killed."""

    def __init__(self, seed, folder, host=None):
        self._host = host
        self.program = generate(seed)
        self.nodes = {node.key: node for node in self.program.walk()}
        self._store = folder / "store"
        self._log = folder / "log"
        self._log.touch()
        dice = random.Random(f"driver {seed}")
        kills = 0
        is_waiting = False
        for _ in range(MOST_PROCESSES):
            kill = self._plan_kill(dice) if kills < MOST_KILLS else ()
            code = in_a_fork(self._drive, kill, is_waiting, random.Random(dice.random()))
            self.ending = self._ending(code)
            if self.ending not in ("killed", "waiting"):
                break
            kills += self.ending == "killed"
            is_waiting = self.ending == "waiting"

    @property
    def notes(self):
        return [Note(*json.loads(line)) for line in self._log.read_text().splitlines()]

    @property
    def passes(self):
        logs = [Log(0)]  # for whatever comes before the function is first called
        for note in self.notes:
            if note.kind == "pass":
                logs.append(Log(len(logs)))
            else:
                logs[-1].notes.append(note)
        return logs

    def report(self, problem, *logs):
        return "\n\n".join(map(str, [problem, self.program, *logs]))

    def _plan_kill(self, dice):
        """Mostly in new work, but sometimes while the old is replayed."""
        seen = max(len(log.of("saw")) for log in self.passes)
        reach = {"workflow": max(seen + dice.randint(-2, 8), 1), "step": dice.randint(1, 6)}
        return dice.choice([*reach.items(), ("model", 1), ()])

    def _drive(self, kill, is_waiting, dice):
        witness = Witness(self._log, *kill)
        try:
            with Runtime(self._store, model=model_for(witness)) as runtime:
                signals = [key for key, node in self.nodes.items() if type(node) is Receive]
                if is_waiting:
                    decide_some(runtime.get("trial"), signals, dice, witness)
                target = as_workflow(self.program, witness)
                run = (self._host or dice.choice([on_own_loop, on_callers_loop]))(runtime, target)
                while self._host is kept_in_memory and run.status == "waiting":
                    decide_some(run, signals, dice, witness)
                    run = kept_in_memory(runtime, target)
                run.replay(as_workflow(self.program, Witness(os.devnull)))
                ending = run.status, run.reason or ""
        except BaseException:
            ending = "raised", traceback.format_exc()
        witness.note("ended", *ending)

    def _ending(self, code):
        if code == 0:
            return [note.key for note in self.notes if note.kind == "ended"][-1]
        return {-signal.SIGKILL: "killed", -signal.SIGALRM: "stuck"}.get(code, f"exit {code}")


def on_own_loop(runtime, target):
    return runtime.run(target, id="trial")


def on_callers_loop(runtime, target):
    """There the store is reached through a thread."""
    return asyncio.run(runtime.arun(target, id="trial"))


def on_uvloop(runtime, target):
    return uvloop.run(runtime.arun(target, id="trial"))


def with_task_factory(runtime, target):
    """An eager one, which Python has from 3.12."""

    def plain(loop, coroutine, **options):
        return asyncio.Task(coroutine, loop=loop, **options)

    with asyncio.Runner() as runner:
        runner.get_loop().set_task_factory(getattr(asyncio, "eager_task_factory", plain))
        return runner.run(runtime.arun(target, id="trial"))


def under_gevent(runtime, target):
    import gevent

    return gevent.spawn(runtime.run, target, id="trial").get()


def kept_in_memory(runtime, target):
    kept_passes.LEAST_ENDINGS = 0
    return runtime.run(target, id="trial")


def decide_some(run, signals, dice, witness):
    """Answer some of what the run waits for, and perhaps send a signal early."""
    awaited = [*run.approvals, *run._record.signals.awaited()]
    assert awaited, "it waits, but for nobody"
    if run._record.state().wake_at:
        time.sleep(dice.uniform(0, 0.1))
    chosen = dice.sample(awaited, dice.randint(1, len(awaited)))
    witness.note("decided", "several" if chosen[1:] else "one", f"of {len(awaited)}")
    for each in [*chosen, *dice.sample(signals, min(len(signals), dice.randint(0, 1)))]:
        if isinstance(each, str):
            run.signal(each, f"signal {each}")
        elif dice.random() > 0.7:
            run.reject(each.id, reason=f"reason {dice.randrange(99)}")
        elif each.is_question:
            witness.note("replied", each.key)
            run.reply(each.id, f"reply {dice.randrange(99)}")
        else:
            run.approve(each.id, edit=None if each.tool else f"edit {dice.randrange(99)}")


def warm_up(folder):
    """Else each fork would make the first-use imports again."""

    @workflow
    async def everything(ctx):
        await ctx.step("step", lambda: None)
        await ctx.step("graph", in_a_row(node=lambda state: None), {})
        await ctx.run("agent", Agent(model=ScriptedModel(["Done."])), "Go.")

    with Runtime(folder) as runtime:
        runtime.run(everything)


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory):
    """Gives a seed's trial, which is played once for all the tests."""
    warm_up(tmp_path_factory.mktemp("warm"))
    return functools.cache(
        lambda seed, host=None: Trial(seed, tmp_path_factory.mktemp(f"seed{seed}-"), host)
    )


def check_that_passes_agree(trial):
    """Each pass sees all that earlier ones saw, in order, unless it is killed on the way."""
    furthest = Log(0)
    for log in trial.passes:
        before = furthest.of("saw")
        now = log.of("saw")
        for place, (first, later) in enumerate(zip(before, now, strict=False), 1):
            problem = f"Observation {place} was {first[1:]}, and then {later[1:]}."
            assert first == later, trial.report(problem, furthest, log)
        if len(now) >= len(before):
            furthest = log
        else:
            assert log.of("killed"), trial.report("A later pass saw less.", furthest, log)


def check_that_no_work_is_repeated(trial):
    ended = {}
    answered = {}
    for log in trial.passes:
        for kind, seen_in in (("began", ended), ("asked", answered)):
            for _, key, _ in log.of(kind):
                problem = f"{key} was seen to end, and was done again."
                assert key not in seen_in, trial.report(problem, seen_in[key], log)
        for note, count in Counter(log.of("began")).items():
            assert count == 1, trial.report(f"{note.key} began twice in a pass.", log)
        for _, key, _ in log.of("checkpointed"):  # a graph's first node has ended
            ended.setdefault(key, log)
        for _, key, text in log.of("saw"):
            ended.setdefault(key, log)
            if text != "cancelled":
                answered.setdefault(key, log)


def check(trial):
    check_that_passes_agree(trial)
    check_that_no_work_is_repeated(trial)
    assert trial.ending == "done", trial.report(f"It ended {trial.ending}.", *trial.passes[-2:])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_pass_sees_what_the_first_saw(trial_of, seed):
    check(trial_of(seed))


@pytest.mark.parametrize("seed", sorted({*FEW_SEEDS, 6, 9, 13, 15}))
def test_it_can_be_forked_and_retried_at_any_key(tmp_path, seed):
    program = generate(seed)
    witness = Witness(tmp_path / "log")
    dice = random.Random(seed)
    signals = [node.key for node in program.walk() if type(node) is Receive]
    target = as_workflow(program, witness)

    def finished(run):
        run.replay(target)
        while run.status != "done":
            if run.status == "waiting":
                decide_some(run, signals, dice, witness)
            run = runtime.run(target, id=run.id)
            assert run.status in ("done", "waiting"), run.reason
            run.replay(target)
        return run

    with Runtime(tmp_path / "store", model=model_for(witness)) as runtime:
        run = finished(runtime.run(target))
        begun = (tmp_path / "log").read_text().count('"began"')
        copy = finished(run.fork())
        assert (copy.answer, (tmp_path / "log").read_text().count('"began"')) == (run.answer, begun)
        key = dice.choice(sorted(Past(run._record).keys))
        finished(run.fork(key=key))
        finished(copy.retry(key))


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("host", [on_uvloop, with_task_factory, kept_in_memory])
def test_it_is_so_in_any_host(trial_of, host, seed):
    check(trial_of(seed, host))


def test_it_is_so_under_gevent():
    """gevent has to patch a process before anything else is imported."""
    tests = Path(__file__).parents[2]
    command = [sys.executable, "-m", "gevent.monkey", __file__]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tests)}, check=True)


def happenings(trial):
    for kind, key, text in trial.notes:
        if kind == "saw":
            name = type(trial.nodes[key]).__name__
            yield name
            yield f"{name}: {text.replace(repr(key), 'its key')}"
            yield text.partition("(")[0].partition(" ")[0]
        else:
            yield kind
            yield f"{kind}: {key}"


@pytest.mark.timeout(900)  # on its own, it plays every seed
def test_the_seeds_exercise_everything(trial_of):
    happened = {what for seed in range(USUAL_SEEDS) for what in happenings(trial_of(seed))}
    expected = {
        *(kind.__name__ for kind in CONSTRUCTS),
        *("killed: step", "killed: workflow", "killed: model"),
        *("ended: waiting", "decided: one", "decided: several", "edit", "Rejected"),
        *("Timeout: TimeoutError()", "WaitFor: TimeoutError()"),
        "DurableTimeout: TimeoutError(The time of its key is up.)",
        *("signal", "Receive: cancelled", "Sleep: cancelled"),
        *("HangingStep: cancelled", "cleanup", "GraphStep: cancelled", "replied"),
        *("ValueError", "KeyError", "Declined", "group"),
    }
    assert expected - happened == set()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(scratch)
        time.sleep(0.5)  # a fork would copy the greenlet of the loop, which lingers for a moment
        for seed in FEW_SEEDS:
            check(Trial(seed, Path(tempfile.mkdtemp(dir=scratch)), under_gevent))
