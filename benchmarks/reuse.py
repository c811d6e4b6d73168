"""The referee's survey, run again with --reuse after one edit, and after every file is touched."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).with_name("referee")))

from match import score, write_workspace
from server import Referee

JITNEY = str(Path(sys.executable).with_name("jitney"))


def jitney(home: Path, *words: str, **env: str) -> tuple[subprocess.CompletedProcess[str], float]:
    """The command's outcome, and its seconds of CPU."""
    before = os.times()
    env |= {"PATH": os.environ["PATH"], "HOME": str(home)}
    done = subprocess.run([JITNEY, *words], cwd=home, env=env, capture_output=True, text=True)
    return done, round(sum(os.times()[2:4]) - sum(before[2:4]), 1)


def survey(home: Path, id: str, modules: int, total: int, *flags: str) -> dict[str, Any]:
    """Each run has a referee of its own, so none gains from another's prompt cache."""
    with Referee() as referee:
        threading.Thread(target=referee.serve_forever, daemon=True).start()
        done, cpu = jitney(
            home,
            *("run", f"JOB survey modules={modules}", "--id", id, "--dir", "workspace", *flags),
            *("--model", "anthropic:claude-sonnet-5-6", "--max-cost", "1000"),
            ANTHROPIC_BASE_URL=referee.url,
            ANTHROPIC_API_KEY="referee",
        )
        referee.shutdown()
    figures = score(referee, 0)
    ran = {call.move.step.partition(":")[0] for call in referee.calls if call.move.role == "trail"}
    return {
        "correct": done.stdout.strip() == f"ANSWER total={total}",
        "sub_agents_run": len(ran),
        **{name: figures[name] for name in ("dollars", "calls", "lead_saw_sub_agent_text")},
        "cpu_s": cpu,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=int, default=100)
    parser.add_argument("--files", type=int, default=8, help="in each module")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        total, _ = write_workspace(home / "workspace", args.modules, args.files, seed=1)
        runs = {"first": survey(home, "first", args.modules, total)}

        file = home / "workspace" / f"m{args.modules // 2}" / f"{args.files // 2}.txt"
        value = r"(MARK \w+ step=\d+ value=)(\d+)"
        file.write_text(re.sub(value, lambda m: f"{m[1]}{int(m[2]) + 1}", file.read_text()))
        checked, cpu = jitney(home, "check", "first")
        runs["edited"] = survey(home, "edited", args.modules, total + 1, "--reuse", "first")

        later = time.time() + 2 * 86_400
        for path in (home / "workspace").rglob("*"):
            os.utime(path, (later, later))
        runs["touched"] = survey(home, "touched", args.modules, total + 1, "--reuse", "edited")
    for name, figures in runs.items():
        share = round(figures["dollars"] / runs["first"]["dollars"], 4)
        print(json.dumps({"run": name, **figures, "share_of_first": share}))
    print(
        json.dumps({"check": checked.stdout.splitlines(), "exit": checked.returncode, "cpu_s": cpu})
    )
    ran = [figures["sub_agents_run"] for figures in runs.values()]
    is_reused = ran == [args.modules, 1, 0] and checked.returncode == 1
    return not (is_reused and all(figures["correct"] for figures in runs.values()))


if __name__ == "__main__":
    sys.exit(main())
