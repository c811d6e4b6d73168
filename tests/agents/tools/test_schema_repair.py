import copy
import re

import pytest

from jitney.agents.tools.schema import inlined, repair, tool_name

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
BY_NAME = {"properties": {"name": TEXT, "key": TEXT}, "required": ["key", "name"]}
BY_ID = {"properties": {"id": NUMBER, "key": NUMBER}, "required": ["key", "id"]}


@pytest.mark.parametrize("schema", [None, {}, {"properties": None}, {"type": ["object", "null"]}])
def test_no_arguments(schema):
    assert repair(schema).schema == {"type": "object", "properties": {}}


def test_a_sound_schema_is_unchanged():
    properties = {"type": {"anyOf": [TEXT, NUMBER]}, "required": {"$ref": "#/$defs/a"}}
    schema = {"type": "object", "properties": properties, "$defs": {"a": TEXT}}
    assert repair(schema).schema == schema


@pytest.mark.parametrize("combiner", ["anyOf", "oneOf"])
def test_a_choice_at_the_root(combiner):
    schema = {combiner: [BY_NAME, BY_ID, {"type": "null"}]}
    before = copy.deepcopy(schema)
    assert repair(schema).schema == {
        "type": "object",
        "properties": {"name": TEXT, "key": {"anyOf": [TEXT, NUMBER]}, "id": NUMBER},
        "required": ["key"],
        "description": "Give key and name, or key and id.",
    }
    assert schema == before


def test_all_of_and_references_at_the_root():
    repaired = repair({"allOf": [{"$ref": "#/$defs/a"}, BY_ID], "$defs": {"a": BY_NAME}}).schema
    assert repaired["required"] == ["key", "name", "id"]
    assert set(repaired["properties"]) == {"key", "name", "id"} and "allOf" not in repaired


def test_slips_inside():
    slips = {"a": {"type": "list"}, "b": {"type": "str", "required": True}, "c": {"type": "any"}}
    mended = {"a": {"type": "array", "items": {}}, "b": TEXT, "c": {}}
    assert repair({"properties": slips}).schema["properties"] == mended


@pytest.mark.parametrize(
    "schema",
    [
        "object",
        TEXT,
        {"anyOf": [TEXT, NUMBER]},
        {"anyOf": 3},
        {"properties": ["a"]},
        {"$ref": "#"},
        {"properties": {"a": {"minimum": "one"}}},
        {"properties": {"a": "string"}},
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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 9, "exclusiveMaximum": False}, {"maximum": 9}),
        ({"exclusiveMinimum": True}, {}),
        ({"items": [TEXT], "additionalItems": False}, {"prefixItems": [TEXT], "maxItems": 1}),
        ({"items": [TEXT], "additionalItems": NUMBER}, {"prefixItems": [TEXT], "items": NUMBER}),
        ({"description": None, "default": None}, {"default": None}),
        ({"required": ["a", "a"]}, {"required": ["a"]}),
        ({"$ref": "#/$defs/gone", "title": "A"}, {"title": "A"}),
        ({"pattern": r"^\p{L}+$"}, {"pattern": r"^\p{L}+$"}),
    ],
)
def test_older_drafts_at_any_depth(old, new):
    repaired = repair({"properties": {"a": {"anyOf": [{"patternProperties": {"b": old}}]}}})
    assert repaired.schema["properties"] == {"a": {"anyOf": [{"patternProperties": {"b": new}}]}}


def test_ill_formed_properties_are_renamed_for_the_model_alone():
    rows = {"type": "array", "items": {"properties": {"@id": TEXT}}}
    repaired = repair({"properties": {"$top": NUMBER, "_top": rows}, "required": ["$top"]})
    top, other = repaired.schema["properties"]
    [id] = repaired.schema["properties"]["_top"]["items"]["properties"]
    assert re.fullmatch(r"\w+", top + id) and repaired.schema["required"] == [top]
    assert repaired.for_tool({top: 1, other: [{id: top}]}) == {"$top": 1, "_top": [{"@id": top}]}


def test_inlining_ends_on_a_cycle():
    node = {"type": "object", "properties": {"name": TEXT, "next": {"$ref": "#/$defs/node"}}}
    schema = {"properties": {"a": {"$ref": "#/$defs/node", "title": "A"}}, "$defs": {"node": node}}
    inner = {"name": TEXT, "next": {"type": "object"}}
    assert inlined(schema) == {
        "properties": {"a": {"type": "object", "properties": inner, "title": "A"}}
    }


def test_inlining_is_bounded_where_references_multiply():
    defs = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    assert len(str(inlined({"$ref": "#/$defs/0", "$defs": defs}))) < 100_000
