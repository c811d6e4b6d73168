"""Four workers on a store in PostgreSQL, of which one after another is killed and replaced."""

import multiprocessing
import os
import random
import signal
import sys
import time

import jitney.graphs.entry  # noqa: F401 (once, and not in each worker)
from jitney import Agent, Runtime, ScriptedModel
from jitney.memory_store.run import leases
from jitney.orchestrator.hosting import watch

KILLS = 4
leases.LEASE_SECONDS = watch.LEASE_SECONDS = 2.0
notes = [ScriptedModel.call("write", path=f"/notes/{n}.md", text="x") for n in range(7)]
first_to_end = multiprocessing.get_context("fork").Semaphore()


def end(request):
    """A random kill may find its worker idle, so one worker is sure to die in a run."""
    if first_to_end.acquire(block=False):
        os.kill(os.getpid(), signal.SIGKILL)
    return "Done."


agent = Agent("writer", model=ScriptedModel([*notes, end]))
runtime = Runtime(sys.argv[1])
runs = [runtime.submit(agent, "Write.", tenant=f"tenant-{n % 2}") for n in range(12)]


def work():
    while len(runtime.runs(status="done")) < len(runs):
        runtime.work(agent, concurrency=2, until_idle=True)
        time.sleep(0.2)


def start():
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    return worker


workers = [start() for _ in range(4)]
chance = random.Random(0)
for kill in range(1, KILLS + 1):
    while sum(run.agents[0].turns for run in runs if run.agents) < 15 * kill:
        time.sleep(0.05)
    workers.pop(chance.randrange(4)).kill()
    workers.append(start())
