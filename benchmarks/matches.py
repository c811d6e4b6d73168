"""The five promises on the referee: each match with the bounds that it must keep.

python benchmarks/matches.py [--command PATH] [--store URL] [WORD...]
"""

import argparse
import json
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "referee"))

import match  # noqa: E402

Figures = dict[str, Any]
SMALL = '--extra "--context-budget 30000"'
MATCHES: dict[str, Callable[[Figures], bool]] = {
    "survey --modules 100": lambda f: (
        not f["lead_saw_sub_agent_text"]
        and f["lead_peak_context"] < 10_000
        and f["first_request_tokens"] < 2_000
        and f["store_mb"] <= 2 * f["workspace_mb"]
    ),
    "trail --files 60 --kill-every 7": lambda f: f["repeated_calls"] <= f["kills"],
    "survey --modules 40 --kill-every 60 --latency 0.2": lambda f: (
        f["repeated_calls"] <= f["kills"] * f["most_in_flight"]
    ),
    "survey --modules 40 --faults 0.2": lambda f: f["failed_starts"] == f["repeated_calls"] == 0,
    "trail --files 300 --recall --forgetful": lambda f: f["peak_context"] <= 60_000,
    f"trail --files 300 {SMALL}": lambda f: f["dollars"] <= 3.75 and f["fewest_hot_results"] >= 3,
    "trail --files 300": lambda f: f["dollars"] <= 3.55 and f["fewest_hot_results"] >= 3,
    f"trail --files 600 --recall --forgetful --kill-every 97 {SMALL}": lambda f: f["kills"] > 0,
    "trail --files 60 --window 32000": lambda f: f["peak_context"] <= 32_000,
    f"survey --modules 1000 --files 3 --forgetful {SMALL}": lambda f: (
        not f["lead_saw_sub_agent_text"]
    ),
    "survey --modules 100 --latency 1": lambda f: f["wall_s"] <= 1.15 * 61,
}


def play(job: str, command: str, *more: str) -> Figures:
    """The referee's figures for a job, with the size of each of its turns under `contexts`."""
    args = match.arguments().parse_args([*shlex.split(job), "--command", command, *more])
    with mock.patch.object(match, "score", wraps=match.score) as score:
        figures: Figures = match.play(args)
    calls = score.call_args.args[0].calls
    return figures | {"contexts": [call.context for call in calls if call.move.step]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="play only the matches that hold all of these")
    parser.add_argument("--command", default=str(Path(sys.executable).with_name("jitney")))
    parser.add_argument("--store", help="a PostgreSQL URL, in place of a scratch folder")
    args = parser.parse_args()
    if not any(all(word in job for word in args.words) for job in MATCHES):
        parser.error(f"No match holds all of {args.words}.")
    all_held = True
    for job, bounds_hold in MATCHES.items():
        if all(word in job for word in args.words):
            figures = play(job, args.command, *(["--store", args.store] if args.store else []))
            del figures["contexts"]
            held = figures["correct"] and bounds_hold(figures)
            held &= figures["peak_context"] <= (30_000 if SMALL in job else 60_000)
            held &= figures["rejected"] <= ("--window" in job)
            held &= (figures["kills"] > 0) == ("--kill-every" in job)
            held &= (figures["faults"] > 0) == ("--faults" in job)
            print(f"{'held  ' if held else 'BROKEN'} {job}\n{json.dumps(figures)}", flush=True)
            all_held &= held
    sys.exit(not all_held)


if __name__ == "__main__":
    main()
