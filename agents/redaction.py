"""Taking secrets out of what a server said, before it is logged or stored."""

import os
import re
from collections.abc import Iterable

MAX_MESSAGE = 400


def one_line(text: str, secrets: Iterable[object] = ()) -> str:
    """`text` made fit for a log. Servers echo keys, and URLs hold passwords."""
    keys = [value for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN"))]
    for secret in (*secrets, *keys):
        if isinstance(secret, str) and len(secret) >= 8:
            text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    text = re.sub(r"(?<=[?&]key=)[^&\s]+|\bsk-[\w*-]{8,}", "***", text)
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())[:MAX_MESSAGE]
