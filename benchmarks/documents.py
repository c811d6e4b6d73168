"""Measure how PDFs are converted, on any folder of them. It prints a table.

python benchmarks/documents.py FOLDER           the length of their text, and the CPU that it takes
python benchmarks/documents.py FOLDER CHECKOUT  the same, against another checkout with a .venv

Both also join the PDFs into one, and time it against one with ten times the pages.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pypdfium2

MAX_PAGES = 50
"""Of the joined PDF. Ten times as many must be converted within the tools' limit of time."""
# For any checkout. The converter is a child process, whose CPU is known once it has ended. So this
# prints the total when the checkout's own handlers have run.
TIMING = """
import atexit, json, pathlib, resource, sys

def report():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([characters, refused, usage.ru_utime + usage.ru_stime]))

atexit.register(report)
from jitney.agents.files.text import as_text
from jitney.errors import ToolError

characters = refused = 0
for path in sys.argv[1:]:
    try:
        characters += len(as_text(path, pathlib.Path(path).read_bytes()))
    except ToolError:
        refused += 1
"""


def measure(python: str, files: list[Path]) -> tuple[int, int, float]:
    """The characters of their text, how many were refused, and the seconds of CPU."""
    command = [python, "-P", "-c", TIMING, *map(str, files)]
    characters, refused, seconds = json.loads(subprocess.check_output(command))
    return characters, refused, seconds


def joined(files: list[Path], times: int, target: Path) -> int:
    """Write a PDF of the files' first pages, `times` over. Gives its number of pages."""
    once = pypdfium2.PdfDocument.new()
    for file in files:
        with suppress(pypdfium2.PdfiumError):
            part = pypdfium2.PdfDocument(file)
            if count := min(len(part), MAX_PAGES - len(once)):
                once.import_pages(part, list(range(count)))
    whole = pypdfium2.PdfDocument.new()
    for _ in range(times):
        whole.import_pages(once)
    whole.save(target)
    return len(whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("checkout", type=Path, nargs="?")
    arguments = parser.parse_args()
    if not (files := sorted(arguments.folder.rglob("*.[pP][dD][fF]"))):
        parser.error(f"{arguments.folder} holds no PDF.")
    print("| What | Characters | Refused | CPU |\n|---|---|---|---|")

    def row(name: str, python: str, paths: list[Path]) -> tuple[int, float]:
        characters, refused, seconds = measure(python, paths)
        print(f"| {name} | {characters:,} | {refused} | {seconds:.1f} s |", flush=True)
        return characters, seconds

    def ratios(new: tuple[int, float], old: tuple[int, float]) -> None:
        print(f"| Ratio | {new[0] / max(old[0], 1):.2f} | | {new[1] / old[1]:.2f} |", flush=True)

    ours = row(f"{len(files)} PDFs", sys.executable, files)
    if arguments.checkout:
        python = str(arguments.checkout / ".venv/bin/python")
        ratios(ours, row("The same, by the other checkout", python, files))
    with tempfile.TemporaryDirectory() as folder:
        sizes = []
        for times in (1, 10):
            pages = joined(files, times, target := Path(folder, f"{times}.pdf"))
            sizes.append(row(f"One PDF of {pages} pages", sys.executable, [target]))
        ratios(sizes[1], sizes[0])


if __name__ == "__main__":
    main()
