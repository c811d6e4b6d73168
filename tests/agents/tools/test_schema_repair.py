import copy
import re

import pytest

from jitney.agents.tools.schema import repair, tool_name

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
BY_NAME = {"properties": {"name": TEXT, "key": TEXT}, "required": ["key", "name"]}
BY_ID = {"properties": {"id": NUMBER, "key": NUMBER}, "required": ["key", "id"]}


@pytest.mark.parametrize("schema", [None, {}, {"properties": None}, {"type": ["object", "null"]}])
def test_no_arguments(schema):
    assert repair(schema) == {"type": "object", "properties": {}}


def test_a_sound_schema_is_unchanged():
    properties = {"type": {"anyOf": [TEXT, NUMBER]}, "required": {"$ref": "#/$defs/a"}}
    schema = {"type": "object", "properties": properties, "$defs": {"a": TEXT}}
    assert repair(schema) == schema


@pytest.mark.parametrize("combiner", ["anyOf", "oneOf"])
def test_a_choice_at_the_root(combiner):
    schema = {combiner: [BY_NAME, BY_ID, {"type": "null"}]}
    before = copy.deepcopy(schema)
    assert repair(schema) == {
        "type": "object",
        "properties": {"name": TEXT, "key": {"anyOf": [TEXT, NUMBER]}, "id": NUMBER},
        "required": ["key"],
        "description": "Give key and name, or key and id.",
    }
    assert schema == before


def test_all_of_and_references_at_the_root():
    repaired = repair({"allOf": [{"$ref": "#/$defs/a"}, BY_ID], "$defs": {"a": BY_NAME}})
    assert repaired["required"] == ["key", "name", "id"]
    assert set(repaired["properties"]) == {"key", "name", "id"} and "allOf" not in repaired


def test_slips_inside():
    slips = {"a": {"type": "list"}, "b": {"type": "str", "required": True}, "c": {"type": "any"}}
    mended = {"a": {"type": "array", "items": {}}, "b": TEXT, "c": {}}
    assert repair({"properties": slips})["properties"] == mended


@pytest.mark.parametrize(
    "schema",
    [
        "object",
        TEXT,
        {"anyOf": [TEXT, NUMBER]},
        {"anyOf": 3},
        {"properties": ["a"]},
        {"$ref": "#"},
        {"$ref": "other.json"},
        {"description": "x" * 300_000},
    ],
)
def test_beyond_repair(schema):
    with pytest.raises(ValueError, match=r"^its "):
        repair(schema)


def test_names_become_well_formed_and_stay_apart():
    names = ["a_b", "a.b", "a b", "", "读", "写", "x" * 70, "x" * 71]
    made = [tool_name(name) for name in names]
    assert made[0] == "a_b" and len(set(made)) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in made)
