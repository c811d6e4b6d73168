"""Kills at random, and at the moment after a batch is made. BATCH_SEEDS=20 tries more."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import postgres_server
import pytest
from batch_server import MODELS, Call, task_of

from jitney import Runtime

SEEDS = range(int(os.environ.get("BATCH_SEEDS", "1")))
CAP = 0.55


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("provider", MODELS)
def test_no_request_is_billed_twice_and_the_cap_is_never_passed(
    server, spawn, tmp_path, provider, seed
):
    def has_fetched(body):
        return "Fetched." in json.dumps(body)

    def after_create(batch):
        unended = sum(len(b.requests) for b in server.batches.values() if b.results is None)
        at_worst.append(0.01 * len(server.billed) + 0.1 * unended)
        if len(server.batches) % 2:
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    at_worst = []
    server.after_create = after_create
    server.answer = lambda body: task_of(body) if has_fetched(body) else Call("fetch", {})
    is_on_postgres = (seed + (provider == "openai")) % 2
    store = postgres_server.shared().new_database() if is_on_postgres else tmp_path / "store"
    app = Path(__file__).with_name("killed_batches_app.py")
    child = spawn(app, MODELS[provider], store, f"{provider}{seed}", 6, CAP)
    assert child.wait() == 0, child.stderr.read()

    with Runtime(store) as runtime:
        run = runtime.get("r")
        assert run.answer == [*"01234567"]
        assert (run.cost, run.unconfirmed_cost) == (pytest.approx(0.16), 0)
        assert "found" in [event.data["stage"] for event in run.events() if event.kind == "batch"]
    billed = Counter((task_of(body), has_fetched(body)) for body in server.billed)
    assert len(billed) == 16 and set(billed.values()) == {1}
    assert max(at_worst) <= CAP
