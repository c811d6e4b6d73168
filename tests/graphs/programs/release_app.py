"""A run that waits inside a program. Run by the last release, this writes `release_store.zip`."""

import shutil
import tempfile
from pathlib import Path

from jitney import Agent, Runtime, ScriptedModel, tool

PROGRAM = """
import os, random, time
from datetime import datetime

had_total, before = os.path.exists("total.txt"), sorted(os.listdir("."))
rows = open("orders.csv").read()
with open("orders.csv", "w") as file:
    file.write(rows + "Ely,4\\n")
write("total.txt", str(sum(int(row[-1]) for row in read("orders.csv").split())))
found = delegate([{"name": "check", "brief": "Check the total."}])
chance = [random.randrange(10**9), int(time.time()), datetime.now().year]
stamp = send(str([had_total, before, chance]))
for city in {row.split(",")[0] for row in read("orders.csv").split()}:
    publish(city)["published"]
print(found[0]["text"], stamp, read("total.txt"))
"""
CITIES = ["York", "Bath", "Hull", "Deal", "Rye"]
effects = []


def send(text: str) -> str:
    effects.append("send")
    return "sent"


@tool(approval=True)
def publish(city: str) -> dict:
    effects.append(city)
    return {"published": city}


lead = [ScriptedModel.call("python", code=PROGRAM), lambda request: request.results[0]]
model = ScriptedModel({"lead": lead, "*": ["Checked."]})
agent = Agent("waiter", model=model, tools=[send, publish])

if __name__ == "__main__":
    files = {"orders.csv": "".join(f"{city},1\n" for city in CITIES).encode()}
    with tempfile.TemporaryDirectory() as store:
        with Runtime(store) as runtime:
            run = runtime.run(agent, "Go.", id="old", files=files, allow=["write"])
            run.approve(run.approvals[0].id).wait()
            assert effects == ["send", "York"] and run.approvals, run.answer
        shutil.make_archive(str(Path(__file__).with_name("release_store")), "zip", store)
