"""Whether a quote is in some lines. White space is ignored, and an ellipsis stands for anything."""

import re

_GAP = re.compile(r"\[?(?:\.\.\.|…)\]?|\n")
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|[:|] )", re.MULTILINE)
_COMMENT = re.compile(r"^\s*(?:#+|//+|\*|--|>)", re.MULTILINE)
_JOINT = re.compile(r"""["'] *[+\\]?\n\s*\+? *[fbr]{0,2}["']""")
# A lower-case name beside `::`, or alone among brackets and commas.
_STAND_IN = re.compile(
    r"\b[a-z_]+(?=::)|(?<=::)[a-z_]+\b(?!\()|(?:(?<=[(\[{,])|(?<=, ))[a-z_]+(?=[)\]},])|<[a-z_ ]+>"
)


def is_shorthand(code: str, source: str) -> bool:
    """Whether `code` is in the source but for names that stand for something, as in `f(x, y)`."""
    outline = _STAND_IN.sub(lambda name: name[0] if name[0] in ("true", "false") else "…", code)
    return any(map(str.isalpha, outline)) and is_quoted(outline, source)


def is_quoted(quote: str, source: str) -> bool:
    quotes = (quote, _LINE_NUMBER.sub("", quote), quote.replace('\\"', '"').rstrip(".,;"))
    # A sentence that runs over several lines of a comment or a string is quoted without its marks.
    sources = (source, _COMMENT.sub("", source), _JOINT.sub("", source))
    return any(_holds(_squeezed(text), wanted) for text in sources for wanted in quotes)


def _holds(source: str, quote: str) -> bool:
    position = 0
    for piece in map(_squeezed, _GAP.split(quote)):
        at = source.find(piece, position)
        while at >= 0 and piece and (_splits(source, at) or _splits(source, at + len(piece))):
            at = source.find(piece, at + 1)
        if at < 0:
            return False
        position = at + len(piece)
    return True


def _splits(source: str, at: int) -> bool:
    """It is inside a number: `= 3` is no quote of `= 30`."""
    return 0 < at < len(source) and source[at - 1 : at + 1].isdigit()


def _squeezed(text: str) -> str:
    """Without white space, but for that between two numbers."""
    return "".join(re.sub(r"(?<=\d)\s+(?=\d)", "\0", text).split())
