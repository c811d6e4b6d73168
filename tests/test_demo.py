import re
import shlex
import shutil
import subprocess
from pathlib import Path

from needs import program

ROOT = Path(__file__).parent.parent


def test_make_demo_shows_the_tree_an_answer_and_the_files_in_one_screen(cli, tmp_path):
    shutil.copytree(ROOT / "graphs", tmp_path / "graphs")
    dry_run = [program("make"), "-sn", "-o", ".venv/.installed", "VENV=.venv", "demo"]
    recipe = subprocess.check_output(dry_run, cwd=ROOT, text=True).replace("\\\n", "")

    notice, *commands = recipe.splitlines()
    run, report = (cli(*shlex.split(command)[1:]) for command in commands)

    assert notice.startswith("echo") and "offline" in notice
    assert (run.returncode, report.returncode) == (0, 0)
    said = re.sub(r".* event=.*\n", "", run.stderr + report.stderr)  # a terminal gets no log
    assert len((run.stdout + said).splitlines()) <= 28
    assert len(re.findall(r"(?m)^ +[├└]── ✓ ", said)) == 2
    assert len(re.findall(r"(?m)^## .*\?\n\n\S+\.py:\d+", run.stdout)) == 2
    assert re.search(r"(?m)^(\d+) of \1 citations verified", said)
    findings, page = re.findall(r"(?m)^(?:Findings|Report): (.*)", said)
    sizes = [finding.stat().st_size for finding in (tmp_path / findings).iterdir()]
    assert len(sizes) == 2 and min(sizes) > len(run.stdout)
    assert "How are tasks delegated?" in (tmp_path / page).read_text()
