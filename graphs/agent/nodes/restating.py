"""An answer joined with a later reply, so that no part of it is lost and none is said twice."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

SIMILAR = 0.8
"""How alike two sentences must be, in their words, for one to restate the other."""
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[\u3002\uff01\uff1f]|$)", re.MULTILINE)
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")

_Words = tuple[str, ...]


def joined(draft: str, reply: str, citations: Sequence[str], *, reply_cites: bool) -> str:
    """The answer after a reply. `citations` are those of both texts, which may differ freely."""
    old = _sentences(draft, citations)
    unused = [words for _, words in _sentences(reply, citations)]
    reworded = []
    for text, words in old:
        if words in unused:
            unused.remove(words)
        else:
            reworded.append((text, words))
    left_out = []
    for text, words in reworded:
        if match := next((new for new in unused if _restates(new, words)), None):
            unused.remove(match)
        else:
            left_out.append(text)
    if 2 * len(left_out) < len(old):
        return "\n\n".join([reply, *left_out])
    return f"{draft}\n\n{reply}" if reply_cites else draft


def _sentences(text: str, citations: Sequence[str]) -> list[tuple[str, _Words]]:
    """Each sentence or line, with its words outside citations."""
    longest_first = sorted(set(citations), key=len, reverse=True)
    cited = re.compile("|".join(map(re.escape, longest_first)) or "$")
    found = []
    for sentence in _SENTENCE.findall(text):
        if words := tuple(_WORD.findall(cited.sub(" ", sentence).casefold())):
            found.append((sentence, words))
    return found


def _restates(new: _Words, old: _Words) -> bool:
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    return set(old) <= set(new) or (matcher.quick_ratio() >= SIMILAR and matcher.ratio() >= SIMILAR)
