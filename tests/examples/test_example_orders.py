import csv
import runpy
import sys
from collections import Counter


def test_it_gives_the_total_that_cpython_does(examples, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["orders.py", "--rows", "5000"])
    example = runpy.run_path(str(examples / "orders.py"), run_name="__main__")

    example["write_orders"](tmp_path / "same.csv", 5000)
    totals = Counter()
    for _, city, status, cents in csv.reader((tmp_path / "same.csv").read_text().splitlines()):
        totals[city] += int(cents) if status == "paid" else 0
    [(city, cents)] = totals.most_common(1)
    assert capsys.readouterr().out.startswith(f"{city}, with ${cents / 100:,.2f}\n")
