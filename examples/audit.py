"""Audit a repository: review each module side by side, ask a person, then write a report.

    python examples/audit.py path/to/repo --id monday
    python examples/audit.py path/to/repo --id friday --reuse monday

Stop it at any point: the same command goes on from there. With --reuse, only the reviews whose
code has changed are made again. Without ANTHROPIC_API_KEY, the offline model quotes the code.
"""

import argparse
import os
import sys
from pathlib import Path

from jitney import Agent, Context, Limits, Runtime, workflow

MODEL = None if os.environ.get("ANTHROPIC_API_KEY") else "offline"

reviewer = Agent(
    "reviewer",
    instructions="Review one module. List its real faults, worst first, each with a fix.",
    model=MODEL,
    limits=Limits(depth=0, turns=30),
)
editor = Agent(
    "editor",
    instructions="Write one page from the reviews. Put what is urgent first.",
    model=MODEL,
    limits=Limits(depth=0),
)


def list_modules(root: str) -> list[str]:
    paths = (path.relative_to(root) for path in Path(root).rglob("*.py"))
    return sorted(str(path) for path in paths if not any(p.startswith(".") for p in path.parts))


@workflow
async def audit(ctx: Context, root: str) -> str:
    modules = await ctx.step("list", list_modules, root)
    briefs = {module: f"Review the error handling in {module}" for module in modules}
    reviews = await ctx.map("review", reviewer, briefs, retries=1)
    await ctx.approve("report", f"Write the report from {len(reviews)} reviews?")
    report = await ctx.run("write", editor, "Report on the error handling.", inputs=reviews)
    return report.text


def main() -> None:
    parser = argparse.ArgumentParser(description="Audit a repository.")
    parser.add_argument("root", type=os.path.abspath)
    parser.add_argument("--id", default="audit")
    parser.add_argument("--reuse", metavar="ID")
    given = parser.parse_args()
    if reviewer.model == "offline":
        print("ANTHROPIC_API_KEY is not set, so this uses the offline model.", file=sys.stderr)

    with Runtime() as runtime:
        run = runtime.run(
            audit, given.root, dir=given.root, id=given.id, reuse=given.reuse, max_cost=5
        )
        for approval in run.approvals:
            if input(f"{approval.question} [y/N] ").lower().startswith("y"):
                run.approve(approval.id).wait()
        print(run.answer if run.status == "done" else run.reason)
        print(f"{run.id}: {run.status}, ${run.cost:.2f}")


if __name__ == "__main__":
    main()
