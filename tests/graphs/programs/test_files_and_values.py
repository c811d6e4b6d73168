"""A program's files as bytes, under hooks and approvals, and the types of its tools' values."""

import gzip
import re
import sqlite3
import zipfile
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from PIL import Image
from pydantic import BaseModel, SecretStr
from support import call, journal

from jitney import Agent, Hook, ScriptedModel, ToolError, tool

BUYERS = "bob@shop.test,York\nann@shop.test,Bath\n"


class Redact(Hook):
    def after_tool(self, name, arguments, text, context):
        return re.sub(r"\w+@shop\.test", "[email]", text)


@pytest.fixture
def buyers(workspace):
    (workspace / "buyers.csv").write_text(BUYERS)
    (workspace / "wide.csv").write_text(BUYERS, "utf-16")
    (workspace / "buyers.csv.gz").write_bytes(gzip.compress(BUYERS.encode()))
    (workspace / "buyers.bin").write_bytes(b"\0\0\xff\0" * 50 + BUYERS.encode())
    with zipfile.ZipFile(workspace / "buyers.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", BUYERS)
    return workspace


@pytest.mark.parametrize(
    "text",
    [
        "read('buyers.csv')",
        "open('buyers.csv').read()",
        "open('buyers.csv', 'rb').read().decode()",
        "open('wide.csv', encoding='utf-16').read()",
        "grep('York', 'buyers.csv')[0][2]",
    ],
)
def test_what_a_hook_changed_is_said_and_cannot_be_saved_as_the_users_data(python, buyers, text):
    code = f"t = {text}; write('/notes/a', t); print(t[:7][::-1]); open('out', 'w').write(t)"
    told = python(code, allow=["write"], hooks=[Redact()])

    assert (
        told.startswith("]liame[") and "A hook changed results" in told and "may not change" in told
    )
    assert not (buyers / "out").exists()


def test_a_hook_that_changes_nothing_leaves_a_program_alone(python, buyers):
    (buyers / "logo.bin").write_bytes(bytes(range(256)))
    code = "import shutil; shutil.copy('logo.bin', 'copy.bin')"

    assert python(code, allow=["write"], hooks=[Redact()]) == "copy.bin"
    assert (buyers / "copy.bin").read_bytes() == bytes(range(256))


@pytest.mark.parametrize("name", ["buyers.csv.gz", "buyers.zip", "buyers.bin"])
def test_bytes_are_no_way_around_a_hook(python, buyers, name):
    assert "cannot be opened" in python(f"open('{name}', 'rb')", hooks=[Redact()])


def test_a_replay_remembers_that_a_hook_changed_its_data(runtime, buyers):
    code = "text = open('buyers.csv').read(); write('buyers.csv', text)"
    model = ScriptedModel([call("python", code=code), lambda request: request.results[0]])
    agent = Agent(model=model, hooks=[Redact()], approve=["read"])
    run = runtime.run(agent, "Go.", dir=buyers, allow=["write"])

    assert "may not change" in run.approve(run.approvals[0].id).wait().answer
    assert (buyers / "buyers.csv").read_text() == BUYERS and "@shop" not in str(journal(run))


@pytest.mark.parametrize(
    "code",
    [
        "open('src/../Makefile', 'rb')",
        "import os; os.stat('Makefile')",
        "import os; os.remove('Makefile')",
        "import shutil; shutil.copy('src/db.py', 'Makefile')",
        "import sqlite3; sqlite3.connect('file:Makefile?mode=ro', uri=True)",
    ],
)
def test_every_route_passes_the_hooks(python, workspace, code):
    class Guard(Hook):
        def before_tool(self, name, arguments, context):
            if arguments.get("path") == "Makefile":
                raise ToolError("Not that one.")
            return arguments

    assert "Not that one." in python(code, allow=["write"], hooks=[Guard()])
    assert (workspace / "Makefile").read_text() == "all:\n"


def test_a_save_and_a_removal_wait_for_approval_and_can_be_undone(runtime, workspace, cli):
    (workspace / "a.bin").write_bytes(b"\xff\0")
    script = [call("python", code="import os; os.rename('a.bin', 'b.bin')"), "Done."]
    agent = Agent(model=ScriptedModel(script), approve=["write"])
    run = runtime.run(agent, "Go.", dir=workspace, allow=["write"])

    seen = []
    while run.approvals:
        seen.append(sorted(path.name for path in workspace.glob("*.bin")))
        run.approve(run.approvals[0].id).wait()
    assert seen == [["a.bin"], ["a.bin", "b.bin"]]
    assert {p.name: p.read_bytes() for p in workspace.glob("*.bin")} == {"b.bin": b"\xff\0"}
    cli("rollback", run.id, "--store", "store")
    assert {p.name: p.read_bytes() for p in workspace.glob("*.bin")} == {"a.bin": b"\xff\0"}


def test_a_file_that_was_not_read_is_not_replaced(python, workspace):
    told = python("open('Makefile', 'w').write('x')", allow=["write"])

    assert "have not read it" in told and (workspace / "Makefile").read_text() == "all:\n"


@pytest.mark.parametrize("hooks", [[], [Redact()]])
def test_a_removal_does_not_follow_a_link(python, workspace, hooks):
    (workspace / "link").symlink_to("Makefile")

    assert "through a link" in python("import os; os.remove('link')", allow=["write"], hooks=hooks)
    assert (workspace / "Makefile").exists()


def test_a_file_may_be_larger_than_the_tools_read(python, workspace):
    with open(workspace / "large.bin", "wb") as file:
        file.truncate(70 * 2**20)

    assert python("open('large.bin', 'rb').seek(0, 2) >> 20") == "70"


def test_a_database_with_a_log_is_read_whole_and_changed_only_once_it_is_closed(python, workspace):
    db = sqlite3.connect(workspace / "a.db", isolation_level=None)
    db.executescript("pragma journal_mode = wal; create table t(n); insert into t values (1)")
    code = (
        "import sqlite3; db = sqlite3.connect('a.db')\n"
        "print(db.execute('select * from t').fetchall())\n"
        "db.execute('update t set n = 2'); db.commit()"
    )
    told = python(code, allow=["write"])
    db.close()

    assert told.startswith("[(1,)]") and "readonly" in told
    assert python(code, allow=["write"]) == "[(1,)]"
    db = sqlite3.connect(workspace / "a.db")
    assert db.execute("select * from t, pragma_journal_mode").fetchall() == [(2, "wal")]


@pytest.mark.parametrize("code", ["len(read('a.pdf')) > 0", "len(grep('Signed', 'a.pdf')) == 0"])
def test_the_result_names_the_pages_that_have_no_text(python, workspace, code):
    Image.effect_noise((600, 800), 60).save(workspace / "a.pdf")

    assert re.match(r"True\n\[no text, so not \w+: a.pdf page", python(code))


def test_scratch_space_is_the_programs_own(python):
    assert python("open('/tmp/a', 'w').write('abc')") == "3"
    assert python("import os; os.listdir('/tmp')") == "[]"


def test_notes_can_be_renamed_and_imported(python):
    code = (
        "import os, sys; write('/notes/a', 'X = 5'); os.rename('/notes/a', '/notes/b.py')\n"
        "sys.path.append('/notes'); import b; os.listdir('/notes'), b.X"
    )
    assert python(code) == "(['b.py'], 5)"


class Invoice(BaseModel):
    total: Decimal
    token: SecretStr = SecretStr("hidden")


@dataclass
class Scan:
    image: bytes


@pytest.mark.parametrize(
    "value, arrives",
    [
        ([Decimal("9.50"), "9.50", date(2024, 3, 1), timedelta(days=2, seconds=1)], None),
        ({1: b"text", date(2024, 3, 1): b"\x89PNG\xff"}, None),
        (datetime(2024, 7, 1, tzinfo=ZoneInfo("Europe/Rome")), None),
        (b"\xff", None),
        (Invoice(total=Decimal("1.10")), {"total": Decimal("1.10"), "token": "**********"}),
        (Scan(b"\xff"), {"image": b"\xff"}),
    ],
)
def test_a_value_keeps_its_type_also_after_a_wait(runtime, value, arrives):
    @tool(read_only=True)
    def look():
        return value

    @tool(approval=True)
    def fetch():
        return value

    code = "print(repr(look())); print(repr(fetch())); _ = fetch()"
    model = ScriptedModel([call("python", code=code), lambda request: request.results[0]])
    run = runtime.run(Agent(model=model, tools=[look, fetch]), "Go.")
    while run.approvals:
        run.approve(run.approvals[0].id).wait()

    assert run.answer.split("\n") == [repr(arrives or value)] * 2


def test_a_value_keeps_its_types_where_a_hook_changes_another_part(python):
    def order() -> dict:
        return {"buyer": "ann@shop.test", "note": b"bob@shop.test", "total": Decimal(5)}

    told = python("print(order())", tools=[order], hooks=[Redact()])

    assert told.startswith("{'buyer': '[email]', 'note': b'[email]', 'total': Decimal('5')}")


def test_the_model_gets_the_rest_of_a_result_that_holds_bytes(runtime):
    def row() -> dict:
        return {"id": 7, "photo": b"\xff" * 2_000}

    model = ScriptedModel([call("row"), lambda request: request.results[0]])
    answer = runtime.run(Agent(model=model, tools=[row]), "Go.").answer

    assert answer.startswith('{"id":7,"photo":"[2,000 bytes that are not text')
