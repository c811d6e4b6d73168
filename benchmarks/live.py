"""`make live`: a few small tasks on Anthropic's service, for less than $1 in all.

Each goes through a relay that notes the usage which the service reports. That is compared with
jitney's ledger, call by call, and each call's cache reads with what the design expects.
"""

import argparse
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from relay import Relay, Tokens

from jitney import Agent, Compression, Context, Event, Model, Run, Runtime, workflow
from jitney.agents.models.model import DEFAULT_MODEL
from jitney.memory_store.run.ledger import Charge

SERVICE = "https://api.anthropic.com"
MAX_COST = 0.95
"""Dollars, for all the tasks. Each is capped at what the earlier ones have left."""
MAX_OUTPUT = 3_000
DEADLINE_SECONDS = 300
BATCH_DEADLINE_SECONDS = 3_600
"""Most batches end within an hour, and a small one within minutes."""
CONTEXT_BUDGET = 14_000
REPLIES_BEFORE_KILL = 2
CACHED_SHARE = 0.98
"""Of a request that the next one extends. The service leaves a few closing tokens uncached."""
FOLLOW = (
    "Read start.txt. Each file ends by naming the next: read them one at a time, and say in each "
    "reply which file you are reading. The last file has a password. Answer with it."
)


@dataclass(frozen=True)
class Task:
    name: str
    text: str
    files: dict[str, str]
    answer: str
    proof: Callable[[Event], bool]
    """True of an event that shows that the task did what it is here for."""
    tools: tuple[str, ...] = ("read", "write")
    compression: Compression = field(default_factory=Compression)
    is_killed: bool = False
    is_batched: bool = False
    """Each file's text goes to an agent of its own, in one batch, and the answers are added."""
    max_cost: float = MAX_COST


class Outcome(NamedTuple):
    faults: list[str]
    cost: float
    unconfirmed_cost: float


def filler(dice: random.Random, characters: int) -> str:
    """Lines of real code, so that a task has about as many tokens as its size suggests."""
    lines = Path(argparse.__file__).read_text().splitlines(keepends=True)
    text = "".join(lines[dice.randrange(len(lines) // 2) :])
    return text[: text.index("\n", characters) + 1]


def chain(dice: random.Random, count: int, characters: int) -> tuple[dict[str, str], str]:
    """Files that can only be read one after another, and the password in the last."""
    names = ["start.txt", *(f"{n}.txt" for n in dice.sample(range(1_000, 10_000), count - 1))]
    password = str(dice.randrange(10**5, 10**6))
    files = {name: f"{filler(dice, characters)}Next: {after}\n" for name, after in pairwise(names)}
    return files | {names[-1]: f"Password: {password}\n"}, password


def tasks() -> list[Task]:
    dice = random.Random(1)
    staff = {f"{city}.txt": dice.randrange(100, 900) for city in ("bath", "leeds", "york")}
    amounts = [dice.randrange(1_000) for _ in range(5_000)]
    return [
        Task(
            "fan-out",
            f"In one call, delegate a task for each of {', '.join(staff)}: to say how many staff "
            "that file gives. Read the findings, and answer with the total.",
            {name: f"{filler(dice, 500)}Staff: {count}\n" for name, count in staff.items()},
            str(sum(staff.values())),
            is_sub_agent_done,
            tools=("read", "delegate"),
        ),
        Task(
            "clearing",
            FOLLOW,
            *chain(dice, 11, 6_000),
            is_clearing,
            compression=Compression(context_budget=CONTEXT_BUDGET, clear_at_least=2_000),
        ),
        Task(
            "summary",
            FOLLOW,
            *chain(dice, 11, 6_000),
            is_summary,
            compression=Compression(context_budget=CONTEXT_BUDGET, never_clear=["read"]),
        ),
        Task(
            "program",
            "Use the python tool to add up the column amount of orders.csv. Answer with the sum.",
            {"orders.csv": "id,amount\n" + "".join(f"{i},{n}\n" for i, n in enumerate(amounts))},
            str(sum(amounts)),
            is_program,
            tools=("read", "python"),
        ),
        Task("resume", FOLLOW, *chain(dice, 4, 500), is_after_kill, is_killed=True),
        Task(
            "batch",
            "Answer with the number of staff.",
            {name: f"Staff: {count}" for name, count in staff.items()},
            str(sum(staff.values())),
            is_batch_ended,
            tools=(),
            is_batched=True,
        ),
    ]


def is_sub_agent_done(event: Event) -> bool:
    return event.kind == "end" and event.agent != "lead" and event.data["status"] == "done"


def is_clearing(event: Event) -> bool:
    return event.kind == "clear"


def is_summary(event: Event) -> bool:
    return event.kind == "summary" and event.data["by"] == "model"


def is_program(event: Event) -> bool:
    return event.kind == "reply" and any(call["tool"] == "python" for call in event.data["calls"])


def is_after_kill(event: Event) -> bool:
    return event.kind == "reply" and event.data["turn"] > REPLIES_BEFORE_KILL


def is_batch_ended(event: Event) -> bool:
    return event.kind == "batch" and event.data["stage"] == "ended"


def write_workspace(task: Task, folder: Path) -> None:
    # The service caches no short prompt, so these rules lengthen what every request starts with.
    padding = filler(random.Random(2), 5_500)
    rules = f"Keep every reply short. What follows is only padding.\n\n{padding}"
    (folder / task.name).mkdir(parents=True)
    for name, text in (task.files | {"AGENTS.md": rules}).items():
        (folder / task.name / name).write_text(text)


def start(runtime: Runtime, task: Task, url: str, folder: Path) -> Run:
    model = Model(DEFAULT_MODEL, base_url=url, key_env="ANTHROPIC_API_KEY", max_output=MAX_OUTPUT)
    agent = Agent(model=model, builtin_tools=task.tools, compression=task.compression)
    caps = {"max_cost": task.max_cost, "deadline": DEADLINE_SECONDS}
    if not task.is_batched:
        return runtime.run(agent, task.text, id=task.name, dir=folder / task.name, **caps)
    counter = Agent("counter", model=replace(model, batch=True), builtin_tools=[], output=int)

    @workflow
    async def add_up(ctx: Context) -> str:
        briefs = {name: f"{task.text}\n{text}" for name, text in task.files.items()}
        return str(sum(each.value for each in (await ctx.map("count", counter, briefs)).values()))

    return runtime.run(add_up, id=task.name, **caps | {"deadline": BATCH_DEADLINE_SECONDS})


def start_alone(task: Task, url: str, folder: Path) -> None:
    with Runtime(folder / "store") as runtime:
        start(runtime, task, url, folder)


def start_and_kill(task: Task, relay: Relay, folder: Path) -> list[bytes]:
    """Kill the task's process as it sends a request. Returns that request, which is dropped."""
    context = multiprocessing.get_context("spawn")
    dropped = []
    process = context.Process(target=start_alone, args=(task, relay.url, folder), daemon=True)

    def admit(request: bytes) -> bool:
        if dropped or sum(bool(e.usage) for e in relay.exchanges) < REPLIES_BEFORE_KILL:
            return True
        dropped.append(request)
        process.kill()
        return False

    relay.admit = admit
    process.start()
    process.join()
    return dropped


def tokens_of(charge: Charge) -> Tokens:
    return Tokens(*(charge.bill[kind][0] for kind in Tokens._fields))


def expected_reads(charges: list[Charge], events: list[Event]) -> Iterator[tuple[Charge, int]]:
    """Each call, with the fewest tokens that it should read from the cache.

    A request extends its agent's last one, so it should read all of that. After a compression, and
    for each sub-agent but the first, it should read the tools and the rules. Those are over half of
    an agent's first request. A request for a summary is mostly old turns, which are cached.
    """
    edits = [event for event in events if event.kind in ("clear", "summary")]
    first: dict[str, int] = {}
    last: dict[str, Charge] = {}
    for charge in charges:
        agent = charge.agent
        before = last.get(charge.agent)
        setup = first.setdefault(agent, tokens_of(charge).prompt) // 2
        if not before:
            yield charge, setup if len(first) > 2 else 0
        elif any(edit.agent == agent and before.time < edit.time < charge.time for edit in edits):
            yield charge, setup
        elif charge.purpose == "summary":
            yield charge, tokens_of(charge).prompt * 3 // 4
        else:
            yield charge, int(CACHED_SHARE * tokens_of(before).prompt)
        if charge.purpose == "turn":
            last[agent] = charge


def faults_of_run(task: Task, run: Run, events: list[Event]) -> Iterator[str]:
    if run.status != "done":
        yield f"The run is {run.status}. {run.reason}"
        return
    if task.answer not in run.answer.replace(",", ""):
        yield f"The answer lacks {task.answer}: {run.answer!r:.200}"
    if not any(map(task.proof, events)):
        yield f"The model found its answer with no {task.name}, so that was not tried."


def faults_of_wire(task: Task, relay: Relay, dropped: list[bytes]) -> Iterator[str]:
    paid = {e.request: e.usage for e in relay.exchanges if e.usage}
    # Rate limits and outages are no fault of jitney's, and matter only if no reply came at all.
    refused = [e for e in relay.exchanges if 400 <= e.status < 500 and e.status != 429]
    failed = refused if any(e.usages for e in relay.exchanges) else relay.exchanges
    if failed:
        yield f"Failed requests: {len(failed)}. The first: {failed[0].reply!r:.300}"
    if task.is_killed and len(paid) < sum(bool(e.usage) for e in relay.exchanges):
        yield "A request was paid for twice."
    budget = task.compression.context_budget
    if (peak := max((usage.prompt for usage in paid.values()), default=0)) > budget:
        yield f"A request had {peak:,} tokens, which is over the budget of {budget:,}."
    if task.is_killed and not (dropped and dropped[0] in paid):
        yield "The resumed run did not send the request that the killed one was sending."


def check(task: Task, service: str, folder: Path) -> Outcome:
    """Run a task, and print its row and its faults."""
    write_workspace(task, folder)
    with Relay(service) as relay, Runtime(folder / "store") as runtime:
        dropped = start_and_kill(task, relay, folder) if task.is_killed else []
        run = start(runtime, task, relay.url, folder)
        events = list(run.events())
        charges = run._record.ledger.charges()
        cost = run.cost
        unconfirmed = run.unconfirmed_cost
        faults = [*faults_of_run(task, run, events), *faults_of_wire(task, relay, dropped)]

    reported = Counter(usage for e in relay.exchanges for usage in e.usages)
    recorded = Counter(map(tokens_of, charges))
    faults += [f"The service reported {t}, which the ledger lacks." for t in reported - recorded]
    faults += [f"The ledger has {t}, which was not reported." for t in recorded - reported]
    expected = [] if task.is_batched else list(expected_reads(charges, events))  # there it is luck
    faults += [
        f"Call {number}, of {charge.agent}, read {read:,} tokens from the cache, not {least:,}."
        for number, (charge, least) in enumerate(expected, 1)
        if (read := tokens_of(charge).cache_read) < least
    ]
    figures = (
        reported.total(),
        sum(map(sum, reported.elements())),
        sum(map(sum, recorded.elements())),
        sum(usage.cache_read for usage in reported.elements()),
        sum(least for _, least in expected),
    )
    print_row(task.name, *(f"{n:,}" for n in figures), f"${cost:.3f}", "FAILED" if faults else "ok")
    for fault in faults:
        print(f"  {fault}")
    return Outcome(faults, cost, unconfirmed)


def print_row(name: str, *cells: str) -> None:
    print(name.ljust(8), *(cell.rjust(10) for cell in cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / ".work" / time.strftime("live-%Y%m%d-%H%M%S")
    parser.add_argument("folder", nargs="?", type=Path, default=default, help="a new one")
    folder = parser.parse_args().folder
    if not os.environ.get("ANTHROPIC_API_KEY", "").strip():
        sys.exit("The live check needs a key, so nothing was checked. Set ANTHROPIC_API_KEY.")
    if folder.exists():
        sys.exit(f"{folder} exists. Name a new folder, or stored answers would be checked.")
    service = os.environ.get("ANTHROPIC_BASE_URL") or SERVICE
    planned = tasks()
    print(f"{DEFAULT_MODEL} at {service}, for at most ${MAX_COST}.\n")
    print_row("Task", "Calls", "Reported", "In ledger", "Cache read", "Expected", "Cost")
    passed = 0
    spent = 0.0
    left = MAX_COST
    for task in planned:
        faults, cost, unconfirmed = check(replace(task, max_cost=left), service, folder)
        passed = passed + (not faults)
        spent = spent + cost
        left = left - cost - unconfirmed
        if not cost or left <= 0:  # if one task got no reply at all, the others would get none
            break
    print(f"\n{passed} of {len(planned)} passed, for ${spent:.2f}.")
    print(f"To look into one: jitney report TASK --store {folder / 'store'}")
    return int(passed < len(planned))


if __name__ == "__main__":
    sys.exit(main())
