"""Guessing an encoding that is not Unicode.

charset-normalizer needs a few hundred letters of prose, and many files have a name or a comment.
So the plain cases are settled by rule: East Asian text, and then Western text.
"""

import re
from functools import lru_cache

_SAMPLE = 4096

# For each codec: the core of its standard, and the codes there of its everyday characters.
_EAST_ASIAN = {
    "cp932": ("shift_jis", rb"[\x81-\x83\x88-\x98]."),
    "euc_jp": ("euc_jp", rb"[\xa1\xa3-\xa5\xb0-\xcf]."),
    "cp949": ("euc_kr", rb"[\xa1\xa3\xb0-\xc8]."),
    "gb18030": ("gb2312", rb"[\xa1\xa3\xb0-\xd7]."),
    "cp950": ("big5", rb"[\xa1\xa4-\xc6]."),
}
_OTHERS = (
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 874, 866)),
    *("koi8_r", "mac_roman", *_EAST_ASIAN),
)


def guess(data: bytes) -> str:
    """Only the lines that are not ASCII tell encodings apart."""
    sample = bytearray()
    for found in re.finditer(rb"[\x80-\xff][^\r\n]*", data):
        lead = re.split(rb"[\r\n]", data[max(0, found.start() - 40) : found.start()])[-1]
        sample += lead + found[0][:_SAMPLE] + b"\n"
        if len(sample) > _SAMPLE:
            break
    return _guess(bytes(sample))


@lru_cache(maxsize=256)
def _guess(sample: bytes) -> str:
    latin = sample.decode("cp1252", "replace")
    if _is_western(latin):
        # These three are Turkish letters, unless acute accents show that the text is Icelandic.
        return (
            "cp1254" if re.search("[ýÝþÞð]", latin) and not re.search("[áíóú]", latin) else "cp1252"
        )
    return _east_asian(sample) or _by_statistics(sample)


def _is_western(text: str) -> bool:
    """Accents come one or two at a time, and signs stay out of words."""
    odd = re.findall(
        r"[^\x00-\x7f\xa0«»“”„…]{3,}|\ufffd|ý(?=.*[áí])|[áí].*ý"
        r"|[^\W\d](?:[¡-¬®-³µ¶¸-¿×÷ƒ†‡ˆ‰‹›˜]|[øìèù](?=[ík])|(?<=[a-z])[À-ÞŠŒŽŸ])[^\W\d]"
        r"|(?<![A-Za-z])[^\x00-\x7f\xa0«»“”„…]{2}(?![A-Za-z])|[‚ƒ][@-~]",
        text,
    )
    return len(odd) * 30 < len(text) - len(text.encode("ascii", "ignore"))


def _east_asian(sample: bytes) -> str | None:
    scores = {}
    for codec, (core, everyday) in _EAST_ASIAN.items():
        text = sample.decode(codec, "replace").removesuffix("\ufffd\n")
        letters = [letter for letter in text if not letter.isascii()]
        if not letters or text.count("\ufffd") * 50 > len(letters):
            continue
        common = sum(bool(re.fullmatch(everyday, c.encode(core, "ignore"))) for c in letters)
        scores[codec] = common / len(letters) + _bias(codec, text, letters)
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > 0.8 else None


def _bias(codec: str, text: str, letters: list[str]) -> float:
    """The EUC encodings share their codes. Kana tells Japanese, and spaces tell Korean."""
    if codec in ("cp932", "euc_jp"):
        return 0.1 if len(re.findall("[ぁ-ヿ]", text)) * 8 > len(letters) else -0.05
    if codec == "cp949":
        return 0.05 if re.search("[가-힣] [가-힣]", text) or len(letters) > 4 else -0.05
    return 0.0


def _by_statistics(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=list(_OTHERS), preemptive_behaviour=False).best()
    return best.encoding if best else "cp1252"
