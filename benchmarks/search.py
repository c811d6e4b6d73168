"""The time and memory that search takes on a folder, and on ten copies of it.

python benchmarks/search.py FOLDER
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.search.searcher import Searcher

COPIES = 10
QUERIES = [
    "session expiry",
    "get_queryset",
    "How is the CSRF token checked?",
    "order of migrations and their dependencies",
    "Where does a model field validate its value before it is saved to the database?",
]


def measure(folder: Path) -> dict[str, float]:
    tree = Tree(Workspace.on_disk(folder), {})
    with tempfile.TemporaryDirectory() as cache:
        searcher = Searcher(Path(cache))
        seconds = []
        for query in ["first", *QUERIES * 3]:
            started = time.perf_counter()
            searcher.search(tree, query)
            seconds.append(time.perf_counter() - started)
        disk = sum(file.stat().st_size for file in Path(cache).rglob("*.db"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "First search, s": seconds[0],
        "Later searches, median, ms": median(seconds[1:]) * 1e3,
        "Later searches, slowest, ms": max(seconds[1:]) * 1e3,
        "Peak memory, MB": peak / (1e6 if sys.platform == "darwin" else 1e3),
        "Index, MB": disk / 1e6,
    }


def in_new_process(folder: Path) -> dict[str, float]:
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(measure, folder).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    one = in_new_process(folder)
    with tempfile.TemporaryDirectory() as large:
        for copy in range(COPIES):
            shutil.copytree(folder, Path(large, f"copy{copy}"), symlinks=True)
        many = in_new_process(Path(large))
    print(f"| | The folder | {COPIES} copies | Ratio |\n|---|---|---|---|")
    for name, value in one.items():
        print(f"| {name} | {value:.1f} | {many[name]:.1f} | {many[name] / value:.1f} |")


if __name__ == "__main__":
    main()
