"""An agent's tools. When they are many, their definitions are looked up just in time."""

import copy
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from jitney.agents import sizes
from jitney.agents.blocks import Json, clean
from jitney.agents.tool_output import Output
from jitney.agents.tools.arguments import checked
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError, UsageError

MAX_TASKS = 100_000
"""In one call of `delegate`. More are refused before any is looked at."""
SHOWN_TOKENS = 2_400
"""When the definitions of the user's tools take more than this, an index takes their place."""
INDEX_TOKENS = 1_600
FOUND = 5
STRING = {"type": "string"}


def schema(required: Sequence[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


CALL_TOOL = {
    "name": "call_tool",
    "description": "Call a tool that find_tool showed.",
    "input_schema": schema(["name", "arguments"], name=STRING, arguments={"type": "object"}),
}


class Toolbox:
    """The tools of one agent, by the names that its model calls them by."""

    def __init__(
        self,
        builtin: list[Tool],
        added: list[Tool],
        approve: Sequence[str],
        withheld: Mapping[str, str] = {},
        *,
        writes_draft: bool = False,
    ) -> None:
        """`withheld` says why the agent lacks a tool that it may try to call."""
        self._withheld = withheld
        self.writes_draft = writes_draft
        """Its tools can change a draft, whatever the run allows."""
        is_indexed = bool(added) and sizes.json_tokens([tool.spec for tool in added]) > SHOWN_TOKENS
        self._indexed = added if is_indexed else []
        if is_indexed:
            description = "Show the definitions of the tools that match a name or a few words."
            query = schema(["query"], query=STRING)
            builtin = [*builtin, Tool("find_tool", description, query, self._find, read_only=True)]
        self.builtin = [tool.name for tool in builtin]
        self.specs = [tool.spec for tool in builtin]
        self.specs += [CALL_TOOL] if is_indexed else [clean(tool.spec) for tool in added]
        asked = {t.name for t in builtin + added if any(fnmatchcase(t.name, g) for g in approve)}
        writers = {"write", "edit"}.intersection(self.builtin)
        if asked & writers:  # else the model could make the same change with the other
            asked |= writers
        self.tools = {
            tool.name: replace(tool, approval=True) if tool.name in asked else tool
            for tool in builtin + added
        }
        for name, count in Counter(tool.name for tool in builtin + added).items():
            if count > 1:
                raise UsageError(
                    f"Two tools are named {name!r}. Rename one, or leave the built-in one out "
                    "of builtin_tools."
                )

    def with_builtin(self, tool: Tool) -> "Toolbox":
        more = copy.copy(self)
        more.builtin = [*self.builtin, tool.name]
        more.specs = [*self.specs, tool.spec]
        more.tools = self.tools | {tool.name: tool}
        return more

    @property
    def delegate(self) -> Tool | None:
        return next((tool for tool in self.tools.values() if tool.control == "delegate"), None)

    @property
    def instructions(self) -> str:
        """Those of the MCP servers, each once."""
        given = (tool.instructions for tool in self.tools.values() if tool.instructions)
        return "\n".join(dict.fromkeys(given))

    @property
    def index(self) -> str:
        """With a few words on each tool if they fit; else only names."""
        described = [f"{t.name}: {' '.join(t.description.split())[:70]}" for t in self._indexed]
        if sizes.tokens("\n".join(described)) <= INDEX_TOKENS:
            return "\n".join(described)
        return sizes.listed([tool.name for tool in self._indexed], INDEX_TOKENS, "use find_tool")

    def resolve(self, name: str, arguments: Json) -> tuple[Tool, Json]:
        """The tool that a call means, and its checked arguments. Raises ToolError."""
        if name == "call_tool" and self._indexed:
            inner = checked(arguments, CALL_TOOL["input_schema"])  # type: ignore[arg-type]
            name = inner["name"]
            arguments = inner["arguments"]
        if name not in self.tools:
            if name in self._withheld:
                raise ToolError(self._withheld[name])
            names = [spec["name"] for spec in self.specs]
            names += get_close_matches(name, [tool.name for tool in self._indexed])
            raise ToolError(f"There is no tool {name!r:.80}. There are: {', '.join(names)}.")
        tool = self.tools[name]
        tasks = arguments.get("tasks") if tool.control == "delegate" else None
        if isinstance(tasks, list) and len(tasks) > MAX_TASKS:
            raise ToolError(
                f"One call takes up to {MAX_TASKS:,} tasks, not {len(tasks):,}. Give each "
                "sub-agent several items."
            )
        return tool, checked(arguments, tool.schema)

    def called_by(self, call: Json) -> Tool | None:
        """The tool that a reply's call means."""
        is_indirect = call["name"] == "call_tool" and self._indexed
        return self.tools.get(str(call["input"].get("name")) if is_indirect else call["name"])

    async def _find(self, arguments: Json, _: ToolContext) -> Output:
        query = arguments["query"].strip().lower()
        words = set(re.findall(r"[^\W_]+", query))

        def score(tool: Tool) -> int:
            name = tool.name.lower()
            description = tool.description.lower()
            return sum(3 * (word in name) + (word in description) for word in words)

        exact = [tool for tool in self._indexed if tool.name.lower() == query]
        found = exact or sorted(filter(score, self._indexed), key=score, reverse=True)[:FOUND]
        if not found:
            raise ToolError("No tool matches. Try other words, or a name from the index.")
        return Output("\n".join(json.dumps(tool.spec, ensure_ascii=False) for tool in found))
