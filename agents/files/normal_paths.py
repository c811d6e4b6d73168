"""The one spelling of each path, which is what hooks are shown."""

import re
from contextlib import suppress
from urllib.parse import urldefrag

from jitney.agents.blocks import Json
from jitney.agents.files import documents
from jitney.agents.files.mount import Mount
from jitney.agents.files.patterns import split_glob
from jitney.agents.files.source import Folder
from jitney.agents.files.text import SOURCE, suffix
from jitney.agents.files.tree import Tree
from jitney.agents.files.web import is_url, normal_url
from jitney.errors import ToolError

_GLOBS = {"ls": "pattern", "grep": "glob"}
"""The argument of each tool that may hold a path too."""


def normal_arguments(tree: Tree, tool: str, arguments: Json) -> Json:
    """The arguments of a file tool's call, with their path in its normal form."""
    path = arguments.get("path") or ""
    key = _GLOBS.get(tool, "")
    if (glob := arguments.get(key)) and not is_url(path) and not arguments.get("relative"):
        path, glob = _without_folder(tree, path, glob)
        arguments = arguments | {key: glob}
    if not path:
        return arguments
    if tool in ("write", "edit"):
        path = path.removesuffix(SOURCE)
    return arguments | {"path": normal_path(tree, path)}


def normal_path(tree: Tree, path: str) -> str:
    """The path that listings show for the same file: no link, no `..`, and a folder's ends in `/`.

    One that leads out of reach is left as it is, for the tool to refuse.
    """
    if is_url(path):
        return normal_url(urldefrag(path).url)
    if path == "/":
        return path
    file = path.removesuffix(SOURCE)
    with suppress(ToolError):
        mount, inner, prefix = tree.route(file)
        exists = mount.has(inner)
        real = mount.resolve(inner) if exists else mount.source.canonical(inner.replace("\\", "/"))
        if real is None:
            return path
        real = _as_listed(mount, real)
        if mount.is_folder(real) or (file.endswith("/") and not exists):
            return f"{prefix}{real}/" if real else prefix or "."
        has_markup = suffix(real) in documents.HTML | documents.KINDS
        return prefix + real + (path[len(file) :] if has_markup else "")
    return path


def _without_folder(tree: Tree, path: str, glob: str) -> tuple[str, str]:
    """Move the folder with which a glob starts into the path."""
    if glob.startswith("/"):
        return split_glob(path, glob)
    plain = re.match(r"(?:[^*?\[{!/]+/)+(?=.)", glob)
    # The top of a search is the workspace and the uploads, and the glob may match in both.
    tops = tree.scope("") if tree.workspace and path in ("", ".") else []
    if plain and sum(top.has(plain[0]) for top, _, _ in tops) == 1:
        return plain[0], f"./{glob[plain.end() :]}"
    return path, glob


def _as_listed(mount: Mount, real: str) -> str:
    """`real` in the case that its folders list, for a file system that ignores case."""
    listed = ""
    for name in filter(None, real.split("/")):
        if name != name.swapcase() and mount.source.stat(listed + name.swapcase()):
            paths = [entry[0].rstrip("/") for entry in mount.source.entries(Folder(listed))]
            names = [each[len(listed) :] for each in paths]
            if name not in names and mount.source.stat(listed + name):
                name = next((each for each in names if each.lower() == name.lower()), name)
        listed += f"{name}/"
    return listed.removesuffix("/")
