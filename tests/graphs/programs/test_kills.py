"""A program that writes, delegates and waits for approval, killed at each of its calls."""

import os
import runpy
import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path

import postgres_server
import pytest
import temporal_server
from support import eventually, own_cache

from jitney import Runtime

APP = Path(__file__).with_name("dying_app.py")


@pytest.fixture
def start_app(spawn, tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    groups = []

    def start(*arguments):
        groups.append(spawn(APP, *arguments, start_new_session=True, stdout=None, stderr=None))
        return groups[-1]

    yield start
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group.pid, signal.SIGKILL)


def check(run, folder):
    app = runpy.run_path(str(APP))
    assert run.answer == app["ANSWER"]
    assert (folder / "deaths").read_text().split() == [*app["CALLS"], "end"]
    once = ["delegate", "asked a", "asked b", "edit", "publish", "published", "stamp", "stamped"]
    effects = Counter((folder / "effects").read_text().splitlines())
    assert effects == Counter([*once, "write", "write"])  # the model's, and the program's


def test_on_a_folder(start_app, tmp_path):
    start_app("store").wait(150)

    with Runtime(tmp_path / "store") as runtime:
        check(runtime.get("mortal"), tmp_path)


def test_on_postgres(start_app, tmp_path):
    url = postgres_server.shared().new_database()
    start_app(url).wait(150)

    with Runtime(url) as runtime:
        check(runtime.get("mortal"), tmp_path)


def test_under_temporal(start_app, tmp_path):
    url = postgres_server.shared().new_database()
    address = temporal_server.shared().address
    with Runtime(url, temporal=address) as runtime:
        run = runtime.submit(runpy.run_path(str(APP))["agent"], "Go.")
        start_app(url, address)
        run.approve(eventually(lambda: run.approvals, 150)[0].id)

        check(run.wait(150), tmp_path)
