"""The tutorial is followed as it is written: its files are saved, and its commands are given."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from jitney import Runtime

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r"(?ms)(?:Save this as `(\S+)`:\n\n)?^```\w*\n(.*?)^```")
COMMAND = re.compile(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)")


def in_a_shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    if done.returncode == -signal.SIGKILL:
        done.returncode = 0
        done.stderr = f"{done.stderr}Killed\n"  # as the reader's shell says
    return done


def is_as_shown(printed, shown):
    """`...` stands for any text, and the width of a space does not count."""
    words = [".*" if word == "..." else re.escape(word) for word in shown.split()]
    return re.fullmatch(r"\s*".join(words), printed.strip(), re.DOTALL)


def test_the_tutorial_goes_as_it_says(tmp_path, cli):
    for file, text in BLOCK.findall(TUTORIAL.read_text()):
        if file:
            (tmp_path / file).write_text(text)
            continue
        assert text.startswith("$ "), f"This block is neither a file nor commands:\n{text}"
        for command, shown in COMMAND.findall(text):
            # A process is slow to start, so only the commands that load the reader's code get one.
            is_plain = re.match(r"jitney (?!worker)", command)
            done = cli(*shlex.split(command)[1:]) if is_plain else in_a_shell(command, tmp_path)
            printed = done.stdout + done.stderr
            assert done.returncode == 0, f"$ {command}\n{printed}"
            assert is_as_shown(printed, shown), f"$ {command}\n{printed}"

    with Runtime(tmp_path / ".jitney") as runtime:
        killed = runtime.get("faq-1")
        unharmed = runtime.get("faq-2")
        replies = [sum(e.kind == "reply" for e in run.events()) for run in (killed, unharmed)]
        assert killed.answer == "Published 2 answers."
        assert replies[0] == replies[1] > 0
