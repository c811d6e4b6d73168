"""A command that puts a file in the place of something else."""

import pytest
from commands import need_bubblewrap, put, results, running
from support import call, delegate, store_of

from jitney import Agent, ScriptedModel


@pytest.fixture(autouse=True)
def _bubblewrap():
    need_bubblewrap()


@pytest.mark.parametrize("ignored", ["d/x.db", "d/build/x"])
def test_a_draft_says_that_ignored_files_keep_a_folder_in_place(runtime, tmp_path, ignored):
    root = put(tmp_path / "w", {".gitignore": "*.db\nbuild/\n", "d/a.txt": "a", ignored: "x"})
    run = runtime.run(running("rm -r d; echo 1 > d", draft=True), "Go.", dir=root, allow=["shell"])
    assert "the folder d, which holds ignored files" in results(run)[0]
    assert not run.diff() and (root / ignored).exists()


def test_an_output_is_replaced_in_one_write(runtime):
    agent = running("echo 1 > /outputs/a", "echo 22 > /outputs/a")
    run = runtime.run(agent, "Go.", allow=["shell"])
    written = store_of(runtime).record(run.id).journals.after(0)
    assert [event.data["size"] for event in written if event.kind == "output"] == [2, 3]


def test_the_output_of_another_agent_is_not_replaced(runtime):
    lead = [delegate(sub="Write."), call("shell", command="echo 2 > /outputs/a"), "Done."]
    sub = [call("write", path="/outputs/a", text="1"), "Done."]
    run = runtime.run(
        Agent(model=ScriptedModel({"lead": lead, "sub": sub})), "Go.", allow=["shell"]
    )
    assert "was written by sub, so give a file of your own another name" in results(run)[1]
    assert store_of(runtime).record(run.id).outputs.read("a") == b"1"
