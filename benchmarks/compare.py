"""jitney beside deepagents and pydantic-ai on the referee, in one run. `make bench` calls it.

Each contestant is installed, with no extras, in an environment of its own under benchmarks/.work.
It prints the table of docs/benchmarks.md, and draws that page's chart.
"""

import argparse
import subprocess
import sys
import venv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matches
from matches import HERE, Figures

WORK = HERE / ".work"
TRAIL = "trail --files 300"
SURVEY = "survey --modules 100"
RECALL = f"{TRAIL} --recall"
COST = "dollars"
DEAR_COST = "dollars_if_reads_cost_a_tenth"


@dataclass(frozen=True)
class Peer:
    name: str
    packages: tuple[str, ...]
    script: str
    tunings: dict[str, str]
    """Flags, by their label. Its best is the cheapest of them on the trail."""
    keep_history: str = ""
    """The flag without which its compaction drops old results for good."""


PEERS = (
    Peer(
        "deepagents",
        ("deepagents", "langgraph-checkpoint-sqlite"),
        "peer.py",
        {f"summarising at {k}K": f"--summarise-at {k}000" for k in (30, 40, 60, 80)},
    ),
    Peer(
        "pydantic-ai",
        ("pydantic-ai-harness", "pydantic-ai-slim[anthropic]"),
        "peer_pydantic.py",
        {
            f"{strategy} at {k}K": f"--strategy {strategy} --compact-at {k}000"
            for strategy, sizes in {
                "slide": (25, 30, 35, 40, 50),
                "clear": (40, 60),
                "summarise": (40, 60),
                "summarise-cut": (30, 40, 60),
            }.items()
            for k in sizes
        },
        keep_history="--work-log",
    ),
)
ROWS = (
    (TRAIL, "cost", "${dollars:.2f}"),
    (TRAIL, "cost, cache reads at 0.1×", "${dollars_if_reads_cost_a_tenth:.2f}"),
    (TRAIL, "peak / mean context", "{peak_context:,} / {mean_context:,}"),
    (TRAIL, "cache hits", "{cache_hit:.0%}"),
    (TRAIL, "CPU, memory", "{cpu_s:.1f} s, {memory_mb} MB"),
    (TRAIL, "store", "{store_mb:.1f} MB"),
    (RECALL, "an early result is found again", "yes, for ${dollars:.2f}"),
    (SURVEY, "cost", "${dollars:.2f}"),
    (SURVEY, "cost, cache reads at 0.1×", "${dollars_if_reads_cost_a_tenth:.2f}"),
    (SURVEY, "lead's peak context", "{lead_peak_context:,}"),
    (SURVEY, "peak / mean context", "{peak_context:,} / {mean_context:,}"),
    (SURVEY, "cache hits", "{cache_hit:.0%}"),
    (SURVEY, "CPU, memory", "{cpu_s:.1f} s, {memory_mb} MB"),
    (SURVEY, "store", "{store_mb:.1f} MB"),
    ("trail --files 60 --kill-every 7", "calls repeated", "{repeated_calls} in {kills} kills"),
    (
        "survey --modules 40 --kill-every 60 --latency 0.2",
        "calls repeated",
        "{repeated_calls} in {kills} kills",
    ),
)
COLOURS = ("#2563eb", "#dc2626", "#d97706")


def install(name: str, *packages: str) -> Path:
    programs = WORK / name / "bin"
    if not programs.exists():
        venv.create(programs.parent, with_pip=True)
    subprocess.run([programs / "pip", "install", "-q", *packages], check=True)
    return programs


def chart(series: dict[str, list[int]]) -> str:
    """Context size by turn, as SVG."""
    left = 56
    top = 36
    width = 680
    height = 260
    turns = max(map(len, series.values()))
    ceiling = -(-max(map(max, series.values())) // 25_000) * 25_000

    def x(turn: int) -> float:
        return round(left + width * turn / turns, 1)

    def y(tokens: int) -> float:
        return round(top + height * (1 - tokens / ceiling), 1)

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tokens in range(0, ceiling + 1, ceiling // 5):
        parts.append(f'<path d="M{left} {y(tokens)}h{width}" stroke="#e5e7eb"/>')
        label = f"{tokens // 1000}K"
        parts.append(f'<text x="{left - 8}" y="{y(tokens) + 4}" text-anchor="end">{label}</text>')
    for turn in range(0, turns, 50):
        label = f"{turn}" if turn else "turn"
        parts.append(f'<text x="{x(turn)}" y="{top + height + 18}">{label}</text>')
    for index, ((name, sizes), colour) in enumerate(zip(series.items(), COLOURS, strict=True)):
        points = " ".join(f"{x(turn)},{y(size)}" for turn, size in enumerate(sizes))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}"/>')
        parts.append(f'<text x="{left + 230 * index}" y="20" fill="{colour}">■ {name}</text>')
    root = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 324" font-family="sans-serif"'
    return "\n".join([f'<svg {root} font-size="12" fill="#374151">', *parts, "</svg>\n"])


@cache
def play(job: str, command: str) -> Figures:
    figures = matches.play(job, command)
    print(f"{job}: {command}: ${figures[COST]}, ${figures[DEAR_COST]}", file=sys.stderr)
    return figures


def cheapest(commands: dict[str, str], cost: str) -> str:
    """The label of the command that gets the trail right for the least."""
    results = {label: play(TRAIL, command) for label, command in commands.items()}
    return min(results, key=lambda label: (not results[label]["correct"], results[label][cost]))


def cell(job: str, command: str, template: str, keep_history: str) -> str:
    result = play(job, command)
    if not result["correct"] and job == RECALL and keep_history:
        kept = cell(job, f"{command} {keep_history}", template, "")
        return f"no; with `{keep_history}`, {kept}"
    if not result["correct"]:
        return "no" if job == RECALL else "did not finish" if result["kills"] else "wrong answer"
    return template.format(**result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs" / "context.svg")
    args = parser.parse_args()
    ours = str(install("jitney", str(HERE.parent)) / "jitney")
    columns = {"jitney": (ours, "")}
    charted = {"jitney": ours}
    remarks = []
    for peer in PEERS:
        shipped = f"{install(peer.name, *peer.packages)}/python {HERE / 'referee' / peer.script}"
        tuned = {f"{peer.name}, {how}": f"{shipped} {flags}" for how, flags in peer.tunings.items()}
        best = cheapest(tuned, COST)
        best_if_dear = cheapest(tuned, DEAR_COST)
        columns[peer.name] = shipped, peer.keep_history
        columns[best] = (tuned[best], peer.keep_history)
        charted[best] = tuned[best]
        dear = play(TRAIL, tuned[best_if_dear])[DEAR_COST]
        remarks.append(f"Cheapest on the trail with cache reads at 0.1×: {best_if_dear}, ${dear}")

    print("| Job | Figure | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 2) + "|")
    for index, (job, figure, template) in enumerate(ROWS):
        cells = [cell(job, command, template, keep) for command, keep in columns.values()]
        title = f"`{job}`" if job != ROWS[index - 1][0] else ""
        print("| " + " | ".join([title, figure, *cells]) + " |", flush=True)
    series = {name: play(TRAIL, command)["contexts"] for name, command in charted.items()}
    args.chart.write_text(chart(series))

    for name, (command, _) in list(columns.items())[1:]:
        ratio = play(SURVEY, ours)["cpu_s"] / play(SURVEY, command)["cpu_s"]
        remarks.append(f"jitney's CPU on the survey, over that of {name}: {ratio:.2f}")
    print("", *remarks, sep="\n")
    sys.exit(not all(play(job, ours)["correct"] for job, _, _ in ROWS))


if __name__ == "__main__":
    main()
