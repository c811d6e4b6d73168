"""Rewrites ordinary Python into the part of the language that the sandbox runs."""

import ast
import warnings
from typing import NamedTuple

_SEARCHES = {"compile", "search", "match", "fullmatch", "findall", "finditer", "split", "sub"}
_TAKE_A_FUNCTION = {"map", "filter", "reduce", "partial", "starmap", "takewhile", "dropwhile"}
_TYPES = {"str", "set", "dict", "list"}
_CONSTRUCTORS = {"fromkeys", "maketrans"}


class Translation(NamedTuple):
    code: str
    lines: dict[int, int]
    """The line of the original that each line came from."""


def translate(code: str) -> Translation:
    """Code that this Python cannot parse is left as it is: the sandbox knows newer syntax."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
            tree = ast.parse(code)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            last.value = _helper("show", last.value)
        tree = ast.fix_missing_locations(_Rewriter(tree).visit(tree))
        rewritten = ast.unparse(tree)
        pairs = zip(_statements(ast.parse(rewritten)), _statements(tree), strict=True)
        return Translation(rewritten, {new.lineno: old.lineno for new, old in pairs})
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Translation(code, {})


class _Rewriter(ast.NodeTransformer):
    def __init__(self, program: ast.Module) -> None:
        classes = (node for node in ast.walk(program) if isinstance(node, ast.ClassDef))
        self._own_methods = {getattr(member, "name", "") for cls in classes for member in cls.body}
        self._yields = False
        """The function that is being rewritten is a generator."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """A generator runs to its end at once, and gives an iterator over what it yielded."""
        outer, self._yields = self._yields, _is_generator(node)
        self.generic_visit(node)
        if self._yields:
            start, end = ast.parse("_yielded = []; return _jitney.iterator(_yielded)").body
            node.body = [ast.copy_location(start, node), *node.body, ast.copy_location(end, node)]
        self._yields = outer
        return node

    def visit_Yield(self, node: ast.Yield) -> ast.AST:
        return _call("_yielded.append", self.visit(node.value or ast.Constant(None)))

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.AST:
        return _call("_yielded.extend", self.visit(node.value))

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if self._yields:
            node.value = _expression("_jitney.iterator(_yielded)")
        return self.generic_visit(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """The sandbox makes a list of it, which `next` refuses."""
        self.generic_visit(node)
        return _helper("iterator", node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        opens = any(getattr(inner, "id", "") == "open" for inner in ast.walk(node))
        self.generic_visit(node)
        if opens:
            node.value = _helper("flushed", node.value)
        return node

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        self.generic_visit(node)
        return [ast.copy_location(_deletion(target), node) for target in node.targets]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.module == "collections.abc":
            node.module = "typing"
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node:
            case ast.Attribute(ast.Name("sys"), "stdout" | "stderr", ast.Load()):
                return _expression("_jitney.console")
            case ast.Attribute(ast.Name("sys"), "exit", ast.Load()):
                return _expression("_jitney.exit")
            case ast.Attribute(ast.Name("str"), "maketrans", ast.Load()):
                return _expression("_jitney.maketrans")
            case ast.Attribute(ast.Name(kind), name, ast.Load()) if kind in _TYPES:
                if name not in _CONSTRUCTORS:  # `dict` or `list` may also be a variable
                    unbound = f"_a[0].{name}(*_a[1:], **_k) if _jitney.is_type({kind})"
                    return _expression(f"lambda *_a, **_k: {unbound} else {kind}.{name}(*_a, **_k)")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        options = {keyword.arg for keyword in node.keywords}
        _wrap_methods(node)
        match node.func, node.args:
            case ast.Name("sorted" | "min" | "max"), [items] if not isinstance(items, ast.Starred):
                return _helper("by_key", node.func, items, like=node)
            case ast.Name("print"), values if "file" in options:
                return _helper("print_to", *values, like=node)
            case ast.Attribute(ast.Name("re"), name), [source, *rest] if name in _SEARCHES:
                if _may_need_final_newline(node):
                    node.args[0] = source = _helper("pattern", source)
                if name == "sub":
                    return _helper("re_sub", source, *rest, like=node)
            case ast.Attribute(ast.Name("csv"), "field_size_limit"), _:
                node.args = []  # programs raise it out of habit, and the sandbox's is fixed
            case ast.Attribute(_, name), _ if name in self._own_methods:
                pass  # it may be the program's own `open`, and not that of a path
            case ast.Attribute(compiled, "sub"), [repl, text, *rest]:
                return _helper("substitute", compiled, repl, text, *rest, like=node)
            case ast.Attribute(text, "translate"), [table]:
                return _helper("translate", text, table)
            case ast.Attribute(day, "isocalendar"), []:
                return _helper("isocalendar", day)
            case ast.Attribute(path, "relative_to"), [folder]:
                return _helper("relative_to", path, folder)
            case ast.Attribute(path, "open"), [] | [ast.Constant("r" | "w" | "a" | "rt" | "wt")]:
                return _helper("open_file", path, *node.args, like=node)
            case ast.Attribute(_, "read_text" | "write_text"), _:
                node.keywords = [each for each in node.keywords if each.arg == "data"]
        return node


def _wrap_methods(call: ast.Call) -> None:
    """The sandbox can call a method, but not pass one, as in `key=counts.get`."""

    def wrapped(function: ast.expr) -> ast.expr:
        if isinstance(function, ast.Attribute):
            return _expression(f"lambda *_a, **_k: {ast.unparse(function)}(*_a, **_k)")
        return function

    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    if name in _TAKE_A_FUNCTION and call.args:
        call.args[0] = wrapped(call.args[0])
    if name in ("sorted", "sort", "min", "max", "nlargest", "nsmallest", "groupby"):
        for keyword in call.keywords:
            keyword.value = wrapped(keyword.value) if keyword.arg == "key" else keyword.value


def _may_need_final_newline(call: ast.Call) -> bool:
    """Whether a call of `re` may have a `$` that is not in multi-line mode."""
    source = call.args[0]
    if isinstance(source, ast.Constant) and "$" not in str(source.value):
        return False
    flags = {getattr(node, "attr", "") for node in ast.walk(call)}
    return not (isinstance(source, ast.Starred) or flags & {"M", "MULTILINE"})


def _deletion(target: ast.expr) -> ast.stmt:
    match target:
        case ast.Subscript(slice=ast.Slice()):
            return ast.Assign([target], _expression("[]"))
        case ast.Subscript(container, key):
            return ast.Expr(_helper("delete", container, key))
    return ast.Assign([target], ast.Constant(None))


def _is_generator(node: ast.AST) -> bool:
    inside = (n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.FunctionDef))
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(_is_generator, inside))


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _helper(name: str, *arguments: ast.expr, like: ast.Call | None = None) -> ast.Call:
    """A call of a function of library/_jitney.py, with the keywords of `like`."""
    return ast.Call(_expression(f"_jitney.{name}"), list(arguments), like.keywords if like else [])


def _call(function: str, argument: ast.expr) -> ast.Call:
    return ast.Call(_expression(function), [argument], [])


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
