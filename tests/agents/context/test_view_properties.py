"""Random journals, budgets and crash points. Each seed always plays the same game.

`VIEW_SEEDS=50` tries more.
"""

import asyncio
import os
import random
from contextlib import suppress

import pytest
from support import Strict, body_of, call, filler, journal, reply, size_of, store_of

from jitney import Agent, Compression, Model, Price, tool
from jitney.agents.context.journal import Journal, replay
from jitney.agents.context.mounts import HistoryFiles
from jitney.memory_store.run.journals import Journals

SEEDS = range(int(os.environ.get("VIEW_SEEDS", 8)))
TURNS = 45


class Crash(BaseException):
    pass


@tool(read_only=True)
def fetch(label: str, size: int) -> str:
    return filler(label, size) if size % 3 else label + "汉字" * (size // 6)


def game(seed):
    def move(request):
        dice = random.Random(f"{seed} {request.turn}")
        if request.turn >= TURNS:
            return "Done."
        moves = [filler(f"said-{request.turn}", dice.choice([0, 80, 900, 900, 25_000]))]
        for i in range(dice.choice([1, 1, 1, 2, 10])):
            size = int(dice.choice([10, 600, 5_000, 5_000, 90_000]) * dice.random())
            moves.append(call("fetch", label=f"got-{request.turn}-{i}", size=size))
        if dice.random() < 0.15:
            path = dice.choice(["/notes/plan.md", "/notes/other.md"])
            moves.append(call("write", path=path, text=filler("note", dice.choice([300, 7_000]))))
        if dice.random() < 0.05:
            moves.append(call("fold", learned=filler("learned", dice.choice([200, 6_000]))))
        return moves

    def summary(request):
        dice = random.Random(f"{seed} {len(request.text)}")
        return dice.choice([reply(), reply("cut", "max_tokens"), "Short.", filler("long", 30_000)])

    return move, summary


@pytest.mark.parametrize("seed", SEEDS)
def test_every_view_is_valid_bounded_pinned_and_the_same_after_a_resume(runtime, monkeypatch, seed):
    dice = random.Random(seed)
    budget = dice.randrange(6_000, 40_000)
    (move, summary) = game(seed)
    settings = Compression(
        context_budget=budget,
        hot_turns=dice.randint(1, 5),
        clear_at_least=dice.choice([None, 1, 10**6]),
        never_clear=dice.choice([[], [], ["fetch"]]),
    )
    record = store_of(runtime).record("r")
    sent = []
    crashes = []

    def play(request):
        (resumed := Journal(record, "lead")).load()
        assert body_of(resumed.view.request(request.max_tokens)) == body_of(request)
        assert all(request.text.count(text) == 1 for text in ["The task.", *sent])
        if request.turn in (5, 20) and (text := f"Message {request.turn}.") not in sent:
            runtime.get("r").send(text)
            sent.append(text)
        return move(request)

    append = Journals.append

    def crashing(journals, *event):
        if dice.random() < 0.02:
            crashes.append(event)
            raise Crash
        append(journals, *event)

    monkeypatch.setattr(Journals, "append", crashing)
    model = Strict(play, summary=summary)
    # Dear cache reads make it compress long before the budget, and free ones never do.
    price = Price(0.01, 0.01, cache_read=0.005 * (seed % 2), cache_write=0.0125)
    agent = Agent(model=Model(model, price=price), tools=[fetch], compression=settings)

    async def until_it_ends():
        while True:
            with suppress(Crash):
                return await runtime.arun(agent, "The task.", id="r")

    run = asyncio.run(until_it_ends())

    assert run.answer == "Done."
    assert crashes and len(sent) == 2
    assert model.rejected == []
    assert max(map(size_of, model.requests)) <= budget
    last = {request.turn: request for request in model.of("lead")}
    for turn in dice.sample(sorted(last), 3):
        assert body_of(replay(record.journals, "lead", turn)) == body_of(last[turn])
    files = HistoryFiles(record.journals, "lead")
    history = {data.decode() for _, data in files.scan(files.files())}
    for event in journal(run, kind="reply"):
        for block in event["content"]:
            if block.get("name") == "fetch":
                assert fetch(**block["input"]) in history | {""}
