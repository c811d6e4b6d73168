"""Content blocks: the JSON of which requests and replies are made, as the Messages API has it."""

import json
import re
from typing import Any

Json = dict[str, Any]
_SURROGATE = re.compile("[\ud800-\udfff]")


def text_of(block: Json) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use":
            return f"{block['name']} {json.dumps(block['input'], ensure_ascii=False)}"
        case "tool_result":
            content = block["content"]
            return content if isinstance(content, str) else "\n".join(map(text_of, content))
    return ""


def clean(value: Any) -> Any:
    """The value without lone surrogates, which no request can carry."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {clean(key): clean(item) for key, item in value.items()}
    return [clean(item) for item in value] if isinstance(value, list) else value
