"""HTML, through html-to-markdown."""

import re
from collections.abc import Iterator
from html import unescape

from jitney.agents.files.converters.common import LOWERED, RAISED, without_data
from jitney.extras import require


def html(data: bytes) -> Iterator[str]:
    """`data` is UTF-8, whatever the page declares."""
    library, markup = require("html_to_markdown", "docs"), data.decode()
    options = library.ConversionOptions(
        sup_symbol=RAISED,
        sub_symbol=LOWERED,
        strip_tags=["b", "strong", "i", "em"],  # their stars would split a phrase for grep
        exclude_selectors=["svg"],
        compact_tables=True,
        extract_metadata=False,
        hidden_content="all",  # such as tabs and folded answers
        preprocessing=library.PreprocessingOptions(enabled=False),  # it drops menus and forms
    )
    if title := re.search(r"(?i)<title>([^<]+)</title>", markup):
        yield " ".join(unescape(title[1]).split())
    yield without_data(library.convert(markup, options).content or "").strip()
