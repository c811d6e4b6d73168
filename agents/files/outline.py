"""A file's structure: its classes and functions, or its headings, with their lines."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from jitney.agents.files import documents
from jitney.agents.files.encoding import byte_size, split_lines
from jitney.agents.files.text import suffix

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Query

MAX_SOURCE = 2 * 2**20
"""Larger source files are generated, and have no outline."""


class Symbol(NamedTuple):
    """A class, a function or a heading of a file, with its lines."""

    name: str
    kind: str
    start: int
    end: int
    depth: int


_FUNCTION = "[(arrow_function) (function_expression)]"
_SCRIPT = f"""
    (class_declaration) @class (method_definition) @method
    [(function_declaration) (generator_function_declaration)] @function
    (variable_declarator value: {_FUNCTION}) @function
    (assignment_expression right: {_FUNCTION}) @function
    (pair value: {_FUNCTION}) @method
"""
_TYPESCRIPT = f"""{_SCRIPT}
    (abstract_class_declaration) @class (interface_declaration) @interface
    (type_alias_declaration) @type (enum_declaration) @enum (internal_module) @namespace
    (function_signature) @function [(method_signature) (abstract_method_signature)] @method
    (public_field_definition value: {_FUNCTION}) @method
"""
_C = """
    (function_definition) @function (type_definition) @type
    (declaration declarator: [(function_declarator)
        (pointer_declarator declarator: (function_declarator))]) @declaration
    (struct_specifier body: (_)) @struct (union_specifier body: (_)) @union
    (enum_specifier body: (_)) @enum
"""
_CPP = f"""{_C}
    (class_specifier body: (_)) @class (namespace_definition) @namespace
    (field_declaration declarator: (function_declarator)) @declaration
"""
# Suffixes: the grammar's package, its function, and a query that captures by kind.
_GRAMMARS = {
    ".py .pyi": ("python", "language", "(class_definition) @class (function_definition) @function"),
    ".js .jsx .mjs .cjs": (
        "javascript",
        "language",
        f"{_SCRIPT} (field_definition value: {_FUNCTION}) @method",
    ),
    ".ts .mts .cts": ("typescript", "language_typescript", _TYPESCRIPT),
    ".tsx": ("typescript", "language_tsx", _TYPESCRIPT),
    ".go": (
        "go",
        "language",
        "(function_declaration) @function (method_declaration) @method (type_spec) @type",
    ),
    ".rs": (
        "rust",
        "language",
        """[(function_item) (function_signature_item)] @function (struct_item) @struct
        (enum_item) @enum (trait_item) @trait (impl_item) @impl (mod_item body: (_)) @module
        (type_item) @type (macro_definition) @macro""",
    ),
    ".java": (
        "java",
        "language",
        """[(class_declaration) (record_declaration)] @class (enum_declaration) @enum
        [(interface_declaration) (annotation_type_declaration)] @interface
        [(method_declaration) (constructor_declaration)] @method""",
    ),
    ".c": ("c", "language", _C),
    ".h .cc .cpp .cxx .hh .hpp .hxx": ("cpp", "language", _CPP),
}
_BY_SUFFIX = {ending: row for endings, row in _GRAMMARS.items() for ending in endings.split()}
_MARKDOWN = {".md", ".markdown", ".mdx"} | documents.KINDS | documents.HTML


def symbols(path: str, text: str) -> list[Symbol]:
    """The symbols of a file in order of line; none for a kind of file that is not known."""
    ending = suffix(path)
    if ending in _BY_SUFFIX:
        return _definitions(ending, text) if len(text) <= MAX_SOURCE else []
    if ending in _MARKDOWN or ending in (".rst", ".txt"):
        lines = split_lines(text)
        headings = _markdown_headings if ending in _MARKDOWN else _underlined_headings
        return _sections(list(headings(lines)), len(lines))
    return []


def render(found: list[Symbol], max_bytes: int) -> str:
    """A line a symbol. To fit, the deepest go first, and then all but an even sample."""
    rows = [
        (
            s.depth,
            f"{' ' * s.depth}{s.start}-{s.end} {s.kind} {s.name}".replace(" heading ", " ", 1),
        )
        for s in found
    ]

    def size() -> int:
        return sum(byte_size(row) + 1 for _, row in rows)

    while size() > max_bytes:
        deepest = max(depth for depth, _ in rows)
        shallower = [row for row in rows if row[0] < deepest]
        if len(shallower) < 5:
            rows = rows[:: size() // max_bytes + 1]
            break
        rows = shallower
    cut = [f"[{len(rows)} of {len(found)} shown; grep finds the rest]"] * (len(rows) < len(found))
    return "\n".join([row for _, row in rows] + cut)


@cache
def _grammar(package: str, function: str, query: str) -> tuple["Language", "Query"]:
    from tree_sitter import Language, Query

    language = Language(getattr(import_module(f"tree_sitter_{package}"), function)())
    return language, Query(language, query)


def _definitions(ending: str, text: str) -> list[Symbol]:
    from tree_sitter import Parser, QueryCursor

    language, query = _grammar(*_BY_SUFFIX[ending])
    root = Parser(language).parse(text.encode("utf-8", "replace")).root_node
    cursor = QueryCursor(query)
    cursor.set_max_start_depth(60)
    nodes = [(node, kind) for kind, group in cursor.captures(root).items() for node in group]
    nodes.sort(key=lambda pair: (pair[0].start_byte, -pair[0].end_byte))
    found: list[Symbol] = []
    around: list[int] = []
    for node, kind in nodes:
        if name := _name(node):
            while around and around[-1] <= node.start_byte:
                around.pop()
            decorated = (parent := node.parent) and parent.type == "decorated_definition"
            first, _ = (parent if parent and decorated else node).start_point
            last, column = node.end_point
            found.append(Symbol(name, kind, first + 1, last + (column > 0), len(around)))
            around.append(node.end_byte)
    return found


def _name(node: "Node") -> str:
    field = node.child_by_field_name
    named = field("name") or field("left") or field("key") or field("property")
    if node.type == "impl_item":
        return " for ".join(_source(part) for part in (field("trait"), field("type")) if part)
    if named is None and (named := field("declarator")):  # C wraps a name in its type
        while named.type.endswith("declarator") and named.named_children:
            named = named.child_by_field_name("declarator") or named.named_children[-1]
    return _source(named) if named else ""


def _source(node: "Node") -> str:
    return " ".join((node.text or b"")[:120].decode("utf-8", "ignore").split())


def _markdown_headings(lines: list[str]) -> Iterator[tuple[int, int, str]]:
    """Each heading's line, level and title."""
    fence = "---" if lines[:1] == ["---"] and "---" in lines[1:100] else ""  # front matter
    for number, line in enumerate(lines, 1):
        if fence:
            if number > 1 and line.strip().startswith(fence) and not line.strip(f" {fence[0]}"):
                fence = ""
        elif opening := re.match(r" {0,3}(`{3,}(?!.*`)|~{3,})", line[:200]):
            fence = opening[1]
        elif heading := re.match(r" {0,3}(#{1,6})[ \t]+(\S.*)", line):
            yield number, len(heading[1]), re.sub(r" #+$", "", heading[2][:120].rstrip())
        elif number > 1 and re.fullmatch(r"(={3,}|-{3,}) *", line):
            above = lines[number - 2].strip()
            if above[:1].isalnum() and (number == 2 or not lines[number - 3].strip()):
                yield number - 1, 1 if line[0] == "=" else 2, above[:120]


def _underlined_headings(lines: list[str]) -> Iterator[tuple[int, int, str]]:
    """As in reStructuredText, where a style's level is the order in which it first appears."""
    styles: list[tuple[str, bool]] = []
    for number in range(1, len(lines)):
        title = lines[number - 1].strip()
        rule = lines[number].rstrip()
        is_rule = len(rule) >= max(3, len(title)) and rule[0] in "=-~^\"'*+#`"
        if is_rule and not rule.strip(rule[0]) and title.strip(rule[0]):
            style = (rule[0], number > 1 and lines[number - 2].rstrip() == rule)
            if style not in styles:
                styles.append(style)
            yield number, styles.index(style), title[:120]


def _sections(headings: list[tuple[int, int, str]], last: int) -> list[Symbol]:
    found: list[Symbol] = []
    around: list[tuple[int, int]] = []
    for line, level, title in headings:
        while around and around[-1][0] >= level:
            _, index = around.pop()
            found[index] = found[index]._replace(end=line - 1)
        found.append(Symbol(title, "heading", line, last, len(around)))
        around.append((level, len(found) - 1))
    return found
