"""Where WASI differs from Linux, a program gets the same result, or is told what to do."""

import sqlite3
from contextlib import closing


def test_no_code_of_strftime_empties_the_text(python):
    form = "%-d %^b %Y,%l:%M%P|%-l|%k|%#d|%Q|%%l|%Z|5%"
    told = python(f"import datetime\nprint(f'{{datetime.datetime(2024, 3, 4, 17, 6):{form}}}')")
    assert told.strip() == "4 MAR 2024, 5:06pm|5|17|04|%Q|%l||5%"


def test_attach_says_how_to_reach_a_database(python, workspace):
    with closing(sqlite3.connect(workspace / "old.db")) as old:
        old.execute("CREATE TABLE orders (id)")
    start = "import shutil, sqlite3\ndb = sqlite3.connect(':memory:')\n"
    assert "reach only /tmp" in python(start + "db.execute(\"ATTACH 'old.db' AS old\")")
    copied = """db.execute("ATTACH ? AS old", [shutil.copy("old.db", "/tmp")])
db.execute("SELECT name FROM old.sqlite_master").fetchall()"""
    assert python(start + copied).strip() == "[('orders',)]"
