"""Review a contract: ask one question, wait up to a week for a signature, and escalate.

    python examples/contract.py path/to/folder --id acme
    jitney signal acme signed '{"by": "legal"}'

No process is needed while it waits. The same command goes on with it, once it has been signed or
the week is over; `jitney worker contract`, in this folder, does so by itself. Without
ANTHROPIC_API_KEY, the offline model quotes the contract.
"""

import argparse
import os
import sys
from datetime import timedelta

from jitney import Agent, Context, Limits, Runtime, workflow

reviewer = Agent(
    "reviewer",
    instructions="Review the contract in the workspace. List its risks, worst first.",
    model=None if os.environ.get("ANTHROPIC_API_KEY") else "offline",
    limits=Limits(depth=0, turns=30),
)


def escalate(run: str) -> None:
    print(f"To the head of legal: {run} has not been signed in a week.")


@workflow(on_change="keep")  # it lives for weeks, so a deploy may reword its brief
async def contract(ctx: Context) -> str:
    country = await ctx.approve("country", "Which country's law applies?")
    review = await ctx.run("review", reviewer, f"Review the liability under the law of {country}.")
    try:
        async with ctx.timeout("patience", timedelta(days=7)):
            signature = await ctx.receive("signed")
    except TimeoutError:
        await ctx.step("escalate", escalate, ctx.run_id)
        return f"{review.text}\nNot signed, and escalated."
    return f"{review.text}\nSigned by {signature['by']}."


def main() -> None:
    parser = argparse.ArgumentParser(description="Review a contract.")
    parser.add_argument("folder")
    parser.add_argument("--id", default="contract")
    given = parser.parse_args()
    if reviewer.model == "offline":
        print("ANTHROPIC_API_KEY is not set, so this uses the offline model.", file=sys.stderr)

    with Runtime() as runtime:
        run = runtime.run(contract, dir=given.folder, id=given.id, max_cost=2)
        for approval in run.approvals:
            run.approve(approval.id, edit=input(f"{approval.question} ")).wait()
        print(run.answer if run.status == "done" else run.reason)


if __name__ == "__main__":
    main()
