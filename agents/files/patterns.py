"""Patterns of paths: the rules of .gitignore files, and the globs that agents give."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from unicodedata import normalize

import regex

from jitney.errors import ToolError

ALWAYS_IGNORED = frozenset({".git", ".hg", ".svn", ".venv", "__pycache__", "node_modules"})

IgnoreRule = Callable[[str], bool | None]
Rules = tuple[tuple[str, IgnoreRule], ...]
"""Each ignore file's folder, as a prefix of paths, and its verdict. Innermost first."""


@lru_cache(maxsize=256)
def parse_ignore(text: str) -> IgnoreRule:
    from pathspec import GitIgnoreSpec

    lines = []
    for line in text.split("\n"):
        with suppress(ValueError, re.error):  # git skips a line that it cannot parse
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    spec = GitIgnoreSpec.from_lines(lines)
    return lru_cache(maxsize=2**17)(lambda path: spec.check_file(path).include)


def is_ignored(rules: Rules, path: str) -> bool:
    """`path` ends with a slash if it is a folder."""
    for prefix, verdict in rules:
        if (ignored := verdict(path[len(prefix) :])) is not None:
            return ignored
    return False


def split_glob(path: str, glob: str) -> tuple[str, str]:
    """The folder and the glob that are meant. A path may hold a glob, and a glob a whole path."""
    if glob.startswith("/"):
        path = glob
        glob = ""
    if glob or "*" not in path:
        return path, glob
    folder, slash, _ = path.partition("*")[0].rpartition("/")
    rest = path[len(folder + slash) :]
    return folder, f"./{rest}" if slash else rest


def glob_matcher(glob: str, folder: str) -> Callable[[str], bool]:
    """A test of paths under `folder`. A glob without a slash matches a name at any depth."""
    glob = normalize("NFC", glob).replace("\\", "/")
    excludes = glob.startswith("!")
    anywhere = "" if "/" in glob.rstrip("/") else "(?:.*/)?"
    glob = glob.removeprefix("!").removeprefix("./")
    start = len(folder) + 1 if folder else 0
    inside = ".*" if glob.endswith("/") else "(?:/.*)?" if "*" not in glob or excludes else ""
    try:
        pattern = regex.compile(f"(?s){anywhere}(?:{_translate(glob)}){inside}")
    except regex.error as error:
        raise ToolError(f"{glob} is not a valid glob. Try one like src/**/*.py.") from error

    def matches(path: str) -> bool:
        try:
            forms = {normalize("NFC", form) for form in (path[start:], path)}
            found = any(pattern.fullmatch(form, timeout=1) for form in forms)
        except TimeoutError:
            raise ToolError(f"The glob {glob} is too slow. Use fewer stars.") from None
        return found != excludes

    return matches


def _translate(glob: str) -> str:
    def piece(token: str) -> str:
        if token[0] == "{" and len(token) > 1:
            return f"(?:{'|'.join(map(_translate, token[1:-1].split(',')))})"
        if token[0] == "[" and len(token) > 1:  # a class, or a folder such as [...slug]
            negation = "^" if token[1] in "!^" else ""
            members = regex.escape(token[1 + len(negation) : -1]).replace(r"\-", "-")
            either = f"{regex.escape(token)}|[{negation}{members}]"
            with suppress(regex.error):
                return regex.compile(f"(?:{either})").pattern
        wild = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        return wild.get(token) or regex.escape(token)

    return "".join(map(piece, regex.findall(r"(?s)\*\*/?|\{[^{}]*\}|\[[^\][/]+\]|.", glob)))
