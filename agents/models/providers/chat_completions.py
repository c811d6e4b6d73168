"""The reasoning that servers add to OpenAI's Chat Completions, and want sent back.

LangChain drops these fields both ways and has no setting for them. So a call's chat model gets a
client that sees the request and the reply. It relies on which methods LangChain calls, which is
why the version of langchain-openai is pinned.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

from langchain_core.messages import BaseMessage

from jitney.agents.blocks import Json
from jitney.agents.models.reasoning import DETAILS

SIGNATURES = "extra_content"
"""Gemini's thought signatures. A message keeps them by the id of their call."""


class ReasoningClient:
    """The `async_client` of a chat model, for one call.

    `blank` is the reasoning to send for a reply that has none.
    """

    def __init__(self, completions: Any, messages: list[BaseMessage], blank: str | None) -> None:
        self._completions = completions
        self._replies = [message.additional_kwargs for message in messages if message.type == "ai"]
        self._blank = blank
        self._heard: Json = {}
        self.with_raw_response = SimpleNamespace(create=self._create)

    def take(self) -> Json:
        """The reasoning that has come since the last take, as a message's `additional_kwargs`."""
        heard = self._heard
        self._heard = {}
        return heard

    async def _create(self, **payload: Any) -> Any:
        sent = [message for message in payload["messages"] if message["role"] == "assistant"]
        for message, kept in zip(sent, self._replies, strict=False):
            self._restore(message, kept)
        response = await self._completions.with_raw_response.create(**payload)
        if payload.get("stream"):
            stream = self._opened(response.parse())
            return SimpleNamespace(headers=response.headers, parse=lambda: stream)
        for choice in response.parse().choices or ():
            self._hear(choice.message)
        return response

    def _restore(self, message: Json, kept: Json) -> None:
        if thought := kept.get("reasoning_content", self._blank):
            message["reasoning_content"] = thought
        if details := kept.get("reasoning_details"):
            message["reasoning_details"] = details
        for call in message.get("tool_calls", ()):
            if signature := kept.get(SIGNATURES, {}).get(call["id"]):
                call[SIGNATURES] = signature

    @asynccontextmanager
    async def _opened(self, stream: Any) -> AsyncIterator[AsyncIterator[Any]]:
        async with stream:
            yield self._chunks(stream)

    async def _chunks(self, stream: Any) -> AsyncIterator[Any]:
        async for chunk in stream:
            for choice in chunk.choices or ():
                self._hear(choice.delta)
            yield chunk

    def _hear(self, part: Any) -> None:
        if thought := getattr(part, "reasoning_content", None):
            self._heard["reasoning_content"] = thought
        if details := getattr(part, "reasoning_details", None):
            self._heard[DETAILS] = [details]
        for call in getattr(part, "tool_calls", None) or ():
            if call.id and (signature := getattr(call, SIGNATURES, None)):
                self._heard.setdefault(SIGNATURES, {})[call.id] = signature
