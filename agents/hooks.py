"""Hooks: the user's code between an agent and the world.

They act on what enters the journal, once, and never on a request. So the view stays a pure function
of the journal, and what a hook took out is in neither.
"""

import asyncio
import copy
import json
import uuid
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from jitney.agents.blocks import Json
from jitney.agents.files.screening import screening
from jitney.agents.redaction import without_secrets
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError, UsageError
from jitney.log import log, log_traceback

T = TypeVar("T")


class Hook:
    """A check or a change of what passes in and out of agents. Override any method, sync or async.

    An exception other than those named here stops the run, with nothing let through.
    """

    def on_input(self, text: str, context: ToolContext) -> str | Awaitable[str]:
        """Given each text from outside that is not a tool's result. Returns the text."""
        return text

    def before_tool(
        self, name: str, arguments: dict[str, Any], context: ToolContext
    ) -> dict[str, Any] | Awaitable[dict[str, Any]]:
        """Returns the call's arguments. Raise ToolError to refuse the call."""
        return arguments

    def after_tool(
        self, name: str, arguments: dict[str, Any], text: str, context: ToolContext
    ) -> str | Awaitable[str]:
        """Given each result, errors too. Returns the text. Raise ToolError to make it an error."""
        return text

    def on_output(self, text: str, context: ToolContext) -> str | Awaitable[str]:
        """Given an answer or finding. Returns the text. Raise ToolError to send the agent back."""
        return text


class HookFailed(UsageError):
    """The error for a hook that raised what it should not, or returned the wrong type."""


def check_hooks(hooks: object) -> None:
    if not isinstance(hooks, list | tuple) or not all(isinstance(hook, Hook) for hook in hooks):
        raise UsageError(
            f"hooks takes a list of instances of Hook, as in hooks=[Redact()], not {hooks!r:.80}."
        )


def each_once(hooks: Iterable[Hook]) -> list[Hook]:
    return list({id(hook): hook for hook in hooks}.values())


class Hooks:
    """An agent's hooks, in the order in which they run. Each gets what the one before returned."""

    def __init__(self, hooks: Sequence[Hook] = ()) -> None:
        self._hooks = each_once(hooks)
        self.names = [type(hook).__name__ for hook in self._hooks]

    def has(self, method: str) -> bool:
        return bool(self._with(method))

    async def on_input(self, text: str, context: ToolContext) -> str:
        for hook in self._with("on_input") if text else ():
            text = await _call(hook, "on_input", str, text, context)
        return text

    async def before_tool(self, name: str, arguments: Json, context: ToolContext) -> Json:
        for hook in self._with("before_tool"):
            given = copy.deepcopy(arguments)  # it may change them in place
            arguments = await _call(hook, "before_tool", dict, name, given, context)
            _check_json(hook, arguments)
        return arguments

    async def after_tool(self, name: str, arguments: Json, text: str, context: ToolContext) -> str:
        for hook in self._with("after_tool"):
            given = copy.deepcopy(arguments)
            text = await _call(hook, "after_tool", str, name, given, text, context)
        return text

    async def on_output(self, text: str, context: ToolContext) -> str:
        for hook in self._with("on_output"):
            text = await _call(hook, "on_output", str, text, context)
        return text

    def _with(self, method: str) -> list[Hook]:
        default = getattr(Hook, method)
        return [h for h in self._hooks if getattr(getattr(h, method), "__func__", h) is not default]


class HookScreen:
    """The `after_tool` hooks of one call, for the whole texts of which its tool shows a part."""

    def __init__(self, hooks: Hooks, name: str, arguments: Json, context: ToolContext) -> None:
        self._hooks = hooks
        self._name = name
        self._arguments = arguments
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._failure: HookFailed | None = None
        self._is_over = False
        self.has_changed = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The scope of the call. A hook that failed stops the run, whatever the tool caught."""
        try:
            with screening(self._screen if self._hooks.has("after_tool") else None):
                yield
        finally:
            self._is_over = True
            if self._failure:
                raise self._failure

    def _screen(self, text: str, path: str) -> str:
        if self._is_over:  # the tool's thread has outlived a cancel
            raise ToolError("The call has ended.")
        arguments = self._arguments | ({"path": path} if path else {})
        asking = self._hooks.after_tool(self._name, arguments, text, self._context)
        try:
            changed = asyncio.run_coroutine_threadsafe(asking, self._loop).result()
        except HookFailed as failure:
            self._failure = failure
            raise
        self.has_changed |= changed != text
        return changed


def _check_json(hook: Hook, arguments: Json) -> None:
    try:
        json.dumps(arguments)
    except (TypeError, ValueError) as error:
        raise HookFailed(
            f"The hook {type(hook).__name__}.before_tool returned arguments that cannot be stored: "
            f"{error}. Have it return only what JSON holds, then resume the run."
        ) from None


async def _call(hook: Hook, method: str, returns: type[T], *arguments: object) -> T:
    name = f"{type(hook).__name__}.{method}"
    try:
        result = await invoke(partial(getattr(hook, method), *arguments), uuid.uuid4().hex)
    except Exception as error:
        if isinstance(error, ToolError) and method != "on_input":
            raise ToolError(without_secrets(str(error))) from error
        # A run's reason is stored, and the error's words may quote what the hook was to take out.
        log_traceback()
        log.warning("hook failed", hook=name, cause=without_secrets(str(error)))
        raise HookFailed(
            f"The hook {name} raised {type(error).__name__}, so nothing was let through. The log "
            "has its message. Mend it, then resume the run."
        ) from None
    if not isinstance(result, returns):
        raise HookFailed(
            f"The hook {name} returned {type(result).__name__}, so nothing was let through. Have "
            f"it return a {returns.__name__}, then resume the run."
        )
    return result
