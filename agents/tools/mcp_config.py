"""Read the `mcpServers` JSON that MCP clients share."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jitney.errors import UsageError

MAX_TIMEOUT = 3600

_SECTIONS = ("mcpServers", "servers")
_KEYS = ("command", "args", "env", "cwd", "url", "headers", "timeout", "type", "disabled")
_OTHER_CLIENTS_KEYS = ("alwaysAllow", "autoApprove", "description")
_NEEDS = {"stdio": "command", "http": "url", "streamablehttp": "url"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class ServerConfig:
    """The way to an MCP server: a `command` to start, or a `url`. Its repr holds no secret."""

    command: str = ""
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 120
    """Seconds that one call may take."""


def load_servers(config: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, ServerConfig]:
    """The servers of a JSON file, or of the mapping that such a file holds."""
    where = "MCP config" if isinstance(config, Mapping) else f"MCP config {config}"
    try:
        entries = _entries(config if isinstance(config, Mapping) else _read(Path(config)))
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None
    servers = {}
    for name, entry in entries.items():
        try:
            if not isinstance(entry, Mapping):
                raise ValueError('expected an object with "command" or "url"')
            if not entry.get("disabled"):
                servers[name] = _server(entry)
        except ValueError as error:
            raise UsageError(f"{where}, server {name!r}: {error}") from None
    return servers


def _read(path: Path) -> object:
    try:
        return json.loads(path.expanduser().read_bytes())  # from bytes, it takes a BOM or UTF-16
    except OSError as error:
        raise ValueError(f"cannot read it ({error.strerror})") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


def _entries(config: object) -> Mapping[str, Any]:
    expected = 'expected {"mcpServers": {NAME: {"command": ...}}}'
    if not isinstance(config, Mapping):
        raise ValueError(expected)
    entries = next((config[key] for key in _SECTIONS if key in config), None)
    if entries is None:  # the servers alone, with no section around them
        for key, entry in config.items():
            if not (isinstance(entry, Mapping) and {"command", "url"} & set(entry)):
                raise ValueError(f"{_unknown(key, _SECTIONS)}; {expected}")
        return config
    if not isinstance(entries, Mapping):
        raise ValueError(expected)
    return entries


def _server(entry: Mapping[str, Any]) -> ServerConfig:
    for key in entry:
        if key not in (*_KEYS, *_OTHER_CLIENTS_KEYS, "transport"):
            raise ValueError(f"{_unknown(key, _KEYS)}; the keys are {', '.join(_KEYS)}")
    if bool(entry.get("command")) == bool(entry.get("url")):
        raise ValueError('give either "command" or "url"')
    if kind := entry.get("type", entry.get("transport")):
        needed = _NEEDS.get(re.sub("[-_]", "", str(kind)).lower())
        if needed is None:
            raise ValueError(f'the type {kind!r} is not supported; use "stdio" or "http"')
        if needed not in entry:
            raise ValueError(f'the type {kind!r} needs "{needed}"')
    timeout = entry.get("timeout", ServerConfig.timeout)
    args = entry.get("args") or []
    if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_TIMEOUT):
        raise ValueError(f'"timeout" must be in seconds, up to {MAX_TIMEOUT}')
    if not isinstance(args, list | tuple):
        raise ValueError('"args" must be a list of strings')
    url = _text("url", entry.get("url") or "")
    if entry.get("url") and not re.match("https?://", url):
        raise ValueError('"url" must start with http:// or https://')
    return ServerConfig(
        command=os.path.expanduser(_text("command", entry.get("command") or "")),
        args=tuple(_text("args", arg) for arg in args),
        env=_table("env", entry),
        cwd=os.path.expanduser(_text("cwd", entry.get("cwd") or "")),
        url=url,
        headers=_table("headers", entry),
        timeout=timeout,
    )


def _table(key: str, entry: Mapping[str, Any]) -> dict[str, str]:
    table = entry.get(key) or {}
    if not isinstance(table, Mapping):
        raise ValueError(f'"{key}" must be an object of names and strings')
    return {name: _text(key, value) for name, value in table.items()}


def _text(key: str, value: object) -> str:
    """`value` as a string, with `${NAME}` and `${NAME:-default}` filled from the environment."""

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            raise ValueError(f'"{key}" uses ${{{name}}}, which is not set')
        return os.environ.get(name) or default or ""

    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str | Path):
        raise ValueError(f'"{key}" holds a {type(value).__name__} where a string belongs')
    return _VARIABLE.sub(fill, str(value))


def _unknown(key: object, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(str(key), list(known), n=1)
    return f"unknown key {key!r}" + (f" (did you mean {near[0]!r}?)" if near else "")
