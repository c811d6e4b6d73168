import runpy
import sys

import pytest
from script import Move

from jitney import Runtime


@pytest.fixture
def audit(examples, repo, tmp_path, monkeypatch, capsys):
    def audit(reply, *words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["audit.py", str(repo), *words])
        monkeypatch.setattr("builtins.input", lambda question: print(question) or reply)
        runpy.run_path(str(examples / "audit.py"), run_name="__main__")
        return capsys.readouterr().out

    return audit


def test_with_no_key_it_waits_for_a_yes_and_then_reports(audit, tmp_path):
    declined = audit("n")
    assert "from 2 reviews?" in declined and "audit: waiting" in declined
    reported = audit("y")
    assert "billing.py:1" in reported and "audit: done" in reported
    with Runtime(tmp_path / ".jitney") as runtime:
        assert [finding.status for finding in runtime.get("audit").findings] == ["done"] * 3


def decide(body):
    seen = str(body["messages"])
    if "Review the error handling in " not in seen:
        return Move("editor", "report", "The report.")
    module = seen.partition("Review the error handling in ")[2].partition(".py")[0]
    if len(body["messages"]) == 1:
        return Move("reviewer", module, "", [("read", {"path": f"{module}.py"})])
    return Move("reviewer", module, f"{module}.py:5 swallows errors.")


def test_a_second_audit_pays_only_for_the_module_that_changed(audit, start_referee, repo):
    referee = start_referee(decide=decide)

    def reviewed(*words):
        referee.calls.clear()
        assert "The report." in audit("y", *words)
        return {call.move.step for call in referee.calls if call.move.role == "reviewer"}

    assert reviewed("--id", "monday") == {"billing", "shipping"}
    assert reviewed("--id", "tuesday", "--reuse", "monday") == set()
    shipping = repo / "shipping.py"
    shipping.write_text(shipping.read_text().replace("OSError", "Exception"))
    assert reviewed("--id", "friday", "--reuse", "tuesday") == {"shipping"}
