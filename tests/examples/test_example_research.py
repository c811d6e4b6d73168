import re
import runpy


def test_the_job_is_steered_partly_redone_and_forked(examples, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(examples / "research.py"), run_name="__main__")
    first, steered, redone, forked = capsys.readouterr().out.strip().split("\n\n")
    assert "(stopped" in first and "study/north: running" in first
    assert "study/west: partial" in steered and "In 2019 the north" in steered
    assert "In 2024 the south" in steered and "In 2024 the south" not in redone
    assert "In 2023 the south" in redone and "study/east: done, 7 turns" in redone
    assert forked.endswith("4 figures, in brief.")
    costs = [float(re.search(r"\$([\d.]+)", part)[1]) for part in (steered, forked)]
    assert costs[1] < costs[0] / 5
