"""A slip in a workflow's source that no run could notice."""

import ast
import inspect
import linecache
import textwrap
from collections.abc import Callable
from tokenize import TokenError
from types import CodeType

from jitney.errors import UsageError


def check_approvals_are_not_conditions(function: Callable[..., object]) -> None:
    """Raise UsageError for `if await ctx.approve(...)`, which would take a yes for a no."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not (code and code.co_argcount and "approve" in code.co_names):
        return
    for node in ast.walk(_definition(code)):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert) and _is_approval(
            node.test, code.co_varnames[0]
        ):
            raise UsageError(
                f"Line {code.co_firstlineno + node.lineno - 1} of {code.co_filename} tests what "
                "approve returns, which is None for a plain yes. A no raises Rejected: catch that."
            )


def _definition(code: CodeType) -> ast.Module:
    """It is empty if the source is not at hand. `inspect.getsource` would look at every module."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    try:
        return ast.parse(textwrap.dedent("".join(inspect.getblock(lines))))
    except (SyntaxError, TokenError):
        return ast.parse("")


def _is_approval(test: ast.expr, ctx: str) -> bool:
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            return _is_approval(inner, ctx)
        case ast.BoolOp(values=parts):
            return any(_is_approval(part, ctx) for part in parts)
        case ast.Await(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="approve"))):
            return name == ctx
    return False
