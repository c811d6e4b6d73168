"""A reply of Anthropic's Messages API, put together from its events."""

from jitney.agents.blocks import Json
from jitney.agents.models.protocol import Reply, Transient, Usage, tool_input
from jitney.agents.models.tariff import Tariff, long_share
from jitney.agents.redaction import one_line


class StreamedReply:
    """A reply as its events arrive. Blocks keep their wire form, so they can be sent back."""

    def __init__(self) -> None:
        self.begun = self._ended = False
        self._stop: str | None = None
        self._stop_detail = ""
        self._usage: Json = {}
        self._headers: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def add(self, event: Json) -> str | None:
        """Take one event, and return the text to show for it, if any."""
        match event["type"]:
            case "content_block_delta":
                index = event["index"]
                delta = event["delta"]
                if delta["type"] == "citations_delta":
                    block = self._blocks[index]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                for key in ("text", "partial_json", "thinking", "signature"):
                    if key in delta:
                        self._pieces.setdefault((index, key), []).append(delta[key])
                return delta.get("text") or None
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "message_start":
                message = event["message"]
                self.begun = True
                self._blocks = dict(enumerate(message.get("content") or ()))
                self._note(message, message)
                return ""
            case "message_delta":
                self._note(event["delta"], event)
            case "message_stop":
                self._ended = True
            case "headers":
                self._headers = dict(event["headers"].items())
        return None

    def _note(self, ending: Json, counted: Json) -> None:
        self._stop = ending.get("stop_reason") or self._stop
        if isinstance(details := ending.get("stop_details"), dict):
            words = (str(details[key]) for key in ("category", "explanation") if details.get(key))
            self._stop_detail = one_line(": ".join(words))
        self._usage |= {name: n for name, n in (counted.get("usage") or {}).items() if n}

    def finish(self) -> Reply:
        if not self.begun:
            raise Transient("the server's answer held no message; check the base URL")
        if not self._ended or self._stop is None or {i for i, _ in self._pieces} - {*self._blocks}:
            raise Transient("the reply broke off before its end", billed=True)
        for (index, key), pieces in self._pieces.items():
            block = self._blocks[index]
            whole = "".join(pieces)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + whole
            elif whole.strip():
                block["input"] = tool_input(whole)
        for block in self._blocks.values():
            if block["type"] == "tool_use":
                block.setdefault("input", {})
        usage = Usage(
            input=self._usage.get("input_tokens", 0),
            cache_read=self._usage.get("cache_read_input_tokens", 0),
            cache_write=self._usage.get("cache_creation_input_tokens", 0),
            output=self._usage.get("output_tokens", 0),
        )
        content = [self._blocks[i] for i in sorted(self._blocks)]
        tariff = Tariff.of_reply(self._usage, long_share(self._usage.get("cache_creation", {})))
        return Reply(content, self._stop, usage, self._headers, self._stop_detail, tariff)


def whole_reply(message: Json) -> Reply:
    """The reply that a message is, which was not streamed."""
    draft = StreamedReply()
    draft.add({"type": "message_start", "message": message})
    draft.add({"type": "message_stop"})
    return draft.finish()
