"""What many tests share: a model that enforces the API's rules, and ways to look into a run."""

import asyncio
import sqlite3
import threading
import time
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from itertools import chain

import wire

from jitney import ScriptedModel
from jitney.agents.files.mount import Mount
from jitney.agents.files.source import File, FlatSource, no_file
from jitney.agents.files.stored import stored_key
from jitney.agents.models.protocol import ModelError, Overflow, Reply, StaleThinking, Usage
from jitney.agents.programs.cache import prepare
from jitney.memory_store.run.spec import RunSpec

call = ScriptedModel.call
SPEC = RunSpec("agent", False, ["The task"], "")


def body_of(request):
    parts = ("max_tokens", "system", "tools", "messages")
    return {"model": "strict", **{part: getattr(request, part) for part in parts}}


def size_of(request):
    """By the referee's count."""
    return wire.lay_out(body_of(request), "")[0][-1].tokens


class Strict(ScriptedModel):
    """Refuses what the referee refuses, signs its thinking, and counts tokens as it does."""

    def __init__(self, script, *, window=1_000_000, **settings):
        super().__init__(script, **settings)
        self.window = window
        self.rejected = []

    async def reply(self, request, on_text):
        try:
            wire.check(body_of(request))
            positions, signature = wire.lay_out(body_of(request), "")
        except wire.BadRequest as error:
            self.rejected.append(str(error))
            raise (StaleThinking if "bound" in str(error) else ModelError)(str(error)) from error
        if positions[-1].tokens > self.window:
            self.rejected.append("too long")
            raise Overflow("prompt is too long", self.window)
        reply = await super().reply(request, on_text)
        thinking = {"type": "thinking", "thinking": wire.THOUGHT, "signature": signature}
        content = [thinking, *reply.content]
        output = sum(len(wire.text_of(b).encode(errors="replace")) // 3 + 1 for b in content)
        usage = Usage(input=positions[-1].tokens, output=min(output, request.max_tokens))
        return replace(reply, content=content, usage=usage)

    def of(self, agent):
        """An agent's requests, leaving out those for a summary."""
        return [r for r in self.requests if r.agent == agent and r.turn]

    @property
    def summaries(self):
        return [request for request in self.requests if not request.turn]


def reply(text="", stop="end_turn", **usage):
    return Reply([{"type": "text", "text": text}] if text else [], stop, Usage(**usage))


def delegate(**briefs):
    return call("delegate", tasks=[{"name": name, "brief": b} for name, b in briefs.items()])


def store_of(runtime):
    """The store behind a runtime, for tests that look at its rows."""
    return runtime._host.store


def journal(run, agent="lead", kind=None):
    """The data of an agent's stored events."""
    return [e.data for e in run._record.journals.read(agent) if kind in (None, e.kind)]


def everything_in(store):
    """The bytes of a store's files, and of its rows as they were before they were compressed."""
    found = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    with closing(sqlite3.connect(store / "store.db")) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [row for (table,) in tables for row in db.execute(f"SELECT * FROM {table}")]
    for value in chain.from_iterable(rows):
        with suppress(TypeError, zlib.error):
            found.append(zlib.decompress(value))
    return b"".join(found)


def filler(label, size):
    """Text of about `size` bytes, in lines that can each be told apart."""
    return "\n".join(f"{label} line {n} of plain words and more" for n in range(size // 38))


@cache
def shared_guest():
    """The folder of the programs' interpreter that the whole suite uses."""
    return prepare().folder


def own_cache(monkeypatch, folder):
    """Gives the test a cache of its own, which shares only the programs' interpreter."""
    guest = shared_guest()
    link = folder / "jitney" / guest.name
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(guest)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never came true"
        time.sleep(0.02)
    return found


class Memory(FlatSource):
    def __init__(self, key, texts):
        self.key = stored_key(key)
        self.texts = texts
        self.lock = threading.Lock()

    def files(self):
        return sorted(File(path, len(text), 16 * 10**17) for path, text in self.texts.items())

    def read(self, path):
        if path not in self.texts:
            raise no_file(path)
        return self.texts[path].encode(errors="surrogatepass")

    def update(self, path, change):
        with self.lock:
            self.texts[path] = change(self.read(path) if path in self.texts else None).decode()


def in_memory(key="memory", texts=None):
    """A mount whose `source.texts` is a dict."""
    return Mount(Memory(key, {} if texts is None else texts))


async def after(seconds: float, name: str) -> str:
    await asyncio.sleep(seconds)
    return name


def approved(run):
    return run.approve(run.approvals[0].id).wait()
