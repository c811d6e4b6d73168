"""Workers that share no folder, on uploads and on a bucket."""

from support import own_cache

from jitney import Agent, ScriptedModel

SERVED = """
import os, time
from pathlib import Path
from jitney import Agent, ScriptedModel

call = ScriptedModel.call

def meet(request):
    '''Hold this worker until the other has a sub-agent too.'''
    Path(f"../{request.agent}.worker").write_text(str(os.getpid()))
    return call("wait_for_both")

def wait_for_both() -> str:
    while len(list(Path("..").glob("*.worker"))) < 2:
        time.sleep(0.02)
    return "Both."

def adding(name):
    edit = call("edit", path="list.txt", old="END", new=f"{name}\\nEND")
    return [call("read", path="list.txt"), meet, edit, call("write", path=name, text=name), "Ok."]

tasks = [{"name": name, "brief": "Add yours."} for name in "ab"]
lead = [call("delegate", tasks=tasks), call("grep", pattern="^[ab]$"), lambda r: r.results[0]]
model = ScriptedModel({"lead": lead, "a": adding("a"), "b": adding("b")})
boss = Agent("boss", model=model, tools=[wait_for_both])
"""


def test_each_worker_sees_what_the_other_wrote_to_uploads_and_s3(
    fleet, spawn, tmp_path, monkeypatch, s3
):
    for name in ("one", "two"):
        (home := tmp_path / name).mkdir()
        (home / "served.py").write_text(SERVED)
        own_cache(monkeypatch, home)
        spawn("worker", "served", "--concurrency", 1, *fleet.flags, cwd=home)
    files = {"list.txt": "END\n"}
    boss = Agent("boss", model=ScriptedModel([]))
    for where in ({"files": files}, {"dir": s3.fill(files)}):
        run = fleet.client.submit(boss, "Go.", allow=["write"], **where)
        found = [row.split(":")[::2] for row in run.wait(120).answer.split("\n")]
        assert sorted(found) == [["a", "a"], ["b", "b"], ["list.txt", "a"], ["list.txt", "b"]]
        assert run.rollback() == ["a", "b", "list.txt"]
        first, second = tmp_path.glob("*.worker")
        assert first.read_text() != second.read_text()
        first.unlink()
        second.unlink()
