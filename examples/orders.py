"""Answer a question over a CSV file that no context could hold.

    python examples/orders.py --rows 500000

It makes up the orders. The agent adds them up with a program, and sees only what that prints.
Without ANTHROPIC_API_KEY, a scripted model plays the agent's part.
"""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

from jitney import Agent, Runtime, ScriptedModel

QUESTION = "Which city has the highest total of paid orders, and what is it?"
PROGRAM = """
import csv
from collections import Counter

totals = Counter()
for row in csv.DictReader(open("orders.csv")):
    if row["status"] == "paid":
        totals[row["city"]] += int(row["cents"])
city, cents = totals.most_common(1)[0]
print(f"{city}, with ${cents / 100:,.2f}")
"""


def write_orders(file: Path, rows: int) -> None:
    dice = random.Random(0)
    with file.open("w") as orders:
        print("id,city,status,cents", file=orders)
        for id in range(rows):
            city = dice.choice(["Accra", "Lima", "Oslo", "Pune"])
            status = dice.choice(["paid", "paid", "refunded"])
            print(id, city, status, dice.randrange(100, 50_000), sep=",", file=orders)


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question over a large CSV file.")
    parser.add_argument("--rows", type=int, default=500_000)
    rows = parser.parse_args().rows

    script = [ScriptedModel.call("python", code=PROGRAM), lambda request: request.results[0]]
    model = None if os.environ.get("ANTHROPIC_API_KEY") else ScriptedModel(script)
    if model:
        print("ANTHROPIC_API_KEY is not set, so a scripted model plays the agent.", file=sys.stderr)
    agent = Agent(model=model)
    with tempfile.TemporaryDirectory() as folder, Runtime() as runtime:
        write_orders(Path(folder, "orders.csv"), rows)
        run = runtime.run(agent, QUESTION, dir=folder, max_cost=1)
        peak = max(event.data["context"] for event in run.events() if event.kind == "reply")
        print(run.answer)
        print(f"{rows:,} rows; the largest request had {peak:,} tokens")


if __name__ == "__main__":
    main()
