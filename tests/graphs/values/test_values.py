"""A value is the same on every pass, and the same as the function returned."""

import base64
import enum
import json
import sys
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import ormsgpack
import pytest
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import AnyUrl, BaseModel, Field, PrivateAttr, RootModel, SecretStr, field_validator

from jitney import workflow
from jitney.graphs.user_graphs.serializer import StateSerializer
from jitney.graphs.values.classes import Classes
from jitney.graphs.values.codec import TAG, Codec
from jitney.graphs.values.stored import as_json, from_stored, to_stored

MEETING = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int


class Change(BaseModel, extra="allow"):
    city: str | None = None
    when: datetime | None = None
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    _note: str = PrivateAttr("")


class Link(BaseModel):
    url: AnyUrl
    title: str = ""


class Page(BaseModel, Generic[T]):
    items: list[T]
    more: bool = False


class Doubled(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def double(cls, n):
        return 2 * n


@dataclass(frozen=True, slots=True)
class Trip:
    start: datetime
    stops: Any = ()


def noted():
    change = Change(city="York", when=MEETING, other=(1, 2))
    change._note = "Mine."
    return change


VALUES = [
    (MEETING, datetime),
    (datetime(2027, 1, 1, tzinfo=UTC), datetime),
    (noted(), Change),
    ([noted(), None], list[Change | None]),
    (Link(url="https://example.com/a"), Link),
    (Page[Point](items=[Point(1, 2)]), Page[Point]),
    (RootModel[list[datetime]]([MEETING]), RootModel[list[datetime]]),
    (Doubled(n=1), Doubled),
    (Trip(MEETING, {("York", "Bath")}), Trip),
    (AIMessage("Hello.", id="1"), BaseMessage),
    (Counter("aab"), dict[str, int]),
    ({"pair": (1, 2), "colour": Colour.RED, 3: Right.READ | Right.WRITE}, dict),
    (1, float),
    (b"\xff\0text", bytes),
    ([Point(1, 2), frozenset([1]), deque([1], 5), OrderedDict(b=1, a=2), range(3)], Any),
    (defaultdict(list, a=[date(2027, 1, 2), timedelta(1), Decimal("1.10"), Path("a")]), Any),
    ([noted(), Trip(MEETING), float("inf"), float("nan"), -0.0, "\ud800"], Any),
    ({TAG: ["tuple", 1], "\0exact": 2}, Any),
]


def seen(value):
    """All that a workflow can tell of a value."""
    if isinstance(value, BaseModel):
        unset = sorted(type(value).model_fields.keys() - value.model_fields_set)
        return [repr(value), unset, value.__pydantic_private__]
    return [*map(seen, value)] if type(value) is list else [type(value), repr(value)]


@pytest.mark.parametrize(("value", "hint"), VALUES, ids=lambda each: type(each).__name__)
def test_a_stored_value_comes_back_the_same_and_can_be_shown(value, hint):
    stored = json.loads(json.dumps(to_stored(value, hint)))
    assert seen(from_stored(stored, hint)) == seen(value)
    assert '\\u0000exact": {' not in json.dumps(as_json(stored))


def test_what_json_and_an_annotation_can_hold_is_stored_as_json():
    assert to_stored({"a": [1, 2.0, None]}, Any) == {"a": [1, 2.0, None]}
    assert to_stored(date(2027, 1, 2), date) == "2027-01-02"


def test_a_numpy_number_keeps_its_type():
    numpy = pytest.importorskip("numpy")
    assert type(from_stored(to_stored(numpy.float64(0.1), float), float)) is numpy.float64


def test_new_code_may_rename_a_class_or_add_a_field_with_a_default():
    class Moved(BaseModel):
        when: datetime
        floor: int = 0

    @dataclass
    class Visit:
        when: datetime

    stored = to_stored(Visit(MEETING), Visit)

    @dataclass
    class Visit:
        when: datetime
        guests: list[str] = field(default_factory=list)

    assert repr(from_stored(stored, Visit)) == repr(Visit(MEETING))
    assert repr(from_stored(stored, Moved)) == repr(Moved(when=MEETING))
    with pytest.raises(ValueError, match="url"):
        from_stored(stored, Link)


def endless():
    items = []
    items.append(items)
    return items


def local():
    @dataclass
    class Made:
        n: int

    return Made(1)


@pytest.mark.parametrize(
    "make", [endless, local, lambda: [threading.Lock()], lambda: SecretStr("x"), lambda: iter([1])]
)
def test_what_cannot_be_kept_is_refused_with_its_key(runtime, make):
    @workflow
    async def job(ctx):
        await ctx.step("make", make)

    assert "step 'make' cannot be stored" in runtime.run(job).reason


def test_a_result_and_the_answer_keep_their_zones_and_unset_fields(runtime):
    change = noted()
    passes = []

    def plan() -> Change:
        return change

    @workflow
    async def job(ctx) -> Change:
        passes.append(await ctx.step("plan", plan))
        await ctx.receive("go")
        return passes[-1]

    run = runtime.run(job).signal("go").wait()
    assert seen([*passes, run.answer]) == seen([change] * 3)
    assert runtime.get(run.id).answer["when"] == "2027-10-31T02:30:00+01:00"


def test_arguments_arrive_as_they_were_given(runtime):
    given = [noted(), MEETING, (1, {2})]
    passes = []

    @workflow
    async def job(ctx, change: Change, when: datetime, more, converted: Point):
        passes.append([change, when, more, converted])
        await ctx.receive("go")

    assert runtime.run(job, *given, [1, 2]).signal("go").wait().status == "done"
    assert seen(passes) == seen([[*given, Point(1, 2)]] * 2)


class Box(TypedDict):
    value: Any


def test_a_graph_keeps_its_state_through_a_question_and_in_its_output(runtime):
    value = [each for each, _ in VALUES if not isinstance(each, Link)]
    outputs = []

    def ask(state):
        interrupt("Well?")

    builder = StateGraph(Box).add_sequence([("fill", lambda _: {"value": value}), ask])
    graph = builder.add_edge(START, "fill").compile()

    @workflow
    async def job(ctx):
        outputs.append((await ctx.step("box", graph, {"value": None}))["value"])
        await ctx.receive("go")

    assert runtime.run(job).reply("box", 1).wait().signal("go").wait().status == "done"
    assert seen(outputs) == seen([value, value])


def test_a_graph_whose_state_cannot_be_kept_names_its_key(runtime):
    builder = StateGraph(Box).add_node("fill", lambda _: {"value": threading.Lock()})

    @workflow
    async def job(ctx):
        await ctx.step("box", builder.add_edge(START, "fill").compile(), {"value": None})

    assert "graph of 'box' cannot be stored: it holds a lock" in runtime.run(job).reason


made = []


@dataclass
class Eager:
    name: str

    def __post_init__(self):
        made.append(self.name)


def test_a_state_of_format_2_loads_the_classes_that_are_annotated_or_have_no_code():
    state = [Eager("a"), Trip(datetime(2027, 1, 1), [Colour.RED]), AIMessage("Hi."), Point(1, 2)]
    stored = JsonPlusSerializer().dumps_typed(state)
    assert StateSerializer("box", Classes(list[Eager])).loads_typed(stored) == state


def test_stored_data_has_nothing_imported_or_called(tmp_path):
    made.clear()
    folder = str(tmp_path / "made")
    serializer = StateSerializer("box", Classes())
    for call in (["os", "mkdir", folder], ["tabnanny", "check", ""], [__name__, "Eager", "b"]):
        packed = ormsgpack.packb(ormsgpack.Ext(0, ormsgpack.packb(call)))
        inner = {TAG: ["other", ["msgpack", base64.b64encode(packed).decode()]]}
        serializer.loads_typed(("msgpack", packed))
        serializer.loads_typed(("exact", json.dumps(inner).encode()))
    for name in ("os:mkdir", "subprocess:Popen", "tabnanny:Whitespace"):
        with pytest.raises(ValueError, match=name):
            Codec().decode({TAG: ["instance", name, "object", [], {"args": folder}]})
    tree = {TAG: ["instance", f"{__name__}:Eager", "object", [], {"name": "c"}]}
    assert Codec().decode(tree).name == "c"
    assert not (made or Path(folder).exists() or "tabnanny" in sys.modules)


def test_a_step_that_changes_its_argument_must_return_it(runtime):
    def add_postage(order, is_returned):
        order["lines"].append(5)
        return order if is_returned else None

    @workflow
    async def sell(ctx, is_returned):
        order = {"lines": [40]}
        return [await ctx.step("postage", add_postage, order, is_returned), order]

    assert runtime.run(sell, True).answer == [{"lines": [40, 5]}, {"lines": [40]}]
    assert "'postage' changed its argument 1" in runtime.run(sell, False).reason


def test_a_live_argument_reaches_a_step_as_itself(runtime):
    lock = threading.Lock()

    @workflow
    async def job(ctx):
        return await ctx.step("look", lambda a, b: a is lock and b[0] is lock, lock, [lock])

    assert runtime.run(job).answer is True
