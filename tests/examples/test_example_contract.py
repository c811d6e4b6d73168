import runpy
import sys

import pytest


@pytest.fixture
def contract(examples, tmp_path, monkeypatch, capsys):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/terms.md").write_text("Liability is unlimited, under the law of Spain.\n")

    def contract():
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["contract.py", "acme"])
        monkeypatch.setattr("builtins.input", lambda question: print(question) or "Spain")
        runpy.run_path(str(examples / "contract.py"), run_name="__main__")
        return capsys.readouterr().out

    asked = contract()
    assert "Which country" in asked and "waits for the signal 'signed', until" in asked
    return contract


def test_it_is_signed_within_the_week(contract, cli, skip):
    skip(days=6)
    assert "Which country" not in contract()
    cli("signal", "contract", "signed", '{"by": "legal"}')
    signed = contract()
    assert "terms.md:1" in signed and "Signed by legal." in signed


def test_it_escalates_once_after_a_week(contract, skip):
    skip(days=8)
    assert "To the head of legal" in contract()
    again = contract()
    assert "escalated" in again and "To the head of legal" not in again
