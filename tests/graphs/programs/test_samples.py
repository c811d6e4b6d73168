"""Programs as a model writes them. Each prints and saves what it does on the host's Python."""

import ast
import contextlib
import datetime
import io
import json
import os
import random
import re
import shutil
import sqlite3
import struct
import sys
import zipfile
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pytest

_PARTS = re.split(r"(?m)^# %% (.*)\n", Path(__file__).with_name("samples.txt").read_text())
SAMPLES = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))


def sample_files():
    dice = random.Random(1)
    pick = dice.choice
    between = dice.randint

    def lines(count, line):
        return "".join(f"{line(n)}\n" for n in range(1, count + 1))

    def order(n):
        day = f"2026-{between(1, 6):02}-{between(1, 28):02}"
        amount = between(100, 99999) / 100
        kinds = [pick(["north", "south", "east"]), pick(["paid", "paid", "refunded"]), pick("ABC")]
        return ",".join(map(str, [n, between(1, 17), day, amount, *kinds]))

    def log(n):
        when = f"2026-03-01T{between(0, 23):02}:10:00"
        level = pick(["INFO", "WARN", "ERROR"])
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
        "src/shop/__init__.py": "",
        "src/shop/rates.py": "RATE = 0.2\n",
        "src/shop/pricing.py": "from .rates import RATE\ndef with_tax(n): return n * (1 + RATE)\n",
        "deploy.yaml": "name: shop\nreplicas: 2\nports: [80, 443]\nsince: 2024-03-01\n",
        "project.toml": '[project]\nname = "shop"\nreleased = 2024-03-01\n',
        "setup.cfg": "[db]\nport = 5432\nurl = db:%(port)s\n",
        "data/feed.xml": '<feed xmlns="http://www.w3.org/2005/Atom"><entry id="1">'
        "<title>Caf&#233;</title></entry></feed>",
        "docs/prices.html": "<html><body><table><tr><td>Tea &amp; jam</td><td>£4</td></tr></table>",
        ".gitignore": "build/\n",
        "build/out.txt": "built\n",
    }


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    mail = EmailMessage()
    mail["Subject"] = "Grüße"
    mail["Date"] = "Fri, 01 Mar 2024 09:30:00 +0100"
    mail.set_content("Bis später.")
    mail.add_attachment(b"\x00\xff", "application", "octet-stream", filename="a.bin")
    files = {path: text.encode() for path, text in sample_files().items()} | {
        "mail/one.eml": mail.as_bytes(),
        "data/excel.csv": "name\r\nZoë\r\n".encode("utf-8-sig"),
        "data/west.csv": "name\r\nZoë €\r\n".encode("cp1252"),
        "data/wide.csv": "name\r\nZoë\r\n".encode("utf-16"),
        "data/tokyo.csv": "名前\n東京\n".encode("shift_jis"),
        "data/points.bin": struct.pack("<hfhfhf", 1, 0.5, 2, 1.5, 3, -2),
    }
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    os.utime(folder / "logs/b.log", (0, 4_000_000_000.5))
    for name, journal in {"shop": "delete", "live": "wal"}.items():
        with contextlib.closing(sqlite3.connect(folder / f"data/{name}.db")) as db:
            db.executescript(
                f"pragma journal_mode = {journal}; create table stock(sku, qty);"
                "insert into stock values ('A', 3), ('B', 40)"
            )
    with zipfile.ZipFile(folder / "data/old.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("2025/orders.csv", "id,amount\n1,2.5\n")
    book = openpyxl.Workbook()
    for row in [("what", "cost", "due"), ("rent", 700.25, datetime.datetime(2024, 3, 1))]:
        book.active.append(row)
    book.save(folder / "data/budget.xlsx")
    return folder


def contents(folder):
    """The bytes of some kinds of file hold the time, or the version of a library."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".db-" not in path.name)
    return {
        str(path.relative_to(folder)): path.suffix in (".db", ".gz", ".xlsx") or path.read_bytes()
        for path in files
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
    names.clear()  # which closes the files that it left open
    return printed.getvalue().removesuffix("\n")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_does_what_it_does_under_cpython(
    name, python, originals, workspace, tmp_path, monkeypatch
):
    shutil.copytree(originals, workspace, dirs_exist_ok=True)
    twin = shutil.copytree(workspace, tmp_path / "twin")

    printed = python(SAMPLES[name], allow=["write"])

    monkeypatch.chdir(twin)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert printed == under_cpython(SAMPLES[name], tmp_path)
    assert contents(workspace) == contents(twin)
