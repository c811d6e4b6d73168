"""Works on one run, in a process that is killed at each call of the run's program, once.

Its arguments are a store and, for a worker under Temporal, an address.
"""

import os
import signal
import sys
from pathlib import Path

from jitney import Agent, Hook, Runtime, ScriptedModel, tool

PROGRAM = """
import random
total = int(read("/notes/total"))
write("/notes/total", str(total + 1))
lucky = random.randrange(10**9)
found = delegate([{"name": name, "brief": f"{name} {lucky}"} for name in "ab"])
edit("/notes/total", str(total + 1), str(total + 2))
receipt = publish([f["name"] for f in found if f["text"] == str(lucky)])
print(receipt["published"], stamp(), read("/notes/total"))
"""
ANSWER = "['a', 'b'] stamped 42"
CALLS = ["read", "write", "delegate", "edit", "publish", "stamp", "read"]


def log(line):
    with open("effects", "a") as file:
        file.write(f"{line}\n")


def die_once(point, key):
    if not (mark := Path(f"{key}.died")).exists():
        mark.touch()
        with open("deaths", "a") as file:
            file.write(f"{point}\n")
        os.kill(os.getpid(), signal.SIGKILL)


class Killer(Hook):
    def before_tool(self, name, arguments, context):
        if name != "python" and arguments.get("text") != "40":  # those two are the model's
            die_once(name, context.idempotency_key)
        return arguments

    def after_tool(self, name, arguments, text, context):
        if name == "python":
            die_once("end", "end")
        elif name != "read":
            log(name)
        return text


@tool(approval=True)
def publish(names: list[str]) -> dict:
    log("published")
    return {"published": names}


def stamp() -> str:
    log("stamped")
    return "stamped"


def sub_agent(request):
    log(f"asked {request.agent}")
    return request.text.rpartition("\n</task>")[0].split()[-1]


lead = [
    ScriptedModel.call("write", path="/notes/total", text="40"),
    ScriptedModel.call("python", code=PROGRAM),
    lambda request: request.results[0],
]
model = ScriptedModel({"lead": lead, "*": sub_agent})
agent = Agent("mortal", model=model, tools=[publish, stamp], hooks=[Killer()])


def work(store, temporal=None):
    with Runtime(store, temporal=temporal) as runtime:
        if temporal:
            runtime.work(agent)
        while (run := runtime.run(agent, "Go.", id="mortal")).approvals:
            run.approve(run.approvals[0].id)


if __name__ == "__main__":
    import jitney.graphs.entry
    import jitney.graphs.programs.run  # noqa: F401
    from jitney.memory_store.run import leases
    from jitney.orchestrator.hosting import watch
    from jitney.orchestrator.temporal import run_workflow

    leases.LEASE_SECONDS = watch.LEASE_SECONDS = 1.0  # each death is waited out
    run_workflow.HEARTBEAT_SECONDS = 1.5
    while child := os.fork():  # each new process is spared the imports
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            sys.exit()
    work(*sys.argv[1:])
