import csv
import json
import runpy
import sys

import pytest
from script import Move

TICKETS = 'id,text\n1,"My invoice, again"\n2,\n3,"Le colis est arrivé cassé,\nà côté du café"\n'
LABELS = [
    ["id", "text", "label_topic", "label_is_urgent", "label_error"],
    ["1", "My invoice, again", "billing", "no", ""],
    ["2", "", "", "", ""],
    ["3", "Le colis est arrivé cassé,\nà côté du café", "delivery", "no", ""],
]


def decide(body):
    ticket = body["messages"][0]["content"][0]["text"]
    topic = "billing" if "invoice" in ticket else "delivery" if "colis" in ticket else "unknown"
    return Move("", "", json.dumps({"topic": topic, "is_urgent": False}))


@pytest.fixture
def referee(start_referee):
    return start_referee(decide=decide)


@pytest.fixture
def label(examples, referee, tmp_path, monkeypatch):
    """Gives the exit status or message, and the rows that were written."""

    def label(data, *flags):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "in.csv").write_bytes(data)
        monkeypatch.setattr(sys, "argv", ["label.py", "in.csv", "out.csv", *flags])
        with pytest.raises(SystemExit) as exit:
            runpy.run_path(str(examples / "label.py"), run_name="__main__")
        if not (tmp_path / "out.csv").exists():
            return exit.value.code, None
        with open(tmp_path / "out.csv", newline="", encoding="utf-8-sig") as file:
            return exit.value.code, list(csv.reader(file))

    return label


def test_files_as_people_save_them_get_the_same_labels_which_are_bought_once(label, referee):
    semicolons = TICKETS.replace("id,", "id;").replace("1,", "1;").replace("2,", "2;")
    for data in [
        TICKETS.encode(),
        TICKETS.encode("utf-16"),
        TICKETS.encode("cp1252"),
        f"Tickets of May\n\n{TICKETS},\n\n".encode("utf-8-sig"),
        ("sep=;\n" + semicolons.replace("3,", "3;")).encode(),
    ]:
        assert label(data) == (0, LABELS)
    assert len(referee.calls) == 2


def test_a_pilot_gives_its_labels_and_the_cap_that_finishes(label, referee, capsys):
    data = ("text\n" + "".join(f"Invoice {n}: my invoice\n" for n in range(40))).encode()
    status, rows = label(data, "--max-cost", "0.03")
    assert status == 3 and 0 < sum(row[1] == "billing" for row in rows) < 40
    cap = capsys.readouterr().err.partition(" max_cost=")[2].split()[0]
    status, rows = label(data, "--max-cost", cap)
    assert status == 0 and [row[1] for row in rows[1:]] == ["billing"] * 40
    assert len(referee.calls) == 40


def test_a_ticket_that_gets_no_valid_label_says_why(label):
    status, rows = label(b"text\nHello\nAn invoice\n")
    assert status == 3 and "did not fit its type" in rows[1][3] and rows[2][1] == "billing"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"id,body\n1,Hello\n", "no column is named 'text'"),
        (b"id,text\n1,Hello, you\n", "line 2: more cells"),
        (b'id,text\n1,"Hello\n2,Bye\n', "line 3: unexpected end of data"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(label, referee, data, cause):
    message, rows = label(data)
    assert cause in message and rows is None and not referee.calls
