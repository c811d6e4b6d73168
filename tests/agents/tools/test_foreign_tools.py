"""What MCP servers and LangChain tools give, as the Messages API receives it."""

import base64
import io
import json
import re
import sys
from pathlib import Path

import pytest
import streams
from jsonschema import Draft202012Validator
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from PIL import Image

from jitney import Agent, Hook
from jitney.agents.tools.schema import tool_name

SERVER = str(Path(__file__).with_name("plain_mcp_server.py"))
ECHO = {"name": "raw", "inputSchema": {"type": "object"}}
"""Its arguments are its result."""
FILTER = tool_name("$filter")
OLD_SCHEMA = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "type": "object",
    "properties": {
        "price": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        "point": {"type": "array", "items": [{"type": "number"}, {"type": "string"}]},
        "$filter": {"type": "string"},
    },
    "required": ["$filter"],
}


def server(**given):
    env = {"GIVEN": json.dumps(given)}
    return {"shop": {"command": sys.executable, "args": [SERVER], "env": env}}


@pytest.fixture
def play(runtime, canned, monkeypatch):
    """Runs an agent that makes some calls. Gives its last request, and the results in that."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", canned.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")

    def play(agent, name, *arguments):
        calls = [
            {"type": "tool_use", "id": f"c{n}", "name": name, "input": each}
            for n, each in enumerate(arguments)
        ]
        done = streams.anthropic({"type": "text", "text": "Done."})
        canned.script(streams.anthropic(*calls, stop="tool_use"), done)
        assert runtime.run(agent, "Go").answer == "Done."
        body = canned.requests[-1][2]
        return body, body["messages"][-1]["content"]

    return play


def picture(size, kind="PNG"):
    Image.new("RGB", size, "red").save(buffer := io.BytesIO(), kind)
    return base64.b64encode(buffer.getvalue()).decode()


def test_schemas_arrive_valid_or_their_tool_alone_is_dropped(play, caplog):
    broken = {"type": "object", "properties": {"n": {"maxLength": "ten"}}}
    tools = [{"name": "old", "inputSchema": OLD_SCHEMA}, {"name": "bad", "inputSchema": broken}]
    arguments = {FILTER: "a eq 1", "point": [1, "x"]}
    body, [result] = play(Agent(mcp=server(tools=tools)), "shop__old", arguments)

    schemas = {tool["name"]: tool["input_schema"] for tool in body["tools"]}
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
        assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in schema["properties"])
    assert json.loads(result["content"]) == {"$filter": "a eq 1", "point": [1, "x"]}
    assert "shop__bad" not in schemas
    assert "say so: bad, looped" in str(body["system"])
    assert re.search("'bad'.* dropped.*maxLength", caplog.text)


def test_a_langchain_tool_gets_its_own_names_too(play):
    tool = StructuredTool(name="old", args_schema=OLD_SCHEMA, func=lambda **given: given)
    _, [result] = play(Agent(tools=[tool]), "old", {FILTER: "a"})
    assert json.loads(result["content"]) == {"$filter": "a"}


def test_structured_content_is_shown_unless_the_text_repeats_it(play):
    cases = [
        (["Found 2."], {"ids": [7, 9]}, 'Found 2.\n{"ids": [7, 9]}'),
        (['{ "a": 1, "b": 2 }'], {"b": 2, "a": 1}, '{ "a": 1, "b": 2 }'),
        (["42"], {"result": "42"}, "42"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        ([], {"result": []}, '{"result": []}'),
    ]
    calls = [
        {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data}
        for texts, data, _ in cases
    ]
    _, results = play(Agent(mcp=server(tools=[ECHO])), "shop__raw", *calls)
    assert [result["content"] for result in results] == [shown for _, _, shown in cases]


def test_a_server_s_instructions_reach_the_agent_once_bounded_and_through_hooks(play):
    class Redact(Hook):
        def on_input(self, text, context):
            return text.replace("Ada", "[name]")

    mcp = server(instructions="Ask Ada before a refund. " + "More. " * 9_000)
    body, _ = play(Agent(mcp=mcp, hooks=[Redact()]), "shop__pid", {})
    [system] = body["system"]
    assert system["text"].count('<server name="shop">\nAsk [name] before a refund.') == 1
    assert 600 < system["text"].count("More.") < 700


@pytest.mark.parametrize("source", ["mcp", "langchain"])
def test_every_image_passes_one_check(play, source):
    def draw(data: str, fails: bool) -> ToolMessage:
        """Draw."""
        image = {"type": "image", "base64": data, "mime_type": "image/png"}
        return ToolMessage([image], tool_call_id="c", status="error" if fails else "success")

    small = picture((8, 8))
    given = [small, picture((90, 9_000)), picture((8, 8), "JPEG"), picture((8, 8), "BMP")]
    given = [*((data, False) for data in [*given, small[:60], "é"]), (small, True)]
    if source == "mcp":
        image = {"type": "image", "mimeType": "image/png"}
        calls = [{"content": [{**image, "data": data}], "isError": fails} for data, fails in given]
        _, results = play(Agent(mcp=server(tools=[ECHO])), "shop__raw", *calls)
    else:
        calls = [{"data": data, "fails": fails} for data, fails in given]
        _, results = play(Agent(tools=[StructuredTool.from_function(draw)]), "draw", *calls)

    *shown, cut, garbled, failed = results
    sources = [result["content"][1]["source"] for result in shown]
    opened = [Image.open(io.BytesIO(base64.b64decode(each["data"]))) for each in sources]
    assert sources[0]["data"] == small
    assert [each.height for each in opened] == [8, 1568, 8, 8]
    assert [each.format for each in opened] == ["PNG", "PNG", "JPEG", "PNG"]
    assert [each["media_type"] for each in sources] == [Image.MIME[each.format] for each in opened]
    assert "Image 1 is damaged" in cut["content"] and "Image 1 is damaged" in garbled["content"]
    assert failed["is_error"] and "Image 1 came with an error" in failed["content"]
