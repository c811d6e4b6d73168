"""`read` and `outline`: a file in pages."""

import gzip
from difflib import get_close_matches

from jitney.agents.documents.formats import PdfText
from jitney.agents.files import documents, images, outline, web
from jitney.agents.files.encoding import byte_size, split_lines
from jitney.agents.files.paths import printable
from jitney.agents.files.screening import screened
from jitney.agents.files.text import IMAGES, SOURCE, Decoded, human_size, suffix
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Excerpt, Output, version_of
from jitney.errors import ToolError

PAGE_LINES = 300
PAGE_BYTES = 24 * 1024
LEADING_OUTLINE_BYTES = 2000
OUTLINE_BYTES = 12_000


def read(
    tree: Tree,
    path: str,
    offset: int = 1,
    limit: int = PAGE_LINES,
    column: int = 1,
    symbol: str = "",
    encoding: str = "",
    page: int | None = None,
) -> Output:
    if page is not None and (picture := _look_at(tree, path, page)):
        return picture
    content = _open(tree, path, fresh=offset <= 1 and column <= 1, encoding=encoding)
    if isinstance(content, Output):
        return content
    name, kind, text = content
    is_whole = not symbol and offset in (0, 1) and column <= 1 and _fits(text, limit)
    if not is_whole:  # the hooks see a whole one as the call's result
        text = screened(text, name)
    lines = split_lines(text)
    if not lines:
        return Output("[empty file]")
    others: list[outline.Symbol] = []
    if symbol:
        named, *others = _named(outline.symbols(kind, text), symbol, name)
        offset = offset if named.start < offset <= named.end else named.start
        limit = min(limit if limit > 0 else PAGE_LINES, named.end - offset + 1)
    first = max(1, offset if offset >= 0 else len(lines) + offset + 1)
    limit = min(limit, PAGE_LINES) if limit > 0 else PAGE_LINES
    column = max(1, column)
    if first > len(lines):
        raise ToolError(f"{printable(name)} ends at line {len(lines)}. Use a smaller offset.")
    if column > max(1, len(lines[first - 1])):
        raise ToolError(f"Line {first} ends at column {len(lines[first - 1])}.")

    wanted = lines[first - 1 : first - 1 + limit]
    wanted[0] = wanted[0][column - 1 :]
    fitting = _fit(wanted)
    last = first + len(fitting) - 1
    rows = [f"{number}\t{line}" for number, line in enumerate(fitting, first)]
    if is_cut := len(fitting[0]) < len(wanted[0]):
        rows.append(
            f"[line {first} of {len(lines)} has {len(lines[first - 1])} columns;"
            f" continue with offset={first} column={column + len(fitting[0])}]"
        )
    elif last < (named.end if symbol else len(lines)):
        rows.append(f"[{len(lines)} lines; continue with offset={last + 1}]")
    if others:
        rows.append(f"[also at lines {', '.join(f'{s.start}-{s.end}' for s in others[:20])}]")
    opens_large_file = (
        not symbol and (first, column, limit) == (1, 1, PAGE_LINES) and len(rows) > len(fitting)
    )
    head = ""
    if opens_large_file and (found := outline.symbols(kind, text)):
        head = f"[outline]\n{outline.render(found, LEADING_OUTLINE_BYTES)}\n[text]\n"
    if isinstance(text, Decoded):
        rows.append(f"[read as {text.guess}, a guess; pass encoding to overrule it]")
    version = "" if is_cut else version_of(text)  # a line counts as seen once its end was shown
    excerpt = Excerpt(name, first, last, row=head.count("\n"))
    return Output(head + "\n".join(rows), shown=(excerpt,), version=version)


def whole_text(tree: Tree, path: str) -> str:
    content = _open(tree, path, fresh=True)
    if isinstance(content, Output):
        raise ToolError(f"{path} is an image, which has no text.")
    return content[2]


def read_outline(tree: Tree, path: str) -> Output:
    content = _open(tree, path, fresh=True)
    if isinstance(content, Output):
        raise ToolError(f"{path} is an image. Use read.")
    name, kind, text = content
    text = screened(text, name)
    if found := outline.symbols(kind, text):
        return Output(outline.render(found, OUTLINE_BYTES))
    size = human_size(byte_size(text))
    return Output(f"No outline ({len(split_lines(text))} lines, {size}). Use read or grep.")


def _open(
    tree: Tree, path: str, *, fresh: bool, encoding: str = ""
) -> tuple[str, str, str] | Output:
    """A file's canonical path, a name that tells its kind, and its text; or an image."""
    if web.is_url(path):
        download = web.fetch(path, tree.hosts, fresh=fresh)
        if download.kind in IMAGES:
            return images.show(path, download.data)
        return path, download.kind, download.text(encoding)
    mount, inner, prefix = tree.locate(path)
    if mount.is_binary(inner) and suffix(inner) in IMAGES:
        return images.show(prefix + inner, mount.source.read(inner))
    return prefix + inner, inner, mount.real_text(inner, encoding)


def _look_at(tree: Tree, path: str, page: int) -> Output | None:
    """A page of a PDF or an image, as a picture. Models pass page 0 or 1 for any file."""
    if web.is_url(path):
        download = web.fetch(path, tree.hosts, fresh=False)
        if download.kind in IMAGES:
            return images.show(path, download.data, page)
        name = path
        text = download.text()
        data = download.data
    else:
        mount, inner, prefix = tree.locate(path)
        name = prefix + inner
        if mount.is_binary(inner) and suffix(inner) in IMAGES:
            return images.show(name, mount.source.read(inner), page)
        text = mount.real_text(inner)  # which refuses a file that is withheld
        data = mount.source.read(inner.removesuffix(SOURCE))
    if page == 0 or (page == 1 and not isinstance(text, PdfText)):
        return None
    if not isinstance(text, PdfText):
        raise ToolError(f"{printable(name)} is no PDF, so it has no pages to look at. Use offset.")
    if screened(text, name) != text:
        raise ToolError(
            f"A hook changes the text of {printable(name)}, and cannot change a picture of it."
            " Read it without page."
        )
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    picture = documents.page_picture(name, data, page, images.MAX_SIDE)
    return images.show_as(f"{printable(name)}, page {page}", picture)


def _fits(text: str, limit: int) -> bool:
    """All of a text fits in one page."""
    if len(text) >= PAGE_BYTES or byte_size(text) >= PAGE_BYTES:
        return False
    return len(split_lines(text)) <= (min(limit, PAGE_LINES) if limit > 0 else PAGE_LINES)


def _named(found: list[outline.Symbol], name: str, path: str) -> list[outline.Symbol]:
    """The symbols or headings of that name, which may be qualified, as in `Class.method`."""
    wanted = name.strip().removesuffix("()")
    around = list[str]()
    matches = []
    for symbol in found:
        around[symbol.depth :] = [symbol.name]
        if symbol.name == wanted or f".{'.'.join(around)}".endswith(
            f".{wanted.replace('::', '.')}"
        ):
            matches.append(symbol)
    if matches:
        return matches
    near = get_close_matches(wanted, {symbol.name for symbol in found})
    hint = f"Near names: {', '.join(near)}" if near else "Use outline or grep."
    raise ToolError(f"{printable(path)} has no symbol {name!r:.80}. {hint}")


def _fit(lines: list[str]) -> list[str]:
    """The whole lines that fit in a page, or else the start of the first."""
    room = PAGE_BYTES
    for count, line in enumerate(lines):
        room -= (len(line) if line.isascii() else byte_size(line)) + 1
        if room < 0:
            return lines[:count] or [_start_of(line)]
    return lines


def _start_of(line: str) -> str:
    start = line[:PAGE_BYTES].encode("utf-8", "replace")[:PAGE_BYTES]
    return line[: len(start.decode("utf-8", "ignore"))]
