"""What drafts add to the store.

python benchmarks/drafts.py FOLDER [--drafts 150]
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

from jitney import Agent, Context, Limits, Runtime, ScriptedModel, workflow

PROGRAM = "text = open({0!r}).read()\nopen({0!r}, 'w').write(text + '# Migrated.\\n')"


@workflow
async def change_each(ctx: Context, paths: list[str], are_changed: bool) -> int:
    def play(request: Any) -> Any:
        if request.turn > 1:
            return "Done."
        path = paths[int(request.agent.rpartition("/")[2])]
        return ScriptedModel.call("python", code=PROGRAM.format(path) if are_changed else "pass")

    agent = Agent("fixer", model=ScriptedModel(play), draft=True, limits=Limits(depth=0))
    findings = await ctx.map("fix", agent, dict.fromkeys(map(str, range(len(paths))), "Go."))
    return sum(bool(finding.diff) for finding in findings.values())


def store_bytes(folder: Path, paths: list[str], *, are_changed: bool) -> int:
    with tempfile.TemporaryDirectory() as store:
        with Runtime(store) as runtime:
            changed = runtime.run(change_each, paths, are_changed, dir=folder).answer
            assert changed == len(paths) * are_changed
        return sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--drafts", type=int, default=150)
    given = parser.parse_args()
    folder = given.folder
    modules = sorted(str(p.relative_to(folder)) for p in folder.rglob("*.py") if p.stat().st_size)
    paths = random.Random(0).sample(modules, given.drafts)
    size = sum((folder / path).stat().st_size for path in paths)
    print(f"{len(paths)} drafts, each of one file; those files have {size / 1e6:.1f} MB")
    for name, are_changed in (("with the changes", True), ("with no change", False)):
        size = store_bytes(folder, paths, are_changed=are_changed)
        print(f"The store {name}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
