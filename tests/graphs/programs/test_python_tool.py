"""What a program can call and reach, and what it is told of its errors."""

import re
import subprocess
import sys

import pytest
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel
from support import call, journal, size_of

from jitney import Agent, Hook, ScriptedModel, ToolError


def tool_names(runtime, **agent):
    model = ScriptedModel(["Done."])
    runtime.run(Agent(model=model, **agent), "Go.")
    return [spec["name"] for spec in model.requests[0].tools]


def test_it_is_on_by_default_and_leaves_an_agent_with_its_own_tools_alone(runtime, python):
    def own(code: str) -> str:
        return f"mine ran {code}"

    own.__name__ = "python"

    assert "python" in tool_names(runtime)
    assert tool_names(runtime, builtin_tools=["read"]) == ["read"]
    assert python("1 + 1", tools=[own]) == "mine ran 1 + 1"


def test_the_first_request_is_small(runtime, workspace):
    model = ScriptedModel(["Done."])
    runtime.run(Agent(model=model), "Go.", dir=workspace)

    assert size_of(model.requests[0]) < 1_800


def test_a_run_with_no_program_does_not_load_the_sandbox(tmp_path):
    code = (
        "import sys; from jitney import Agent, Runtime, ScriptedModel\n"
        "model = ScriptedModel([ScriptedModel.call('ls'), 'Done.'])\n"
        "answer = Runtime().run(Agent(model=model), 'Go.').answer\n"
        "print(answer, 'jitney.agents.programs.sandbox' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"Done. False\n"


def test_read_ls_and_grep_give_everything(python, workspace):
    (workspace / "many").mkdir()
    for number in range(150):
        (workspace / f"many/{number}.txt").write_text("hit\n")
    (workspace / "long.csv").write_bytes("é,1\r\n".encode("utf-16") + "x\r\n".encode("utf-16-le"))
    (workspace / "big.log").write_text("hit\tthere\n" * 5_000)

    code = "len(ls('many/*')), len(grep('hit')), grep('hit', '*.log')[-1], read('long.csv')"
    assert python(code) == str((150, 5_150, ("big.log", 5_000, "hit\tthere"), "é,1\nx\n"))


def test_a_star_in_a_path_does_not_reach_into_folders(python, workspace):
    (workspace / "src/old").mkdir()
    (workspace / "src/old/db.py").write_text("POOL = 4\n")

    code = "ls('src/d*'), len(grep('POOL', 'src/*.py')), len(ls('src/**/d*')), len(ls('d*.py'))"
    assert python(code) == "(['src/db.py'], 1, 2, 2)"


@pytest.mark.parametrize(
    "code, told",
    [
        ("read('.env')", "secrets"),
        ("open('.env').read()", "secrets"),
        ("open('../outside.txt').read()", "outside the workspace"),
        ("import pathlib; pathlib.Path('link').read_text()", "outside the workspace"),
        ("write('new.txt', 'x')", "read-only"),
        ("open('new.txt', 'w').write('x')", "read-only"),
        ("import os; os.remove('Makefile')", "read-only"),
        ("import os; os.rmdir('src')", "not empty"),
        ("import os; '.env' in os.listdir(), 'link' in os.listdir()", "(False, False)"),
        ("import sqlite3; sqlite3.connect('.env')", "secrets"),
        ("import shutil; shutil.copy('link', '/tmp')", "outside the workspace"),
        ("import posix; posix.open('/etc/passwd', 0)", "FileNotFoundError"),
        ("open('/python/os.py', 'w')", "Error"),
        ("import os; print(dict(os.environ), os.getenv('PATH'), grep('hidden'))", "{} None []"),
    ],
)
def test_it_reaches_only_what_the_tools_reach(python, workspace, code, told):
    (workspace / ".env").write_text("hidden")
    (workspace.parent / "outside.txt").write_text("hidden")
    (workspace / "link").symlink_to("../outside.txt")

    assert told in python(code)
    assert not (workspace / "new.txt").exists() and (workspace / "Makefile").exists()


def test_it_lacks_the_tools_that_its_agent_lacks(python):
    assert "'read' is not defined" in python("read('Makefile')", builtin_tools=["python"])
    assert "do not have" in python("open('Makefile')", builtin_tools=["python"])


def test_a_tool_takes_and_gives_data(python):
    def orders(cities: list[str], limit: int = 1) -> list[dict]:
        return [{"city": city} for city in cities][:limit]

    def postcode() -> str:
        return "12345"

    def fail() -> None:
        raise ToolError("No such order.")

    postcode.__name__ = "post-code"
    code = (
        "try: fail()\nexcept RuntimeError as error: print(error)\n"
        "orders({'York', 'Bath'}, limit=2), post_code(), call_tool('post-code', {})"
    )
    assert python(code, tools=[orders, postcode, fail]) == (
        "No such order.\n([{'city': 'Bath'}, {'city': 'York'}], '12345', '12345')"
    )


def test_a_langchain_tool_gives_data_too(python):
    @langchain_tool
    def halve(n: int) -> dict:
        """Halve a number."""
        return {"half": n // 2}

    assert python("halve(8)['half'] + 1", tools=[halve]) == "5"


def test_hooks_see_a_programs_calls(runtime, workspace):
    class Guard(Hook):
        def before_tool(self, name, arguments, context):
            if arguments.get("path") == "Makefile":
                raise ToolError("Not that one.")
            return arguments

        def after_tool(self, name, arguments, text, context):
            return text.replace("POOL", "****")

    def settings() -> dict:
        return {"POOL": 5}

    code = (
        "write('/notes/a', read('src/db.py')[::-1] + grep('= 5')[0][2][::-1])\n"
        "print(settings()['****'], read('/notes/a').count('****')); open('Makefile')"
    )
    model = ScriptedModel([call("python", code=code), "Done."])
    run = runtime.run(Agent(model=model, hooks=[Guard()], tools=[settings]), "Go.", dir=workspace)

    told = model.requests[1].results[0]
    assert told.startswith("5 2\n") and "OSError: Not that one." in told
    assert "POOL" not in str(journal(run)) and "LOOP" not in str(journal(run))


def test_a_hook_that_masks_numbers_loses_no_match_and_no_file(python):
    class Mask(Hook):
        def after_tool(self, name, arguments, text, context):
            return re.sub(r"\d+", "#", text)

    code = "import os; grep('POOL'), os.path.isfile('Makefile')"

    assert python(code, hooks=[Mask()]).startswith("([('src/db.py', '#', 'POOL = #')], True)\n")
    assert "Use len(read" in python("import os; os.path.getsize('Makefile')", hooks=[Mask()])


def test_a_program_fans_out_and_gets_typed_results(runtime, workspace):
    class Size(BaseModel):
        letters: int

    code = (
        "tasks = [{'name': p, 'brief': p, 'agent': 'sizer'} for p in ls('*.py')]\n"
        "found = delegate(tasks)\n"
        "print(sum(f['value']['letters'] for f in found), found[0]['name'], found[0]['status'])\n"
        "print(read(found[0]['path']).strip() == found[0]['text'])"
    )
    model = ScriptedModel({"lead": [call("python", code=code), "Done."], "*": ['{"letters": 21}']})
    agent = Agent(model=model, sub_agents=[Agent("sizer", output=Size)])
    runtime.run(agent, "Go.", dir=workspace)

    assert model.requests[-1].results == ["42 src/app.py done\nTrue"]


def test_programs_that_wait_hold_nothing_that_their_sub_agents_need(runtime, monkeypatch):
    monkeypatch.setattr("jitney.graphs.execution.PROGRAMS", 1)
    code = "delegate([{'name': 'a', 'brief': 'Go.'}])[0]['text']"
    scripts = {"lead": code, "a": "6 * 7"}
    model = ScriptedModel(
        {id: [call("python", code=code), lambda r: r.results[0]] for id, code in scripts.items()}
    )
    assert runtime.run(Agent(model=model), "Go.", max_parallel=1).answer == "42"


def test_the_error_of_a_program_holds_no_text_of_its_sub_agents(runtime):
    code = "delegate([{'name': 'a', 'brief': 'Go.'}]); 1 / 0"
    model = ScriptedModel({"lead": [call("python", code=code), "Done."], "a": ["Private words."]})
    runtime.run(Agent(model=model), "Go.")

    assert "1 delegate" in model.requests[-1].text and "Private" not in model.requests[-1].text


@pytest.mark.parametrize(
    "code, printed",
    [
        ("import re; re.findall(r'[$]|\\$x|a$', 'a a\\n')", "['a']"),
        ("import re; re.sub('a', lambda m: m[0].upper(), 'a b a', count=1)", "A b a"),
        ("import csv, sys; csv.writer(sys.stdout).writerow('ab'); sys.exit(0); 1 / 0", "a,b\r"),
        ("import json; json.dump([1], open('/notes/a', 'w')); read('/notes/a')", "[1]"),
        ("for n in 1, 2: print(n, file=open('/notes/a', 'a'))\nread('/notes/a')", "1\n2\n"),
        (
            "f = open('/notes/a', 'a+'); f.write('ab'); f.seek(0); f.read(1); f.write('c'); "
            "f.seek(0); f.read()",
            "abc",
        ),
        (
            "import gc; k = [open('/notes/a', 'w')]; k += [k]; k[0].write('x'); "
            "del k; gc.collect(); read('/notes/a')",
            "x",
        ),
        ("for type in ' a', : print(*map(str.strip, [type]))", "a"),
        ("list = [2]; iter = 1; list.append(3); sum(n for n in list)", "5"),
        ("max(ls('src'), key=lambda path: len(read(path)))", "src/app.py"),
        ("import os; os.path.getsize('Makefile'), os.path.isdir('src')", "(5, True)"),
        ("from pathlib import Path; Path('src/db.py').relative_to('src')", "db.py"),
        ("open('Makefile', encoding='latin-1', errors='ignore').read(3)", "all"),
        ('d = {"a": 1}; f"{d["a"]}"', "1"),
        ("class Door:\n    def open(self): return 'ajar'\nDoor().open()", "ajar"),
        ("sorted(open('src/db.py')), ''.join(open('Makefile'))", r"(['POOL = 5\n'], 'all:\n')"),
        ("import csv; csv.field_size_limit(10**9); next(csv.reader(['a,b']))", "['a', 'b']"),
        ("from datetime import date; tuple(date(2027, 1, 1).isocalendar())", "(2026, 53, 5)"),
        ("import string, sys; print('aside', file=sys.stderr); string.digits", "0123456789\naside"),
        ("import os; open(os.path.realpath('Makefile')).read()", "all:\n"),
    ],
)
def test_common_idioms_work(python, workspace, code, printed):
    (workspace / "string.py").write_text("raise ValueError('not the real one')")

    assert python(code) == printed


@pytest.mark.parametrize(
    "code, fix",
    [
        ("import pandas", "openpyxl, yaml, dateutil"),
        ("open('src/ap.py')", "Near names: src/app.py"),
        ("b'\\xe9'.decode()", "read(path) gives the text"),
        ("import pickle; pickle.dump(1, open('/notes/a', 'wb'))", "only text in UTF-8"),
        ("1 +", "SyntaxError"),
        ("raise SystemExit(2)", "SystemExit: 2"),
        ("def f(): f()\nf()", "RecursionError"),
        ("import json; json.loads('[' * 10**6)", "nested too deeply"),
        ("bytearray(2**30)", "used up its 512 MB"),
        ("import os; os._exit(3)", "ended itself with status 3"),
        ("import socket; socket.socket()", "no network"),
        ("import threading; threading.Thread(target=print).start()", "cannot start threads"),
        ("import concurrent.futures as c; c.ThreadPoolExecutor().submit(id, 1)", "start threads"),
        ("import multiprocessing; multiprocessing.Pool(2)", "cannot start processes"),
        ("import argparse; argparse.ArgumentParser().error('no')", "program.py: error: no"),
        ("import queue; queue.Queue().get()", "waited for a thread"),
        ("import subprocess; subprocess.run(['true'])", "cannot start processes"),
    ],
)
def test_an_error_names_its_cause_and_the_next_program_runs(python, code, fix):
    assert fix in python(code)
    assert python("6 * 7") == "42"


def test_an_error_names_the_lines_as_they_were_written(python):
    code = "print('so far')\n\n# a comment\ndef f():\n    yield {}['k']\n\nlist(f())"

    assert python(code) == "so far\nline 7: list(f())\nline 5: yield {}['k']\nKeyError: 'k'"
