"""Time the file tools on a folder, and on a tree of ten copies of it.

python benchmarks/files.py FOLDER
"""

import argparse
import os
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from jitney.agents.files.grep import grep
from jitney.agents.files.listing import ls, workspace_map
from jitney.agents.files.reading import read
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace

PATTERNS = ("get_token", r"(?i)session.*expir", r"def \w+\(self", r"\b[A-Z]{12,}\b")


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def measure(folder: Path, repeats: int) -> dict[str, float]:
    workspace = Workspace.on_disk(folder)
    tree = Tree(workspace, {})
    timed = partial(milliseconds, repeats=repeats)
    sources = (file for file in workspace.walk() if file.path.endswith((".py", ".js", ".md")))
    sample = min(sources, key=lambda file: abs(file.size - 8000)).path
    figures = {
        "files": float(sum(1 for _ in workspace.walk())),
        "walk, ms": timed(lambda: list(workspace.walk())),
        "ls, ms": timed(lambda: ls(tree)),
        "ls, bytes": len(ls(tree).text),
        "opening map, ms": timed(lambda: workspace_map(workspace)),
        "opening map, bytes": len(workspace_map(workspace)),
        "read of 8 KB, ms": milliseconds(lambda: read(tree, sample), 100),
    }
    results = []
    for label, path in (("with", os.environ["PATH"]), ("without", "")):
        os.environ["PATH"] = path
        results.append([grep(tree, pattern) for pattern in PATTERNS])
        for pattern in PATTERNS:
            figures[f"grep `{pattern}` {label} rg, ms"] = timed(partial(grep, tree, pattern))
    if results[0] != results[1]:
        raise SystemExit("grep gave other results with ripgrep than without")
    figures["peak memory, MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.folder.is_dir() or not shutil.which("rg"):
        parser.error("name a folder, and have rg on the PATH")
    with tempfile.TemporaryDirectory() as tenfold:
        for number in range(10):
            shutil.copytree(arguments.folder, f"{tenfold}/copy{number}", symlinks=True)
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak
            folders = (arguments.folder, Path(tenfold))
            one, ten = pool.map(partial(measure, repeats=arguments.repeats), folders)
    print("| Measure | The folder | Ten copies | Ratio |\n|---|---|---|---|")
    for name, value in one.items():
        digits = 2 if value < 10 else 0
        print(
            f"| {name} | {value:,.{digits}f} | {ten[name]:,.{digits}f} | {ten[name] / value:.1f} |"
        )


if __name__ == "__main__":
    main()
