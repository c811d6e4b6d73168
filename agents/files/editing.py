"""`write` and `edit`. A file keeps its encoding, its newlines and all bytes outside the change."""

import re
from collections.abc import Callable
from contextlib import suppress

from jitney.agents.files import documents
from jitney.agents.files.encoding import Encoding, byte_size, detect, split_lines, unix_newlines
from jitney.agents.files.paths import check_new_path, printable
from jitney.agents.files.text import BINARY, SOURCE, human_size, not_text, suffix
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.tool_output import Output
from jitney.errors import ToolError


def write(tree: Tree, path: str, text: str) -> Output:
    def change_bytes(real: str, old: bytes | None) -> bytes:
        if not old or suffix(real) == ".ipynb":
            return _encode(real, text, _encoding(real, b""))
        encoding = _encoding(real, old)
        new = _with_newlines(text, encoding.decode(old)) if "\r" not in text else text
        with suppress(UnicodeEncodeError):
            return encoding.mark + new.encode(encoding.codec)
        return _encode(real, new, Encoding("utf-8"))

    if path.endswith("/"):
        raise ToolError(f"{path} is a folder. Name a file.")
    name = _update(tree, path, lambda _: text, change_bytes)
    return Output(f"Wrote {name} ({len(split_lines(text))} lines, {human_size(byte_size(text))}).")


def edit(tree: Tree, path: str, old: str, new: str) -> Output:
    if not old:
        raise ToolError("old is empty. Quote the text to replace, or use write.")
    line = 0

    def plan(text: str) -> tuple[int, int, str]:
        nonlocal line
        start, end = _find(path, text, old)
        line = unix_newlines(text[:start]).count("\n") + 1
        nearby = text[start:] if re.search("[\r\n]", text[start:]) else text
        return start, end, _with_newlines(unix_newlines(new), nearby)

    def change_text(text: str | None) -> str:
        if text is None:
            raise ToolError(f"{path} is not a file. Use write to make one.")
        start, end, replacement = plan(text)
        return text[:start] + replacement + text[end:]

    def change_bytes(real: str, data: bytes | None) -> bytes:
        if data is None or suffix(real) == ".ipynb":
            raise ToolError(f"{path} cannot be edited in place. Use write.")
        encoding = _encoding(real, data)
        body = data[len(encoding.mark) :]
        errors = "surrogatepass" if re.match("utf-(16|32)", encoding.codec) else "surrogateescape"
        try:
            text = body.decode(encoding.codec, errors)
        except UnicodeDecodeError as error:
            raise ToolError(f"{path} is damaged {encoding.codec} text. Use write.") from error
        start, end, replacement = plan(text)
        # Spliced, since some encodings have two spellings of one character.
        before, through = (len(text[:at].encode(encoding.codec, errors)) for at in (start, end))
        return encoding.mark + body[:before] + _encode(real, replacement, encoding) + body[through:]

    tree.locate(path)  # for its near names
    name = _update(tree, path, change_text, change_bytes)
    return Output(f"Edited {name} at line {line}.")


def _update(
    tree: Tree,
    path: str,
    change_text: Callable[[str | None], str],
    change_bytes: Callable[[str, bytes | None], bytes],
) -> str:
    owner, inner, prefix = tree.route(path)
    if isinstance(owner, Workspace):
        if prefix:
            raise ToolError(f"{prefix} is read-only. Write under /notes.")
        return printable(owner.update(inner.removesuffix(SOURCE), change_bytes))
    if not inner or ".." in path.replace("\\", "/").split("/"):
        raise ToolError(f"Name a file in {prefix}, without '..'.")
    check_new_path(inner)
    owner.update(inner, change_text)
    return prefix + inner


def _find(path: str, text: str, old: str) -> tuple[int, int]:
    """Where `old`, as `read` shows it, is in a text that has its own newlines and bad bytes."""
    shown = re.sub("[\udc80-\udcff]", "\ufffd", unix_newlines(text))
    old = re.sub("[\udc80-\udcff]", "\ufffd", unix_newlines(old))
    start = shown.find(old)
    if start < 0:
        raise ToolError(f"old is not in {path}. {_hint(path, shown, old)}")
    if (second := shown.find(old, start + 1)) >= 0:
        lines = " and ".join(str(shown.count("\n", 0, at) + 1) for at in (start, second))
        raise ToolError(f"old occurs more than once, first at lines {lines}. Quote more around it.")

    def unshown(position: int) -> int:
        for pair in re.finditer("\r\n", text):
            if pair.start() >= position:
                break
            position += 1
        return position

    return unshown(start), unshown(start + len(old))


def _hint(path: str, text: str, old: str) -> str:
    if re.match(r"\d+\t", old):
        return "Leave out the line numbers that read adds."
    if "".join(old.split()) in "".join(text.split()):
        return "It differs only in white space: copy it exactly as read shows it."
    if suffix(path) in documents.HTML | {".eml", ".rtf"}:
        return f"Copy it from the markup: read {path}{SOURCE}."
    return "Read the file again, and copy the text exactly."


def _with_newlines(text: str, like: str) -> str:
    newline = re.search("\r\n?|\n", like)
    return text.replace("\n", newline[0]) if newline else text


def _encoding(path: str, data: bytes) -> Encoding:
    if suffix(path) in BINARY | documents.NEVER_TEXT or data.startswith(b"%PDF-"):
        raise ToolError(f"{path} is not a plain text file. Write to one, such as a .md file.")
    if (encoding := detect(data)) is None:
        raise not_text(path, len(data), data)
    return encoding


def _encode(path: str, text: str, encoding: Encoding) -> bytes:
    try:
        return text.encode(encoding.codec)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{path} is in {encoding.codec}, which has no {text[error.start]!r}. Use another"
            " character."
        ) from error
