import re
import runpy
import sys

from needs import missing

from jitney.agents.tools.shell.sandbox import working_bubblewrap


def test_a_bad_edit_stays_out_and_a_conflict_is_redone(examples, tmp_path, monkeypatch, capsys):
    if not working_bubblewrap():
        missing("bubblewrap does not work here")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["migrate.py", "app", "--modules", "5"])
    runpy.run_path(str(examples / "migrate.py"), run_name="__main__")

    applied, redone, botched, _ = capsys.readouterr().out.splitlines()
    assert applied == "3 modules: applied"
    assert re.fullmatch("module_[12]: redone, after a conflict in NEWS.md", redone)
    assert botched == "module_3: left alone, as its check failed"
    modules = (tmp_path / "app/shop").glob("module_*.py")
    assert [path.stem for path in modules if "in_dollars" in path.read_text()] == ["module_3"]
    noted = re.findall(r"module_\d", (tmp_path / "app/NEWS.md").read_text())
    assert sorted(noted) == ["module_1", "module_2"]
