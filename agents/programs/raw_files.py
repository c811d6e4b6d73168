"""Files as they are saved, for a program's `open` and `os`. All passes the executor as text."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from jitney.agents.files.encoding import detect, unix_newlines
from jitney.agents.files.mount import Mount
from jitney.agents.files.paths import printable
from jitney.agents.files.source import Entry, File, Folder, Other
from jitney.agents.files.text import MAX_BYTES, SOURCE
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Content, Output, stable_text
from jitney.errors import ToolError

LINK = "/."
"""After a name in a listing, it marks a link to a folder, which a walk does not enter."""
_TEXT = re.compile(rb"(?:[\t\n\r -~]|[\xc2-\xf4][\x80-\xbf]{1,3}){8,}+")


def opened(tree: Tree, path: str, *, for_hooks: bool) -> Output:
    """A file's bytes. Its text is made only `for_hooks`, as that may take long."""
    mount, real, _ = tree.locate(path.removesuffix(SOURCE))
    data = mount.real_bytes(real)
    text, codec = _text_for_hooks(mount, real, data) if for_hooks else ("", "")
    return Output(text, stable=stable_text(data), content=Content(data, codec))


def after_hooks(path: str, output: Output) -> Output:
    """The file as the hooks leave it. No bytes can be made from a document's changed text."""
    if not (output.content and output.masked):
        return output
    if not output.content.codec:
        message = f"A hook changes the text of {path}, so it cannot be opened. Use read(path)."
        return Output(message, error=True)
    return replace(output, content=Content(output.text.encode(output.content.codec, "replace")))


def status(tree: Tree, path: str, *, dated: bool) -> Output:
    mount, inner, _ = tree.route(path)
    # `locate` would search the whole workspace for near names.
    found = mount.source.stat(mount.resolve(inner) if mount.has(inner) else mount.follow(inner))
    if dated:
        date = found.mtime_ns if isinstance(found, File) else 0
        return Output(str(date), value=date)
    if isinstance(found, Folder):
        return Output("a folder", value={"is_file": False, "size": 0})
    size = found.size if isinstance(found, File) else 0
    return Output(f"a file of {size} bytes", value={"is_file": True, "size": size})


def names(tree: Tree, path: str) -> Iterator[str]:
    """All that lies directly in a folder, ignored or not. The name of a folder ends in a slash."""
    mount, real, _ = tree.locate(path)
    if not mount.is_folder(real):
        raise ToolError(f"{path} is not a folder.")
    folder = Folder(real and f"{real}/")
    for entry in mount.children(folder):
        if (ending := _ending(mount, entry)) is not None:
            yield printable(entry[0][len(folder.prefix) :]) + ending


def _ending(mount: Mount, entry: Entry) -> str | None:
    if not isinstance(entry, Other):
        return ""
    if entry.why == "unreadable":
        raise ToolError(f"{entry.path} cannot be read.")
    if entry.why != "link" or not mount.has(entry.path):
        return None
    return LINK if mount.is_folder(mount.resolve(entry.path)) else ""


def _text_for_hooks(mount: Mount, real: str, data: bytes) -> tuple[str, str]:
    """All the text that a program could find in a file, and its encoding if it is plain text."""
    if not data.startswith(b"%PDF-") and (encoding := detect(data)):
        codec = "utf-8" if encoding.codec == "ascii" else encoding.codec
        marked = {"utf-8": "utf-8-sig"}.get(codec, codec[:6]) if encoding.mark else codec
        return unix_newlines(encoding.decode(data)), marked
    with suppress(ToolError):
        return mount.real_text(real), ""
    return "\n".join(map(_readable, _members(data) or [data])), ""


def _members(data: bytes) -> list[bytes]:
    """The files in a zip archive. Any other file has none."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return []
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ToolError("The archive unpacks to more than the hooks can be shown.")
        return [archive.read(member) for member in archive.infolist()]


def _readable(data: bytes) -> str:
    """The runs of text among other bytes, such as the rows of a database."""
    return "\n".join(run.decode(errors="replace") for run in _TEXT.findall(data))
