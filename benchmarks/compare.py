"""jitney beside deepagents on the referee, in one run. `make bench` calls it.

Each contestant is installed, with no extras, in an environment of its own under benchmarks/.work.
It prints the table of docs/benchmarks.md, and draws that page's chart.
"""

import argparse
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

from matches import HERE, play

WORK = HERE / ".work"
TUNINGS = (20_000, 30_000, 40_000, 60_000, 80_000)
"""The sizes at which deepagents is tried summarising; the cheapest on the trail is its tuning."""
TRAIL, SURVEY = "trail --files 300", "survey --modules 100"
ROWS = (
    (TRAIL, "cost", "${dollars:.2f}"),
    (TRAIL, "cost, cache reads at 0.1×", "${dollars_if_reads_cost_a_tenth:.2f}"),
    (TRAIL, "peak / mean context", "{peak_context:,} / {mean_context:,}"),
    (TRAIL, "cache hits", "{cache_hit:.0%}"),
    (TRAIL, "CPU, memory", "{cpu_s:.1f} s, {memory_mb} MB"),
    (TRAIL, "store", "{store_mb:.1f} MB"),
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
    left, top, width, height = 56, 36, 680, 260
    turns = max(map(len, series.values()))
    ceiling = -(-max(map(max, series.values())) // 50_000) * 50_000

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
        parts.append(f'<text x="{left + 150 * index}" y="20" fill="{colour}">■ {name}</text>')
    root = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 324" font-family="sans-serif"'
    return "\n".join([f'<svg {root} font-size="12" fill="#374151">', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs" / "context.svg")
    args = parser.parse_args()
    ours = str(install("jitney", str(HERE.parent)) / "jitney")
    python = install("deepagents", "deepagents", "langgraph-checkpoint-sqlite") / "python"
    peer = f"{python} {HERE / 'referee' / 'peer.py'}"

    tried = {at: play(TRAIL, f"{peer} --summarise-at {at}") for at in TUNINGS}
    best = min(TUNINGS, key=lambda at: (not tried[at]["correct"], tried[at]["dollars"]))
    tuned = f"deepagents, summarising at {best // 1000}K"
    commands = {"jitney": ours, "deepagents": peer, tuned: f"{peer} --summarise-at {best}"}
    results: dict[tuple[str, str], dict[str, Any]] = {(TRAIL, tuned): tried[best]}

    print("| Job | Figure | " + " | ".join(commands) + " |\n" + "|---" * 5 + "|")
    for index, (job, figure, template) in enumerate(ROWS):
        cells = [f"`{job}`" if job != ROWS[index - 1][0] else "", figure]
        for name, command in commands.items():
            result = results[job, name] = results.get((job, name)) or play(job, command)
            cells.append(template.format(**result) if result["correct"] else "wrong answer")
        print("| " + " | ".join(cells) + " |", flush=True)
    args.chart.write_text(chart({name: results[TRAIL, name]["contexts"] for name in commands}))

    mine, theirs = results[SURVEY, "jitney"], results[SURVEY, "deepagents"]
    ratios = {key: round(mine[key] / theirs[key], 2) for key in ("cpu_s", "memory_mb")}
    print(f"\njitney over deepagents on the survey: {ratios}")
    sys.exit(not all(results[job, "jitney"]["correct"] for job, _, _ in ROWS))


if __name__ == "__main__":
    main()
