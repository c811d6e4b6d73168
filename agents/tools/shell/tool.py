"""The shell tool and an agent's check: in bubblewrap, or else with approval for each command."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from uuid import uuid4

from jitney.agents.blocks import Json
from jitney.agents.files.encoding import byte_size
from jitney.agents.files.screening import screened
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.redaction import without_private_keys
from jitney.agents.tool_output import Output
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.shell import sandbox
from jitney.agents.tools.shell.caps import CommandCaps
from jitney.agents.tools.shell.command import CommandFolders
from jitney.agents.tools.shell.folders import PREFIX, remove, sweep
from jitney.agents.tools.shell.process import CommandResult, run_command
from jitney.agents.tools.shell.workbench import Site, Workbench
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError
from jitney.memory_store.codec import digest
from jitney.memory_store.run.edits import Edit
from jitney.memory_store.threads import to_completion

T = TypeVar("T")
Run = Callable[[Json, ToolContext], Awaitable[Output]]

CHECK = "check"
TIMEOUT = 120
MAX_TIMEOUT = 600
MAX_COMMAND = 100_000  # bytes; Linux allows one argument 128 KiB
SHOWN = 12_000  # bytes of output kept from the start, and as many from the end
AT_ONCE = min(max(4, os.cpu_count() or 1), 16)
"""How many commands of one run go at once, and so how many copies of the workspace there are."""
NOT_KEPT = "Its changes to the workspace were not kept."
_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string"},
        "timeout": {"type": "number", "description": f"Seconds, {TIMEOUT} by default"},
    },
    "required": ["command"],
}


class _EndedCommand(NamedTuple):
    """A command that has ended, and what became of its changes."""

    result: CommandResult
    edits: list[Edit]
    """Those that are still to be applied."""
    refusal: str = ""
    """Why its changes were dropped, if they were."""
    note: str = ""


class Shells:
    """The commands of one run. `folder` is this machine's for the run, and `store` is hidden."""

    def __init__(self, folder: Path, store: Path) -> None:
        self._folder = folder.resolve()
        self._store = store.resolve()
        self._bench: Workbench | None = None
        self._is_offered = False
        self._caps = CommandCaps()
        self._at_once = asyncio.Semaphore(AT_ONCE)
        self._walking = asyncio.Lock()
        """Threads that walk folders only slow each other down, so they take turns."""
        self._turns: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def tool(self, tree: Tree, *, asks: bool = False) -> Tool:
        """The shell over an agent's files. `asks` is for an agent whose edits need approval.

        With no draft, the `value` of a result has edits, which the engine is to apply.
        """
        site = self._site(tree, asks)
        workspace = site.workspace

        async def run(arguments: Json, context: ToolContext) -> Output:
            outcome = await self._run(site, *_checked(arguments), is_check=False)
            advice = f"; `timeout` may be up to {MAX_TIMEOUT}"
            return replace(await _output(outcome, site, advice), value=outcome.edits)

        tool = self._tool("shell", self._description(site), run)
        if workspace and workspace.writable and not workspace.draft:
            return replace(tool, control="shell", idempotent=True)
        return tool

    def check(self, tree: Tree, timeout: float | None, *, asks: bool) -> Tool:
        """The tool that runs an agent's check."""
        site = self._site(tree, asks)

        async def run(arguments: Json, context: ToolContext) -> Output:
            command, _ = _checked(arguments)
            try:
                outcome = await self._run(site, command, timeout or float("inf"), is_check=True)
            except ToolError as error:
                return Output(str(error), error=True, refused=True)
            return await _output(outcome, site, "; the user can raise Limits(tool_timeout=)")

        return replace(self._tool(CHECK, "Run the agent's check.", run), idempotent=True)

    def forget(self, draft: str) -> None:
        """Remove the scratch and ignored files of a draft whose agent ends. It blocks."""
        remove(self._draft_folder(draft))

    async def aclose(self) -> None:
        if self._is_offered:
            await _off_loop(self._close)

    def _close(self) -> None:
        if self._bench:
            self._bench.close()
            self._bench = None
        sweep(self._folder.glob(f"{PREFIX}*"))  # an earlier owner of the run may have been killed

    @cached_property
    def _bwrap(self) -> str | None:
        return sandbox.working_bubblewrap()

    def _tool(self, name: str, description: str, run: Run) -> Tool:
        # A command keeps its own time, which does not begin until it has had its turn.
        timeout = float("inf")
        return Tool(name, description, _SCHEMA, run, approval=not self._bwrap, timeout=timeout)

    def _description(self, site: Site) -> str:
        text = "Run a shell command, for what the other tools cannot do, such as counting."
        if site.workspace:
            access = "writable" if site.workspace.writable else "read-only"
            text += f" It starts in the workspace ({access})."
        if site.uploads:
            text += " The uploads are in $UPLOADS."
        text += " Files in $SCRATCH last between calls."
        if site.outputs:
            text += " $OUTPUTS is /outputs."
        return text + (" There is no network." if self._bwrap else "")

    def _site(self, tree: Tree, asks: bool) -> Site:
        if not self._is_offered:
            self._caps = CommandCaps.of_this_machine()
            self._is_offered = True
        draft = tree.workspace and tree.workspace.draft
        uploads, outputs = (
            mount if isinstance(mount := tree.mounts.get(str(path)), Workspace) else None
            for path in (sandbox.UPLOADS, sandbox.OUTPUTS)
        )
        folder = self._draft_folder(draft.name) if draft else self._folder
        site = Site(tree.workspace, uploads, outputs, folder, is_guarded=asks and not draft)
        if draft:
            draft.ignored = site.kept.path
        return site

    def _draft_folder(self, name: str) -> Path:
        return self._folder / "drafts" / digest(name)[:16]

    def _opened(self) -> Workbench:
        self._bench = self._bench or Workbench(self._bwrap, self._folder, self._store)
        return self._bench

    async def _run(
        self, site: Site, command: str, timeout: float, *, is_check: bool
    ) -> _EndedCommand:
        # A folder can take the changes of only one overlay at a time.
        takes_turns = site.is_guarded or site.folder != self._folder
        async with self._turns[site.folder] if takes_turns else nullcontext(), self._at_once:
            async with self._walking:
                folders = CommandFolders(await _off_loop(self._opened), site, is_check=is_check)
            try:
                return await self._run_in(folders, command, timeout)
            finally:
                await _off_loop(folders.close)

    async def _run_in(self, folders: CommandFolders, command: str, timeout: float) -> _EndedCommand:
        async with self._walking:
            launch, gauge = await _off_loop(partial(folders.open, self._caps))
        result = await run_command(command, launch, timeout, gauge)
        if result.is_too_large:
            await _off_loop(partial(folders.remove_written, gauge))
        if result.stopped:
            return _EndedCommand(result, [], note=f"[{NOT_KEPT}]" if folders.may_keep else "")
        note = folders.git_problem if b"not a git repository" in result.printed.lower() else ""
        try:
            async with self._walking:
                return _EndedCommand(result, await _off_loop(folders.keep), note=note)
        except ToolError as error:
            return _EndedCommand(result, [], f"{error} {NOT_KEPT}", note)


async def _off_loop(work: Callable[[], T]) -> T:
    """A cancel waits for the work, so that no folder is given back while it is in use."""
    return await to_completion(asyncio.to_thread(work))


def _checked(arguments: Json) -> tuple[str, float]:
    command = arguments.get("command")
    timeout = arguments.get("timeout") or TIMEOUT
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ToolError("Give `command`, as a string with no NUL in it.")
    if len(encoded := command.encode(errors="replace")) > MAX_COMMAND:
        raise ToolError(f"The command is over {MAX_COMMAND:,} bytes. Split it.")
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT:
        raise ToolError(f"Give `timeout` in seconds, up to {MAX_TIMEOUT}.")
    return encoded.decode(), timeout


async def _output(outcome: _EndedCommand, site: Site, if_late: str) -> Output:
    """The result of a command. `if_late` is the advice for one that ran out of time."""
    result = outcome.result
    shows_keys = site.workspace is not None and site.workspace.secrets
    will_wait = site.is_guarded and bool(outcome.edits)
    text: str = await invoke(partial(_shown, result.printed, shows_keys, will_wait), uuid4().hex)
    failures = filter(None, (result.failure + (if_late if result.is_late else ""), outcome.refusal))
    errors = [f"[{failure}]" for failure in failures]
    if notes := [*errors, *filter(None, [outcome.note])]:
        text = "\n".join([text.rstrip(), *notes]).lstrip("\n")
    return Output(text or "[no output]", error=bool(errors))


def _shown(printed: bytes, shows_keys: bool, will_wait: bool) -> str:
    """What an agent sees of an output. The hooks see it before it is cut or held, so it blocks."""
    text = printed.decode(errors="replace")
    if not shows_keys:  # one may come out of an archive, or be read with no sandbox
        text = without_private_keys(text)
    return _ends(screened(text)) if will_wait or byte_size(text) > 2 * SHOWN else text


def _ends(text: str) -> str:
    data = text.encode(errors="replace")
    if (cut := len(data) - 2 * SHOWN) <= 0:
        return text
    gap = f"\n[{cut:,} bytes left out. Send the output to a file in $SCRATCH to see parts.]\n"
    return data[:SHOWN].decode(errors="ignore") + gap + data[-SHOWN:].decode(errors="ignore")
