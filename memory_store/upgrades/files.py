"""Format 3's rewrites of uploads, notes and findings."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from jitney.memory_store.codec import encode, pack, unpack
from jitney.memory_store.db.database import Row, Sql, each_row, insert, update
from jitney.memory_store.upgrades.damage import DAMAGE


def move_uploads_to_contents(db: Sql) -> None:
    piece = 2**20
    for upload in each_row(db, "uploads", ["run", "path"], page=1):
        run = upload["run"]
        data = upload["data"]
        id = hashlib.sha256(data).hexdigest()[:32]
        update(db, "uploads", {"run": run, "path": upload["path"]}, {"content": id})
        sql = "UPDATE contents SET uses = uses + 1 WHERE run = ? AND id = ? RETURNING 1"
        if db.query(sql, run, id):
            continue
        insert(db, "contents", {"run": run, "id": id, "size": len(data), "uses": 1})
        for number, start in enumerate(range(0, len(data), piece)):
            row = {"run": run, "content": id, "number": number}
            insert(db, "pieces", row | {"data": data[start : start + piece]})


def rebuild_file_versions(db: Sql) -> None:
    """A file has its place among the events. Its earlier texts are in its agent's calls."""
    sql = "SELECT DISTINCT run, folder FROM files WHERE folder LIKE ? OR folder = 'findings'"
    for folder in db.query(sql, "notes/%"):
        for file in each_row(db, "files", ["path"], "path, modified", within=folder):
            with suppress(*DAMAGE):
                _rebuild_versions_of(db, folder | {"path": file["path"]}, file["modified"])


def _rebuild_versions_of(db: Sql, file: Row, modified: float) -> None:
    top, _, agent = file["folder"].partition("/")
    whose = (file["run"], agent or file["path"].removesuffix(".md"), modified)
    before = "FROM events WHERE run = ? AND agent = ? AND time <= ?"
    [last] = db.query(f"SELECT coalesce(max(cursor), 0) AS cursor {before}", *whose)
    update(db, "files", file, last)
    events = db.query(f"SELECT * {before} AND kind IN ('reply', 'result') ORDER BY seq", *whose)
    texts = [*_written_texts(events, f"/{top}/{file['path']}"), (last["cursor"], "")]
    for (cursor, text), (until, _) in pairwise(texts):
        if cursor < until:
            version = {"cursor": cursor, "until": until, "size": len(encode(text))}
            insert(db, "file_versions", file | version | {"modified": modified, "data": pack(text)})


def _written_texts(events: list[Row], path: str) -> Iterator[tuple[int, str]]:
    """The text that each `write` and `edit` left in a file, with the cursor before its result."""
    calls: dict[str, Row] = {}
    text = ""
    for event in events:
        data = unpack(event["data"], event["run"], "an event")
        if event["kind"] == "reply":
            calls = {b["id"]: b for b in data["content"] if b.get("name") in ("write", "edit")}
        elif data["call"] in calls and not (data["error"] or data.get("hooked")):
            given = calls[data["call"]]["input"]
            if given["path"] == path:
                is_whole = "text" in given
                text = given["text"] if is_whole else text.replace(given["old"], given["new"], 1)
                yield event["cursor"] - 1, text
