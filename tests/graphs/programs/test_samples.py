"""Thirty programs, written before the tool was. Each must print what it prints under CPython."""

import ast
import contextlib
import io
import json
import random
import re
from pathlib import Path

import pytest

_PARTS = re.split(r"(?m)^# %% (.*)\n", Path(__file__).with_name("samples.txt").read_text())
SAMPLES = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))


def sample_files():
    dice = random.Random(1)
    pick, between = dice.choice, dice.randint

    def lines(count, line):
        return "".join(f"{line(n)}\n" for n in range(1, count + 1))

    def order(n):
        day, amount = f"2026-{between(1, 6):02}-{between(1, 28):02}", between(100, 99999) / 100
        kinds = [pick(["north", "south", "east"]), pick(["paid", "paid", "refunded"]), pick("ABC")]
        return ",".join(map(str, [n, between(1, 17), day, amount, *kinds]))

    def log(n):
        when, level = f"2026-03-01T{between(0, 23):02}:10:00", pick(["INFO", "WARN", "ERROR"])
        what = f"user={pick('abcde')} action={pick(['login', 'logout'])}"
        return f"{when} {level} {what} took={between(1, 900)}ms"

    def event(n):
        return json.dumps({"user": between(1, 30), "type": pick(["view", "buy"]), "at": n})

    def customer(n):
        email = pick([None, f"u{n % 7}@example.com", f" U{n % 7}@example.com"])
        return {"id": n, "name": f"Customer {n}", "email": email, "tags": pick([[], ["gold"]])}

    return {
        "data/orders.csv": "id,customer_id,date,amount,region,status,sku\n" + lines(200, order),
        "data/customers.json": json.dumps([customer(n) for n in range(1, 21)]),
        "data/events.jsonl": lines(100, event) + "{broken\n",
        "data/config.json": '{"db": {"hosts": ["a", "b"], "port": 5}, "debug": null, "rate": 0.5}',
        "data/products.tsv": "sku\tname\tprice\tstock\nA\tCafé\t$1,200.50\t3\nB\tTea\t$4\t\n"
        "C\tJam \t$2.25\t40\n",
        "data/allow_old.txt": "ann Bob cy Dee\n",
        "data/allow_new.txt": "ann cy Zed eve\n",
        "logs/a.log": lines(80, log),
        "logs/b.log": lines(80, log),
        "records/people.txt": lines(
            9, lambda n: f"ID: {n}\nName: P{n}\nState: {pick(['Ohio', 'Utah'])}\n"
        ),
        "records/pets.txt": lines(
            20, lambda n: f"Owner: {between(1, 9)}\nSpecies: {pick(['dog', 'cat'])}\n"
        ),
        "docs/guide.md": "# Guide\n\nRead the guide, then read the [notes](more/notes.md).\n"
        "## Später\nIt's [gone](gone.md); read the rest!\n",
        "docs/more/notes.md": "# Notes\nBack to the [guide](../guide.md), or [out](out.md).\n",
        "src/jobs/run.js": "// TODO: retry\n// FIXME: leak\n",
        "src/jobs/stop.py": "pass  # TODO\n",
    }


def under_cpython(code, notes):
    def ls(pattern):
        return sorted(map(str, Path().glob(pattern)))

    def grep(pattern, folder):
        files = (path for path in ls(f"{folder}/**/*") if Path(path).is_file())
        lines = ((p, n, text) for p in files for n, text in enumerate(read(p).split("\n"), 1))
        return [line for line in lines if re.search(pattern, line[2])]

    def read(path):
        return Path(path).read_text()

    def write(path, text):
        Path(path).write_text(text)

    *body, last = ast.parse(code.replace('"/notes/', f'"{notes}/')).body
    names = {"ls": ls, "grep": grep, "read": read, "write": write, "__name__": "__main__"}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(ast.Module(body, []), "sample", "exec"), names)
        is_value = isinstance(last, ast.Expr)
        if (value := (eval if is_value else exec)(ast.unparse(last), names)) is not None:
            print(value)
    return printed.getvalue().removesuffix("\n")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_prints_what_it_does_under_cpython(name, python, workspace, tmp_path, monkeypatch):
    for path, text in sample_files().items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text(text)
    monkeypatch.chdir(workspace)

    assert python(SAMPLES[name]) == under_cpython(SAMPLES[name], tmp_path)
