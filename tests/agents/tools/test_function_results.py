import json
import sqlite3
import threading

import pytest
from pydantic import Field

from jitney import Agent, ScriptedModel, tool

call = ScriptedModel.call


def told(runtime, function, **arguments):
    model = ScriptedModel([call(function.__name__, **arguments), "End."])
    runtime.run(Agent(model=model, tools=[function]), "Go.")
    return model.requests[1].results[0]


def test_a_field_gives_a_default_and_bounds(runtime):
    def orders(city: str = Field(description="The city"), limit: int = Field(5, le=50)):
        return f"{city} {limit}"

    assert told(runtime, orders, city="York") == "York 5"
    assert "less than or equal to 50" in told(runtime, orders, city="York", limit=900)
    assert "Missing city" in told(runtime, orders)


def test_a_cursor_gives_its_rows(runtime):
    def rows():
        db = sqlite3.connect(":memory:")
        db.row_factory = sqlite3.Row
        return db.execute("select 'York' city")

    assert json.loads(told(runtime, rows)) == [{"city": "York"}]


def test_a_data_frame_gives_all_its_rows_and_its_labels(runtime):
    pandas = pytest.importorskip("pandas")

    def frames():
        frame = pandas.DataFrame({"n": range(100), "kind": "a"})
        return [frame, frame.groupby("kind").sum(), frame.n.to_numpy()]

    rows, sums, array = json.loads(told(runtime, frames))
    assert [row["n"] for row in rows] == array == list(range(100))
    assert sums == [{"kind": "a", "n": 4950}]


def test_an_async_generator_gives_its_items(runtime):
    async def stream():
        yield "York"

    assert told(runtime, stream) == '["York"]'


def test_a_generator_keeps_to_its_timeout(runtime):
    released = threading.Event()

    @tool(timeout=0.05)
    def slow():
        yield released.wait(20)

    assert "0.05" in told(runtime, slow)
    released.set()


def test_an_endless_generator_is_refused(runtime):
    def endless():
        while True:
            yield 1

    assert "over 1,000,000 items" in told(runtime, endless)
