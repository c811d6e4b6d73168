"""LangChain tools and retrievers as tools of an agent."""

import json
import re
from functools import partial
from typing import Any

from pydantic import ValidationError

from jitney.agents.blocks import Json
from jitney.agents.files.images import with_images
from jitney.agents.redaction import without_secrets
from jitney.agents.tool_output import Output
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.schema import repair, tool_name
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError, UsageError

_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def from_langchain(obj: object) -> Tool:
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.tools import BaseTool

    if isinstance(obj, BaseTool):
        return _tool(obj)
    if isinstance(obj, BaseRetriever):
        return _retriever(obj)
    raise UsageError(f"A {type(obj).__name__} is neither a LangChain tool nor a retriever.")


def _apart() -> Any:
    """A config that inherits nothing, or a graph in the tool would be a subgraph of the run's."""
    return {"callbacks": [], "configurable": {}}


def _is_sync(tool: Any) -> bool:
    """Such a tool runs in a thread of jitney's, which is waited for if it outlives its timeout."""
    from langchain_core.tools import BaseTool

    if hasattr(tool, "coroutine"):
        return tool.coroutine is None
    # LangChain has a subclass override `_arun`, and gives no other way to ask whether it did.
    # The pin of langchain-core's major version keeps the name.
    kind = type(tool)
    return kind._arun is BaseTool._arun and kind.ainvoke is BaseTool.ainvoke


def _tool(tool: Any) -> Tool:
    from langchain_core.tools import ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool

    async def run(arguments: Json, context: ToolContext) -> Output:
        call = {"type": "tool_call", "name": tool.name, "id": context.idempotency_key}
        try:
            given = {**call, "args": repaired.for_tool(arguments)}
            function = tool.invoke if _is_sync(tool) else tool.ainvoke
            message = await invoke(partial(function, given, _apart()), context.idempotency_key)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(f"Invalid arguments. {'; '.join(faults)}") from error
        except ToolException as error:
            raise ToolError(str(error)) from error
        except KeyError as error:
            if "pregel" not in str(error):  # LangGraph looks for the graph that is not there
                raise
            raise ToolError(_needs_a_graph(tool.name, "calls interrupt()")) from error
        if not hasattr(message, "content_blocks"):
            raise ToolError(_needs_a_graph(tool.name, f"returns a {type(message).__name__}"))
        return await _output(message)

    try:
        repaired = repair(convert_to_openai_tool(tool)["function"].get("parameters"))
    except ValueError as error:
        raise UsageError(f"The tool {tool.name} cannot be used: {error}.") from error
    hints = tool.metadata or {}
    return Tool(
        tool_name(tool.name),
        tool.description,
        repaired.schema,
        run,
        read_only=hints.get("readOnlyHint") is True,
        idempotent=hints.get("idempotentHint") is True,
        sees_key=True,  # as the id of its call
        gives_answer=tool.return_direct,
    )


def _needs_a_graph(name: str, what: str) -> str:
    return (
        f"{name} {what}, which works only in a LangGraph graph. Tell the user to give that graph "
        "as a sub-agent, or to name the tool in Agent(approve=...) if it needs approval."
    )


async def _output(message: Any) -> Output:
    texts = []
    images = []
    for block in message.content_blocks:
        if block["type"] == "image" and "base64" in block:
            images.append(block["base64"])
        elif "base64" in block:
            texts.append(f"[{block.get('mime_type', block['type'])} content, not shown]")
        else:
            texts.append(block.get("text") or _dump(block.get("value", block)))
    is_error = message.status == "error"
    text = without_secrets("\n".join(texts)) if is_error else "\n".join(texts)
    return await with_images(Output(text, is_error, is_json=text.startswith(("{", "["))), images)


def _retriever(retriever: Any) -> Tool:
    async def run(arguments: Json, context: ToolContext) -> Output:
        if not isinstance(query := arguments.get("query"), str):
            raise ToolError("Give `query`, as a string.")
        passages = [
            f"[{number}] {_dump(document.metadata)}\n{document.page_content}"
            for number, document in enumerate(await retriever.ainvoke(query, _apart()), 1)
        ]
        return Output("\n\n".join(passages) or "No documents match. Try other words.")

    name = retriever.name or re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", type(retriever).__name__).lower()
    default = "Find the documents that best match a query."
    description = (retriever.metadata or {}).get("description", default)
    return Tool(tool_name(name), description, _QUERY, run, read_only=True)


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
