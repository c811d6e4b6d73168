"""The five promises hold however a run is steered, cancelled in part, retried, forked and killed.

Each seed is a random job and its forks, worked on by one process after another. A process may get
SIGKILL at a model call, at an effect or at any write. `CONTROL_SEEDS=200` tries more.
"""

import json
import os
import random
import re
import signal
import threading
import traceback
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from random_jobs import BUDGET, Job, page_text
from random_workflows import in_a_fork
from support import journal

from jitney import Agent, Runtime, ScriptedModel, UsageError
from jitney.agents.context.mounts import HistoryFiles
from jitney.memory_store.db.sqlite import Sqlite

SEEDS = range(int(os.environ.get("CONTROL_SEEDS", 6)))
ARE_DISTURBED = [True] * 4 + [False] + [True] * 4 + [False]
"""For each process in turn. One that is not takes every run to its end."""
MOST_RUNS = 3
ALLOWANCE = 0.1
"""The dollars that a disturbed process may add to a run."""


class Process:
    """One process's work on the trial. It logs what happens, and may steer or die on the way."""

    def __init__(self, job, folder, dice, *, is_disturbed):
        self._job = job
        self._dice = dice
        self._runtime = Runtime(folder / "store")
        self._log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._target = job.target(self)
        self._run = None
        self._is_disturbed = is_disturbed
        self._steering = threading.Lock()
        reach = {"model": dice.randint(1, 12), "effect": dice.randint(1, 2)}
        reach["write"] = dice.choice([dice.randint(1, 30), dice.randint(1, 300)])
        self._left = dict([dice.choice([*reach.items(), ("none", 0)])] if is_disturbed else [])

    def note(self, *parts):
        os.write(self._log, f"{json.dumps(parts)}\n".encode())  # unbuffered, to outlive a kill

    def may_die(self, place):
        if place in self._left:
            self._left[place] -= 1
            if self._left[place] == 0:
                self.note("killed", place)
                os.kill(os.getpid(), signal.SIGKILL)

    def may_steer(self):
        with self._steering:
            if self._is_disturbed and self._dice.random() < 0.1:
                self._dice.choice([self._send, self._cancel, self._fork])(self._run)

    def live(self):
        execute = Sqlite.execute
        Sqlite.execute = lambda *given: self.may_die("write") or execute(*given)
        try:
            self._submit()
            runs = self._runtime.runs()
            for run in [self._dice.choice(runs)] if self._is_disturbed else runs:
                for _ in range(self._dice.randint(0, 2) * self._is_disturbed):
                    verbs = [self._send, self._cancel, self._retry, self._retry, self._fork]
                    self._dice.choice(verbs)(run)
                self._work_on(run)
        except BaseException:
            self.note("raised", traceback.format_exc())

    def _submit(self):
        self._runtime.submit(self._target, *self._task, id="r0", tenant="t")

    @property
    def _task(self):
        return [] if self._job.is_workflow else ["Go."]

    def _work_on(self, run):
        self._run = run
        self.note("working", run.id)
        if self._job.is_workflow:
            run.replay(self._target)
        cap = run.cost + run.unconfirmed_cost + (ALLOWANCE if self._is_disturbed else 100)
        if run.status != "done":
            self._runtime.run(self._target, *self._task, id=run.id, max_cost=cap)
        self.note("spent", run.cost + run.unconfirmed_cost, cap)

    def _send(self, run):
        if agents := [a.id for a in run.agents if a.id == "lead" or a.activity]:
            agent = self._dice.choice(agents)
            self.note("sent", run.id, agent)
            with suppress(UsageError):  # it may have ended meanwhile
                run.send("Mind the time.", agent=agent)

    def _cancel(self, run):
        if agents := [a.id for a in run.agents if a.id in self._job.parts]:
            agent = self._dice.choice(agents)
            self.note("cancelled", run.id, agent)
            run.cancel(agent=agent)

    def _retry(self, run):
        read = [part.reads for part in self._job.parts.values()]
        if names := self._names(run):
            names += [name for name in names if name in read] * 3
            chosen = self._dice.sample(names, min(len(names), self._dice.randint(1, 2)))
            self.note("retried", run.id, chosen)
            run.retry(*chosen)

    def _fork(self, run):
        job = self._job
        id = f"r{len(self._runtime.runs())}"
        points = [{"key": name} for name in self._names(run) if job.is_workflow]
        points += [{"agent": a.id, "turn": n + 1} for a in run.agents for n in range(a.turns)]
        if id == f"r{MOST_RUNS}" or not points:
            return
        point = self._dice.choice(points)
        self.note("forking", id, run.id, point)
        name = point.get("key") or point["agent"]
        try:
            copy = run.fork(**point, id=id)
        except UsageError as error:
            assert "a retry has replaced" in str(error)
            return
        kept = {a.id for a in copy.agents}
        if job.is_workflow:
            assert not [each for each in kept if _stage(each) > _stage(name)]
            assert {each for each in job.parts if _stage(each) < _stage(name)} <= kept
        for agent in kept:
            ours = journal(copy, agent)
            assert ours == journal(run, agent)[: len(ours)]
        if "turn" in point:
            assert len(journal(copy, name, "reply")) == point["turn"] - 1
        ended = [a.id for a in copy.agents if a.status in ("done", "partial")]
        steps = [f"step{n}" for n in range(3) if copy._record.history.ending(f"step{n}")]
        self.note("forked", id, run.id, ended + steps, copy._record.state().cursor)

    def _names(self, run):
        """The agents that have begun, and the keys that have ended."""
        history = run._record.history
        keys = [key for key in history.keys().values() if re.fullmatch(r"s(tep)?\d", key)]
        agents = [a.id for a in run.agents if a.id in self._job.parts]
        return sorted([*agents, *filter(history.ending, set(keys))])


def _stage(name):
    return int(re.search(r"\d", name)[0]) + name.startswith("step") / 2


class Trial:
    """A seed's job, taken through its disturbed processes and then to the end of every run."""

    def __init__(self, seed, folder):
        self.job = Job(seed)
        self.lives = []
        dice = random.Random(f"driver {seed}")
        for is_disturbed in ARE_DISTURBED:
            (folder / "log").write_text("")
            own = random.Random(dice.random())
            code = in_a_fork(self._live, folder, own, is_disturbed)
            self.lives.append([*map(json.loads, (folder / "log").read_text().splitlines())])
            assert code == 0 or (self.lives[-1][-1:] and code == -signal.SIGKILL), self
        self.runtime = Runtime(folder / "store")
        self.runs = self.runtime.runs()

    def _live(self, folder, dice, is_disturbed):
        Process(self.job, folder, dice, is_disturbed=is_disturbed).live()

    def of(self, kind):
        return [note[1:] for life in self.lives for note in life if note[0] == kind]

    def by_run(self, kind):
        """Each such note with the run that was being worked on, and all the notes of its life."""
        for life in self.lives:
            run = None
            for note in life:
                run = note[1] if note[0] == "working" else run
                if note[0] == kind:
                    yield run, note[1:], life

    def __repr__(self):
        quiet = ("request", "reply", "effect", "spent")
        notes = (note for life in self.lives for note in life if note[0] not in quiet)
        return "\n".join(map(str, [self.job, *notes]))


@pytest.fixture(scope="module", params=SEEDS)
def trial(request, tmp_path_factory):
    with Runtime(tmp_path_factory.mktemp("warm")) as runtime:  # else each process imports anew
        runtime.run(Agent(model=ScriptedModel(["Done."])), "Go.")
    trial = Trial(request.param, tmp_path_factory.mktemp("trial"))
    with trial.runtime:
        yield trial


def is_killed(life):
    return any(note[0] == "killed" for note in life)


def test_every_run_ends_and_rests_on_the_latest_findings(trial):
    assert not trial.of("raised"), trial
    was_woken = any(agent == "lead" for _, agent in trial.of("sent"))  # it may then not wait
    for run in trial.runs:
        assert run.status == "done", (run.reason, trial)
        findings = {finding.agent: finding for finding in run.findings}
        assert findings.keys() == trial.job.parts.keys(), trial
        if trial.job.is_workflow:
            assert run.answer == {id: finding.text for id, finding in findings.items()}, trial
        for id, part in trial.job.parts.items():
            if part.reads and findings[id].status == "done" and not was_woken:
                read = journal(run, id, "result")[-1]["text"]
                assert findings[part.reads].text.split()[0] in read, (run.id, id, trial)


def test_isolated(trial):
    assert not any(saw for agent, _, saw, _ in trial.of("request") if agent == "lead")


def test_bounded(trial):
    assert max(size for _, size, _, _ in trial.of("request")) <= BUDGET
    assert not trial.of("rejected"), trial


def test_lossless(trial):
    shown = defaultdict(set)
    for run, (agent, _, _, pages), _ in trial.by_run("request"):
        shown[run, agent].update(pages)
    for (run, agent), pages in shown.items():
        history = HistoryFiles(trial.runtime.get(run)._record.journals, agent)
        texts = {text.decode() for _, text in history.scan(history.files())}
        assert {page_text(page.removeprefix("PAGE-")) for page in pages} <= texts, trial


def test_a_reply_is_bought_again_only_if_it_was_in_flight(trial):
    lost = Counter()
    for run, (agent, mark), life in trial.by_run("reply"):
        if mark not in str(journal(trial.runtime.get(run), agent)):
            cancels = sum(note == ["cancelled", run, agent] for note in life)
            lost[id(life), agent] += 1
            assert lost[id(life), agent] <= is_killed(life) + cancels, (run, agent, trial)


def test_nothing_outside_a_redo_is_done_again(trial):
    job = trial.job
    names = {"lead", *job.parts, *(f"step{n}" for n in range(len(job.calls)))}
    allowed = defaultdict(lambda: Counter(names))
    redone = defaultdict(set)
    copied_until = Counter()
    for kind, run, *more in (note for life in trial.lives for note in life):
        if kind == "retried":
            allowed[run].update(job.depending_on(more[0]) - {"lead"})
            redone[run] |= job.depending_on(more[0])
        elif kind == "forking":  # if it was killed after its commit, no more is known
            redone[run] = set(redone[more[0]])
            allowed[run] = Counter(names)
        elif kind == "forked":
            allowed[run] = Counter(job.depending_on(names - {*more[1]}) | redone[run])
            copied_until[run] = more[2]
    begun = defaultdict(Counter)
    for life in trial.lives:
        steps = [note[1:] for note in life if note[0] == "work"]
        for run, key in steps[: len(steps) - is_killed(life)]:
            begun[run][key] += 1
    forks = {id for id, *_ in trial.of("forking")}
    for run in trial.runs:
        if run.id in copied_until or run.id not in forks:
            tasks = (e for e in run.events(copied_until[run.id]) if e.kind == "task")
            begun[run.id].update(event.agent for event in tasks)
            assert not begun[run.id] - allowed[run.id], (run.id, trial)


def test_no_effect_is_repeated_in_a_run_or_its_copy(trial):
    done = defaultdict(set)
    for kind, run, *more in (note for life in trial.lives for note in life):
        if kind == "forking":
            done[run] = set(done[more[0]])
        elif kind == "effect":
            assert more[0] not in done[run], trial
            done[run].add(more[0])


def test_capped_and_all_that_was_spent_stays_on_the_bill(trial):
    assert all(spent <= cap for spent, cap in trial.of("spent")), trial
    for run in trial.runs:
        own = [mark for id, (_, mark), _ in trial.by_run("reply") if id == run.id]
        kept = str([journal(run, agent.id) for agent in run.agents])
        paid = [charge for charge in run._record.ledger.charges() if charge.purpose == "turn"]
        assert len(paid) == sum(mark in kept for mark in own), trial
        assert run.cost == pytest.approx(sum(run.cost_by_agent.values()))
    whole = sum(run.cost + run.unconfirmed_cost for run in trial.runs)
    assert trial.runtime.spent("t") == pytest.approx(whole)
