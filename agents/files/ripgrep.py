"""ripgrep as a sieve. It only rules files out, so results are the same without it.

Its dialect and its decoding are not ours, so it never gets the pattern. It looks for ASCII text
that every match must hold, which has the same bytes in all encodings but UTF-16 and UTF-32.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from jitney.agents.files import documents
from jitney.agents.files.source import File
from jitney.agents.files.text import MAX_BYTES, suffix

MIN_FILES = 200
"""Below this, to start a process costs more than it saves."""
_ARGUMENT_BYTES = 200_000
_CONVERTED = documents.KINDS | documents.HTML | {".gz"}
_OPTIONS = "--no-config --files-without-match --null --text --no-unicode --encoding=none"
_TOKEN = re.compile(
    r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?:\?(?::|<?[=!]))?|.)((?:[*+?]|\{[\d,]+\})*)", re.DOTALL
)
"""An escape, a set, the start of a group, or one character; and then its repeats."""
_LITERAL = re.compile(r"(?![.^$|()])[ -~]|\\(?!\w)[ -~]")
_UNKNOWN = re.compile(r"\\[^\WAbBdDnrsStwWZ]|\([*?](?!:|<?[=!])")
"""Syntax that changes what the characters after it mean, as in \\x41 or (?x)."""


def candidates(root: Path, files: list[File], pattern: str) -> list[File]:
    """`files`, less some in which `pattern` cannot match."""
    program = shutil.which("rg") if pattern and len(files) >= MIN_FILES else None
    if not program or not (sieve := _sieve(pattern)):
        return files
    plain = [f.path for f in files if f.size <= MAX_BYTES and suffix(f.path) not in _CONVERTED]
    ruled_out: set[str] = set()
    for batch in _batches([path for path in plain if path != "-"]):
        try:
            result = subprocess.run(
                [program, *_OPTIONS.split(), f"--regexp={sieve}", "--", *batch],
                cwd=root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=20,
            )
        except (OSError, subprocess.TimeoutExpired):
            break
        ruled_out.update(os.fsdecode(result.stdout).split("\0")[:-1])
    return [file for file in files if file.path not in ruled_out]


def _batches(paths: list[str]) -> Iterator[list[str]]:
    count = sum(map(len, paths)) // _ARGUMENT_BYTES + 1
    return filter(None, (paths[start::count] for start in range(count)))


def _sieve(pattern: str) -> str | None:
    if re.search(r"\[[^\]]*(\[|--|&&|\|\||~~)|\[:|(?<!\\)(\\\\)*\{(?!\d+(,\d*)?\})", pattern):
        return None  # nested sets and fuzzy matching
    flags = re.match(r"(\(\?[ims]+\))*", pattern)
    assert flags
    tokens = _TOKEN.findall(pattern, flags.end())
    if any(_UNKNOWN.match(atom + repeats) for atom, repeats in tokens):
        return None
    needles = _needles(iter(tokens))
    if not all(needles):
        return None
    any_case = "i" in flags[0]

    def spell(letter: str) -> str:
        if any_case and letter in "iksIKS":  # these have other cases outside ASCII
            return rf"(?:{letter}|[\x80-\xff].{{0,3}})"
        return rf"\x{ord(letter):02x}"

    choices = ["".join(map(spell, needle)) for needle in needles]
    # A PDF may have any name. A NUL means UTF-16 or UTF-32, or a binary file, which grep names.
    choices += ["%PDF-", r"\x00"]
    return "(?i)" * any_case + "|".join(choices)


def _needles(tokens: Iterator[tuple[str, str]]) -> list[str]:
    """Strings of which any match of a group holds one. An empty one rules nothing out."""
    branches = [[""]]
    run = ""
    for atom, repeats in tokens:
        run = run + atom[-1] if _LITERAL.fullmatch(atom) and not repeats else ""
        found = [run]
        if atom == "|":
            branches.append([""])
        elif atom == ")":
            if repeats not in ("", "+"):
                return [""]
            break
        elif atom.startswith("("):
            inside = _needles(tokens)
            found = inside if atom in ("(", "(?:") else found  # the others only look around
        branches[-1] = max(branches[-1], found, key=lambda needles: min(map(len, needles)))
    return [needle for branch in branches for needle in branch]
