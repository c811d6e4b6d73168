"""Migrate a package, with one agent for each module. Each has a draft, and must pass the tests.

    python examples/migrate.py shop --modules 150

It makes the package first, and needs no key: a scripted model plays the agents. One of them makes
a bad edit, which fails only its own check. Two change the same line, so one is redone on top of
the other's change. Stop it at any point: the same command goes on from there.
"""

import argparse
from pathlib import Path
from typing import Any

from jitney import Agent, Conflict, Context, Limits, Runtime, ScriptedModel, workflow

MODULE = """\
from shop import prices


def total(items):
    return prices.in_dollars(items)
"""
PRICES = """\
def in_cents(items):
    return sum(items)


def in_dollars(items):
    return sum(items) / 100
"""
TESTS = """\
import importlib, pkgutil, shop

for module in pkgutil.iter_modules(shop.__path__):
    if module.name != "prices":
        assert importlib.import_module(f"shop.{module.name}").total([150, 50]) == 2, module.name
"""
PUBLIC = ("module_1", "module_2")
"""Their migration is also noted in NEWS.md."""
BOTCHED = "module_3"


def make_package(root: Path, modules: list[str]) -> None:
    files = {f"shop/{name}.py": MODULE for name in modules}
    files |= {"shop/__init__.py": "", "shop/prices.py": PRICES, "tests.py": TESTS}
    files |= {"NEWS.md": "# News\n", ".gitignore": "__pycache__/\n"}
    (root / "shop").mkdir(parents=True)
    for path, text in files.items():
        (root / path).write_text(text)


def play(request: Any) -> Any:
    """What a real model would work out from its brief."""
    name = request.agent.rpartition("/")[2].removeprefix("redo-")
    if request.turn > 1:
        return f"Migrated {name}."
    new = "in_cents(items)" if name == BOTCHED else "in_cents(items) / 100"
    moves = [ScriptedModel.call("edit", path=f"shop/{name}.py", old="in_dollars(items)", new=new)]
    if name in PUBLIC:
        news = f"# News\n- {name} counts in cents.\n"
        moves.append(ScriptedModel.call("edit", path="NEWS.md", old="# News\n", new=news))
    return moves


fixer = Agent(
    "fixer",
    model=ScriptedModel(play),
    draft=True,
    check="python3 tests.py",
    limits=Limits(depth=0),
)


@workflow
async def migrate(ctx: Context, modules: list[str]) -> dict[str, str]:
    briefs = {name: f"Replace prices.in_dollars in shop/{name}.py." for name in modules}
    outcomes = {}
    async for name, fix in ctx.each("fix", fixer, briefs, on_failure="keep"):
        if fix.status != "done":
            outcomes[name] = f"left alone, as {fix.cause.partition(':')[0]}"
            continue
        try:
            await ctx.apply(f"apply-{name}", fix)
            outcomes[name] = "applied"
        except Conflict as conflict:
            again = await ctx.run(f"redo-{name}", fixer, briefs[name])
            await ctx.apply(f"apply-again-{name}", again)
            outcomes[name] = f"redone, after a conflict in {', '.join(conflict.paths)}"
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description="Make a package, and migrate it.")
    parser.add_argument("root", type=Path)
    parser.add_argument("--modules", type=int, default=150)
    parser.add_argument("--id", default="migrate")
    given = parser.parse_args()
    modules = [f"module_{number}" for number in range(1, given.modules + 1)]
    if not given.root.exists():
        make_package(given.root, modules)

    with Runtime() as runtime:
        run = runtime.run(migrate, modules, dir=given.root, allow=["write"], id=given.id)
        while run.approvals and input(f"No sandbox. {run.approvals[0].question} [y/N] ") == "y":
            run.approve(run.approvals[0].id).wait()
        if run.status != "done":
            raise SystemExit(f"{run.id}: {run.status}. {run.reason}")
        others = {name: how for name, how in run.answer.items() if how != "applied"}
        print(f"{len(modules) - len(others)} modules: applied")
        for name, outcome in sorted(others.items()):
            print(f"{name}: {outcome}")
        print(f"To see it all: jitney diff {run.id}. To undo it: jitney rollback {run.id}")


if __name__ == "__main__":
    main()
