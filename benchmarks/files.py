"""Time the file tools. Each command prints a table.

python benchmarks/files.py folder FOLDER            on a folder, and on ten copies of it
python benchmarks/files.py release FOLDER CHECKOUT  grep, against that of another checkout
python benchmarks/files.py bucket                   grep in a bucket, and in one ten times as large
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

from jitney.agents.files.bucket import Bucket
from jitney.agents.files.grep import grep
from jitney.agents.files.listing import ls, workspace_map
from jitney.agents.files.object_cache import ObjectCache
from jitney.agents.files.reading import read
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace

PATTERNS = ("get_token", r"(?i)session.*expir", r"def \w+\(self", r"\b[A-Z]{12,}\b")
ROOT = Path(__file__).resolve().parent.parent
# For any checkout. It prints the best milliseconds of each pattern.
TIMING = """
import json, pathlib, sys, time
from jitney.agents.files import grep, tree, workspace

checkout, folder, *patterns = sys.argv[1:]
assert grep.__file__.startswith(checkout), f"{checkout} holds no jitney"
on_disk = getattr(workspace.Workspace, "on_disk", workspace.Workspace)
files, times = tree.Tree(on_disk(pathlib.Path(folder)), {}), {}
for pattern in patterns * 3:
    start = time.perf_counter()
    grep.grep(files, pattern)
    took = (time.perf_counter() - start) * 1000
    times[pattern] = min(took, times.get(pattern, took))
print(json.dumps(times))
"""

Figures = dict[str, float]


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def measure(folder: Path, repeats: int) -> Figures:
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


def in_folder(folder: Path, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as tenfold:
        for number in range(10):
            shutil.copytree(folder, f"{tenfold}/copy{number}", symlinks=True)
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak
            one, ten = pool.map(partial(measure, repeats=repeats), (folder, Path(tenfold)))
    print_table({"The folder": one, "Ten copies": ten})


def against_release(folder: Path, checkout: Path, repeats: int) -> None:
    """The two take turns, and the best time of each counts, as other work only ever adds to it."""
    checkouts = {"The release": checkout.resolve(), "This checkout": ROOT}
    best: dict[str, Figures] = {name: {} for name in checkouts}
    for label, path in (("with", os.environ["PATH"]), ("without", "")):
        for name, top in [*checkouts.items()] * repeats:
            command = [sys.executable, "-P", "-c", TIMING, str(top), str(folder), *PATTERNS]
            env = os.environ | {"PATH": path, "PYTHONPATH": str(top / "src")}
            for pattern, took in json.loads(subprocess.check_output(command, env=env)).items():
                row = f"grep `{pattern}` {label} rg, ms"
                best[name][row] = min(took, best[name].get(row, took))
    print_table(best)


def grep_bucket(url: str, cache: Path, matches: int) -> Figures:
    """List the bucket and search it, as a new run would. The CPU time is not the server's."""
    from obstore.store import S3Store

    downloads = []
    get = S3Store.get
    with patch.object(S3Store, "get", lambda store, key: downloads.append(key) or get(store, key)):
        start = time.perf_counter()
        cpu = time.process_time()
        (objects := ObjectCache(cache, url)).note_user("benchmark")
        found = grep(Tree(Workspace(Bucket(url, objects)), {}), "needle")
        took = time.perf_counter() - start
        cpu = time.process_time() - cpu
    if len(found.shown) != matches:
        raise SystemExit(f"grep did not find {matches} lines:\n{found.text}")
    return {"ms": took * 1000, "ms of CPU": cpu * 1000, "downloads": len(downloads)}


def in_bucket(objects: int, repeats: int) -> None:
    """On a real S3 server on loopback. Each object has 4 KB, and ten hold the pattern."""
    sys.path.append(str(ROOT / "tests"))
    from s3_server import S3Server

    def texts(count: int) -> dict[str, str]:
        filler = "Plain words and more, in a line of forty.\n" * 100
        return {f"d{n % 50}/{n}.txt": f"{n}\n{filler}{'needle' * (n < 10)}" for n in range(count)}

    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with S3Server() as server, patch.dict(os.environ, others | server.environment(), clear=True):
        urls = {f"{n:,} objects": server.fill(texts(n)) for n in (objects, 10 * objects)}
        samples: dict[str, dict[str, list[float]]] = {name: {} for name in urls}
        for name, url in [*urls.items()] * repeats:
            with tempfile.TemporaryDirectory() as cache:
                for which in ("first", "second"):
                    for unit, value in grep_bucket(url, Path(cache), 10).items():
                        samples[name].setdefault(f"{which} grep, {unit}", []).append(value)
    print_table(
        {
            name: {
                row: max(values) if row.endswith("downloads") else statistics.median(values)
                for row, values in rows.items()
            }
            for name, rows in samples.items()
        }
    )


def print_table(columns: dict[str, Figures]) -> None:
    first, second = columns.values()
    print(f"| Measure | {' | '.join(columns)} | Ratio |\n|---|---|---|---|")
    for name, value in first.items():
        digits = 2 if 0 < value < 10 else 0
        ratio = f"{second[name] / value:.2f}" if value else ""
        print(f"| {name} | {value:,.{digits}f} | {second[name]:,.{digits}f} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    folder, release, bucket = map(commands.add_parser, ("folder", "release", "bucket"))
    for command, function in ((folder, in_folder), (release, against_release), (bucket, in_bucket)):
        command.set_defaults(function=function)
        command.add_argument("--repeats", type=int, default=5)
    for command in (folder, release):
        command.add_argument("folder", type=Path)
    release.add_argument("checkout", type=Path)
    bucket.add_argument("--objects", type=int, default=2000)
    arguments = vars(parser.parse_args())
    if "folder" in arguments and not (arguments["folder"].is_dir() and shutil.which("rg")):
        parser.error("name a folder, and have rg on the PATH")
    if arguments.get("objects", 10) < 10:
        parser.error("give at least 10 objects")
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
