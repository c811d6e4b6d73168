"""A tool call that a model wrote as text, as happens when its server fails to parse it."""

import re
from collections.abc import Collection

_FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
_NAMED = r'\s*\[?\s*\{\s*"name"\s*:\s*"'
_CALL = re.compile(
    rf"""(?:
        ^[ ]*(?:<tool_call>|<\|python_tag\|>|\[TOOL_CALLS\])(?:{_NAMED}|\s*(?:<function=)?)
        | ^[ ]*(?:<function=|<invoke[ ]name=")
        | \A{_NAMED}(?=[\w-]+"\s*,\s*"(?:arguments|parameters)"\s*:)
    )([\w-]+)""",
    re.VERBOSE | re.MULTILINE,
)


def is_written_call(text: str, tools: Collection[str]) -> bool:
    """The text ends in a call of one of `tools`. One in a code fence, or amid prose, is a quote."""
    if not text.rstrip().endswith((">", "}", "]")):
        return False
    return any(name in tools for name in _CALL.findall(_FENCED.sub("", text)))
