"""The tools that the engine carries out itself."""

from collections.abc import Sequence

from jitney.agents.blocks import Json
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import STRING, schema

ASK = "ask"
DELEGATE = "delegate"
FOLD = "fold"
PYTHON = "python"
STEER = "steer_agents"


def delegate_tool(named: Sequence[str]) -> Tool:
    choice: Json = {"agent": {"type": "string", "enum": list(named)}} if named else {}
    task = schema(["name", "brief"], name=STRING, brief=STRING, **choice)
    tasks = schema(["tasks"], tasks={"type": "array", "items": task})
    description = "Run a sub-agent for each task, in parallel. Returns their findings' paths."
    return Tool(DELEGATE, description, tasks, _noted, idempotent=True, control="delegate")


def steer_tool(name: str) -> Tool:
    """Only an agent that a message has woken is given it, so no other request pays for it."""
    description = (
        'Send a message to sub-agents that are at work, or stop them. "*" names all. '
        "One that is stopped leaves what it has as a partial finding."
    )
    agents = {"type": "array", "items": STRING}
    arguments = schema(["agents"], agents=agents, message=STRING, stop={"type": "boolean"})
    return Tool(name, description, arguments, _noted, idempotent=True, control="steer")


def allow_names_alone(delegate: Tool) -> None:
    """For the lead of a run with reuse, whose tasks may leave their briefs to the earlier run."""
    delegate.schema["properties"]["tasks"]["items"]["required"] = ["name"]


def python_tool(builtin: Sequence[str]) -> Tool:
    """`builtin` are the agent's other built-in tools. Only those are described."""
    gives = {
        "read": "read(path) gives any file's whole text",
        "ls": "ls(glob) all paths",
        "grep": "grep(regex, path) all (path, line, text)",
        DELEGATE: "delegate(tasks) dicts of name, status, path, text, value (JSON that fits any "
        "schema= given; tools=False is far cheaper if briefs hold all the data)",
    }
    functions = "".join(f"; {text}" for name, text in gives.items() if name in builtin)
    description = (
        "Run a fresh program; you see only what it prints. CPython with stdlib, openpyxl, yaml, "
        f"dateutil; no network. Your tools are its functions{functions}."
    )
    code = schema(["code"], code=STRING)
    return Tool(PYTHON, description, code, _noted, idempotent=True, control="python")


def ask_tool() -> Tool:
    description = "Ask the user what you cannot find out yourself. All work waits for the reply."
    question = schema(["question"], question=STRING)
    return Tool(ASK, description, question, _noted, idempotent=True, control="ask")


def fold_tool() -> Tool:
    """Compression finds this call in the view, so running it has nothing to do."""
    description = "Close finished work: what you learned replaces all turns so far."
    return Tool(FOLD, description, schema(["learned"], learned=STRING), _noted, read_only=True)


async def _noted(arguments: Json, context: ToolContext) -> Output:
    return Output("Noted.")
