"""The CPU that `jitney --help` and `jitney show` take, beside those of another install.

python benchmarks/startup.py OTHER_JITNEY
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def seconds(*command: object) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return spent() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    programs = [Path(sys.executable).with_name("jitney"), parser.parse_args().other]
    with tempfile.TemporaryDirectory() as folder:
        stores = [["--store", Path(folder, name)] for name in ("ours", "other")]
        for program, store in zip(programs, stores, strict=True):
            task = ["run", "Say hello.", "--id", "a", "--model", "offline"]
            seconds(program, *task, "--dir", Path(__file__).parent, *store)
        for name, words in {
            "--help": [["--help"]] * 2,
            "show": [["show", "a", *s] for s in stores],
        }.items():
            pairs = [[*map(lambda p, w: seconds(p, *w), programs, words)] for _ in range(25)]
            ours, other = map(statistics.median, zip(*pairs, strict=True))
            print(f"jitney {name}: {ours:.2f} s against {other:.2f} s, or {ours / other:.2f} times")


if __name__ == "__main__":
    main()
