"""Removing the files that a run's commands have left on this machine."""

REMOVE = """
import os
from pathlib import Path

from jitney.memory_store import run_folders

if os.getuid() == 0:  # whom no permission stops
    os.chown(".", 65534, 65534)
    os.setuid(65534)
Path("run/scratch/module").mkdir(parents=True)
Path("run/scratch/module/file").touch()
Path("outside").mkdir(0o500)
Path("run/scratch/module/link").symlink_to("../../../outside")
Path("run/scratch/module").chmod(0o500)
Path("run/scratch").chmod(0)
run_folders.remove(Path("run"))
"""


def test_read_only_folders_are_removed_and_no_link_is_followed(spawn, tmp_path):
    (tmp_path / "remove.py").write_text(REMOVE)

    assert spawn("remove.py").communicate() == ("", "")

    assert not (tmp_path / "run").exists()
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o500
