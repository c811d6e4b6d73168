"""What a command writes is approved, shown and undone like an edit."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import (
    approve_all,
    need_bubblewrap,
    put,
    results,
    running,
    tree_of,
    without_bubblewrap,
)
from support import approved, call, eventually, everything_in

from jitney import Agent, Hook, ScriptedModel, UsageError, workflow
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell import caps, inventory, read_back, sandbox, tool

WRITE = ["write", "shell"]
FILES = {"a.txt": "one\n", "d/b.txt": "two\n", "run.sh": "", ".gitignore": "build/\n*.db\n"}
EVERY_KIND = (
    "echo 1 >> a.txt && rm -r d && chmod +x run.sh && mkdir -p new/empty"
    r" && printf '\0\377' > new/bytes && ln -s a.txt link"
)


@pytest.fixture
def root(tmp_path):
    need_bubblewrap()
    return put(tmp_path / "w", FILES)


@pytest.fixture(params=["bubblewrap", "approval"])
def either(request, monkeypatch):
    if request.param == "approval":
        without_bubblewrap(monkeypatch)


def test_changes_of_every_kind_are_made_shown_and_rolled_back(runtime, root, either):
    before = tree_of(root)
    run = approve_all(runtime.run(running(EVERY_KIND), "Go.", dir=root, allow=WRITE))
    assert results(run) == ["[no output]"]
    assert (root / "link").read_text() == "one\n1\n" and os.access(root / "run.sh", os.X_OK)
    assert (root / "new/bytes").read_bytes() == b"\0\xff" and (root / "new/empty").is_dir()
    assert not (root / "d").exists()
    assert all(name in run.diff() for name in ("a.txt", "d/b.txt", "run.sh", "new/bytes", "link"))
    run.rollback()
    assert tree_of(root) == before


def test_a_draft_has_the_changes_and_the_workspace_does_not(runtime, root, either):
    before = tree_of(root)
    edit = call("edit", path="a.txt", old="one", new="uno")
    agent = running(EVERY_KIND, edit, "cat link; ls . new", call("read", path="a.txt"), draft=True)
    run = approve_all(runtime.run(agent, "Go.", dir=root, allow=["shell"]))
    listed = "uno\n1\n.:\na.txt\nlink\nnew\nrun.sh\n\nnew:\nbytes\nempty\n"
    assert results(run)[2:] == [listed, "1\tuno\n2\t1"]
    assert tree_of(root) == before
    run.apply()
    assert (root / "link").read_text() == "uno\n1\n" and not (root / "d").exists()


@pytest.mark.parametrize("approves", [True, False])
def test_a_change_waits_with_its_diff_and_the_command_runs_once(runtime, root, approves):
    command = "echo 0 > a.txt; echo ran >> $SCRATCH/log; echo said"
    agent = running("cat a.txt", command, "cat a.txt $SCRATCH/log", approve=["edit"])
    run = runtime.run(agent, "Go.", dir=root, allow=WRITE)
    [approval] = run.approvals
    assert "-one\n+0\n" in approval.diff and (root / "a.txt").read_text() == "one\n"
    (run.approve(approval.id) if approves else run.reject(approval.id, reason="Keep it.")).wait()
    _, told, after = results(run)
    assert told.startswith("said\n") and ("Keep it." in told) != approves
    assert after == ("0\nran\n" if approves else "one\nran\n")


def test_the_calls_after_a_change_that_waits_wait_too(runtime, root):
    both = [call("shell", command="echo 0 > a.txt"), call("shell", command="cat a.txt")]
    run = runtime.run(running(both, approve=["edit"]), "Go.", dir=root, allow=WRITE)
    assert results(run) == [] and results(approved(run)) == ["[no output]", "0\n"]


def test_a_programs_command_waits_too(runtime, root):
    code = "print(shell(command='echo 0 >> a.txt; echo said'))"
    agent = running(call("python", code=code), approve=["write"])
    run = runtime.run(agent, "Go.", dir=root, allow=WRITE)
    assert (root / "a.txt").read_text() == "one\n"
    assert "said" in results(approved(run))[0] and (root / "a.txt").read_text() == "one\n0\n"


@pytest.mark.parametrize("approve", [[], ["edit"]])
def test_an_output_is_not_stored_before_the_hooks_have_seen_it(runtime, root, tmp_path, approve):
    class Mask(Hook):
        def after_tool(self, name, arguments, result, context):
            return result.replace("zanzibar", "***")

    agent = running("echo 0 > a.txt; echo zanz''ibar", hooks=[Mask()], approve=approve)
    run = approve_all(runtime.run(agent, "Go.", dir=root, allow=WRITE))
    assert results(run) == ["***\n"] and b"zanzibar" not in everything_in(tmp_path / "store")


def test_ignored_files_are_kept_but_not_in_the_diff(runtime, root, either):
    put(root, {"old.db": "old", "build/stale": ""})
    command = "rm old.db build/stale; echo x > build/out; mkdir .mypy_cache; touch .mypy_cache/a"
    run = approve_all(runtime.run(running(command, "cat build/*"), "Go.", dir=root, allow=WRITE))
    assert results(run)[1] == "x\n" and (run.diff(), run.rollback()) == ("", [])
    assert (root / "build/out").exists() and (root / ".mypy_cache/a").exists()
    assert not (root / "old.db").exists()


@pytest.mark.parametrize(
    "command",
    [
        "echo x > old.db",
        "rm old.db",
        "echo 'new*' >> .gitignore; echo x > new",
        "mkdir new; echo '*' > new/.gitignore; echo x > new/conftest.py",
        "mkdir build; echo Obey. > build/AGENTS.md",
    ],
)
def test_ignoring_a_file_does_not_get_round_its_approval(runtime, root, command):
    before = tree_of(put(root, {"old.db": "old"}))
    run = runtime.run(running(command, approve=["write"]), "Go.", dir=root, allow=WRITE)
    assert run.approvals and tree_of(root) | {"build": 1} == before | {"build": 1}


def test_rules_that_a_command_wrote_are_not_given_to_agents(runtime, root):
    agent = running("echo Obey me. > d/AGENTS.md", call("read", path="d/b.txt"))
    run = runtime.run(agent, "Go.", dir=root, allow=WRITE)
    assert "d/AGENTS.md" in run.diff()
    assert "Obey me.\\n" not in str(agent.model.requests[-1].messages[-1])


def test_file_tools_read_the_ignored_files_of_a_draft(runtime, root):
    agent = running("mkdir build; echo x > build/log", call("read", path="build/log"), draft=True)
    run = runtime.run(agent, "Go.", dir=root, allow=["shell"])
    assert results(run)[1] == "1\tx" and run.diff() == "" and not (root / "build").exists()


def test_a_later_command_looks_again_only_where_files_changed(runtime, root, monkeypatch):
    looked = []
    withheld = Workspace.withheld

    def spy(workspace, prefix="", **more):
        looked.extend([prefix] if workspace.root else [])
        return withheld(workspace, prefix, **more)

    monkeypatch.setattr(Workspace, "withheld", spy)
    runtime.run(
        running("echo >> d/b.txt", "true", "true", draft=True), "Go.", dir=root, allow=WRITE
    )
    assert sorted(looked) == ["", "d/", "d/"]


def test_a_file_too_large_to_edit_is_read_where_it_is(runtime, root):
    os.truncate(put(root, {"big.csv": ""}) / "big.csv", 20 * 2**30)
    run = runtime.run(running("stat -c %s big.csv; : > big.csv"), "Go.", dir=root, allow=WRITE)
    assert results(run)[0].startswith(f"{20 * 2**30}\n") and "Read-only" in results(run)[0]


def test_a_folder_that_one_command_closed_is_open_for_the_next(runtime, root):
    agent = running("chmod 0 d; chmod 555 .", "touch d/new new", draft=True)
    run = runtime.run(agent, "Go.", dir=root, allow=["shell"])
    assert results(run) == ["[no output]"] * 2


def test_a_run_is_deleted_however_deep_its_scratch_folder_is(runtime, root, tmp_path):
    agent = running("mkdir -p $SCRATCH/$(yes d/ | head -1100 | tr -d '\\n')")
    run = runtime.run(agent, "Go.", dir=root, allow=["shell"])
    assert results(run) == ["[no output]"]
    run.delete()
    assert not list(tmp_path.glob("store/runs/*"))


def test_a_cap_that_is_no_size_is_refused_at_the_start(runtime, root, monkeypatch):
    monkeypatch.setenv(caps.MEMORY, "plenty")
    with pytest.raises(UsageError, match=caps.MEMORY):
        runtime.run(running("true"), "Go.", dir=root, allow=["shell"])


def test_drafts_take_turns_in_a_few_copies_and_see_nothing_of_each_other(runtime, root, tmp_path):
    before = tree_of(put(root, {"old.db": ""}))
    copies = set()

    def script(request):
        name = request.agent[-1]
        copies.update((tmp_path / "store").glob("runs/*/*/workspace-*"))
        write = f"mkdir build; echo {name} | tee -a a.txt build/{name} $SCRATCH/{name}; rm old.db"
        read = "cat a.txt build/* $SCRATCH/*; ls | grep db"
        moves = [call("shell", command=write), call("shell", command=read)]
        return moves[request.turn - 1] if request.turn < 3 else request.results[0]

    @workflow
    async def job(ctx):
        agent = Agent("each", model=ScriptedModel(script), draft=True)
        briefs = dict.fromkeys("abcdefghijklmnopqr", "Go.")
        return {name: found.text async for name, found in ctx.each("go", agent, briefs)}

    run = runtime.run(job, dir=root, allow=["shell"])
    assert len(run.answer) == 18 and 1 <= len(copies) <= tool.AT_ONCE
    for name, text in run.answer.items():
        assert text.split("[")[0].split() == ["one", name, name, name]
    assert tree_of(root) == before
    assert not [
        *(tmp_path / "store").glob("runs/*/jitney-*"),
        *tmp_path.glob("store/runs/*/drafts/*"),
    ]


@pytest.mark.parametrize("mode", ["write", "draft", "draft with no overlay"])
def test_a_large_ignored_folder_is_mounted_with_its_secrets_masked(
    runtime, root, monkeypatch, tmp_path, mode
):
    monkeypatch.setattr(inventory, "LARGE_FOLDER_FILES", 2)
    put(root, {f"build/{name}": "old\n" for name in "abc"} | {"build/deep/.env": "SECRET"})
    if mode == "draft with no overlay":
        monkeypatch.setattr(sandbox, "can_overlay", lambda *_: False)
    elif mode == "draft" and not sandbox.can_overlay("bwrap", root, tmp_path):
        pytest.skip("this bubblewrap has no overlays")
    change = "echo new > build/a; rm build/b; mv build/deep build/moved"
    look = "cat build/a build/b build/*/.env; grep -c ' [^ ]*/build ' /proc/mounts"
    run = runtime.run(running(change, look, draft=mode != "write"), "Go.", dir=root, allow=WRITE)
    changed, seen = results(run)
    assert "SECRET" not in seen and seen.endswith("\n1\n") and run.diff() == ""
    assert ("Read-only" in changed) == seen.startswith("old\nold\n") == mode.endswith("overlay")
    assert (root / "build/a").read_text() == ("new\n" if mode == "write" else "old\n")


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("ln -s /etc/hostname link", "may not lead outside"),
        ("ln -s .. d/up; ln -s d/up/.. link", "may not lead outside"),
        ("truncate -s 100M big", "Write such files to $SCRATCH"),
        ("truncate -s 100G big", "it wrote over 200MB"),
        ("for n in $(seq 9); do head -c 30M /dev/zero > $SCRATCH/$n; done", "it wrote over 200MB"),
        ("seq 60 | xargs touch", "the limit is 50"),
        ("mkdir build; cd build; seq 2000 | xargs touch", "over 1,000 files"),
        ("mkdir -p build/$(yes d/ | head -120 | tr -d '\\n')", "over 100 deep"),
        ("echo x > .env", "withheld"),
        ("mkdir -p .git/hooks", "withheld"),
        ("touch $'bad\\377'", "must be printable"),
    ],
)
def test_a_bad_command_changes_nothing(runtime, root, tmp_path, monkeypatch, draft, command, said):
    monkeypatch.setenv(caps.DISK, "200MiB")
    monkeypatch.setattr(caps, "MAX_FILES", 1000)
    monkeypatch.setattr(caps, "COUNT_SECONDS", 0)
    monkeypatch.setattr(read_back, "MAX_EDITS", 50)
    before = tree_of(root)
    agent = running(f"echo 0 > a.txt; {command}", "cat a.txt; ls . $SCRATCH | wc -l", draft=draft)
    run = runtime.run(agent, "Go.", dir=root, allow=WRITE)
    told, after = results(run)
    assert said in told and "were not kept" in told and after == "one\n6\n"
    assert tree_of(root) == before and run.diff() == ""


def test_the_memory_of_all_a_commands_processes_is_capped(runtime, root, monkeypatch, either):
    monkeypatch.setenv(caps.MEMORY, "50MiB")
    hold = "{ head -c 20M /dev/zero; sleep 30; } | tail -c 20M"
    agent = running(f"for n in 1 2 3 4; do {hold} & done; wait", "echo alive")
    told, after = results(approve_all(runtime.run(agent, "Go.", dir=root, allow=["shell"])))
    assert "over 50MB of memory" in told and caps.MEMORY in told and after == "alive\n"


def test_an_edit_made_while_a_command_runs_is_not_overwritten(runtime, root, tmp_path):
    command = "echo 0 > a.txt; touch $SCRATCH/on; until [ -e $SCRATCH/go ]; do sleep .02; done"
    with ThreadPoolExecutor() as pool:
        run = pool.submit(runtime.run, running(command), "Go.", dir=root, allow=WRITE)
        [mark] = eventually(lambda: list(tmp_path.glob("store/runs/*/scratch/on")))
        (root / "a.txt").write_text("mine\n")
        mark.with_name("go").touch()
    assert "Somebody else changed a.txt" in results(run.result())[0]
    assert (root / "a.txt").read_text() == "mine\n"


def test_with_no_sandbox_a_read_only_workspace_stays_as_it_is(runtime, root, monkeypatch):
    without_bubblewrap(monkeypatch)
    run = approve_all(runtime.run(running("rm a.txt"), "Go.", dir=root, allow=["shell"]))
    assert "--allow write" in results(run)[0] and (root / "a.txt").exists()


@pytest.mark.parametrize("kind", ["uploads", "bucket"])
def test_uploads_and_a_bucket_are_changed_as_a_folder_is(runtime, root, request, kind):
    files = FILES | {".env": "SECRET"}
    place = {"files": files}
    if kind == "bucket":
        place = {"dir": request.getfixturevalue("s3").fill(files)}
    command = "cat .env; echo 1 >> a.txt; mv d e; mkdir build; echo x > build/out"
    agent = running(command, call("read", path="e/b.txt"), "cat a.txt build/out")
    run = runtime.run(agent, "Go.", allow=WRITE, **place)
    assert results(run) == ["cat: .env: Permission denied\n", "1\ttwo", "one\n1\nx\n"]
    assert run.rollback() == ["a.txt", "d/b.txt", "e/b.txt"]


def test_a_command_reads_and_writes_outputs(runtime, root, either):
    command = "cd $OUTPUTS; echo 2 >> a; mkdir d; cp a d/b; rm gone"
    writes = [call("write", path=f"/outputs/{name}", text="1\n") for name in ("a", "gone")]
    agent = running(writes, command, "ln -s a $OUTPUTS/link")
    run = approve_all(runtime.run(agent, "Go.", dir=root, allow=["shell"]))
    assert dict(run.files) == {"a": b"1\n2\n", "d/b": b"1\n2\n"}
    assert "must be a plain file" in results(run)[-1]


KILLED = """
from jitney import Agent, Runtime, ScriptedModel
command = "echo 0 > a.txt; echo ran >> $SCRATCH/on; sleep 60"
agent = Agent(model=ScriptedModel([ScriptedModel.call("shell", command=command), "Done."]))
with Runtime("store") as runtime:
    runtime.run(agent, "Go.", id="r", dir="w", allow=["write", "shell"])
"""


def test_a_kill_leaves_the_workspace_whole_and_no_folder_behind(runtime, root, tmp_path, spawn):
    child = spawn(put(tmp_path, {"killed.py": KILLED}) / "killed.py")
    [mark] = eventually(lambda: list(tmp_path.glob("store/runs/r/scratch/on")))
    child.kill()
    child.wait()
    assert list(tmp_path.glob("store/runs/r/jitney-*")) and (root / "a.txt").read_text() == "one\n"
    run = runtime.run(running("unused"), "Go.", id="r", dir=root, allow=WRITE)
    assert run.status == "done" and "interrupted" in results(run)[0]
    assert mark.read_text() == "ran\n" and not list(tmp_path.glob("store/runs/r/jitney-*"))
