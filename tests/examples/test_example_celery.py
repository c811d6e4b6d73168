import runpy
import signal
import sys

import script
from celery import Celery
from match import write_workspace
from needs import program


def test_a_killed_task_is_redelivered_and_repeats_no_reply(start, start_referee, port, tmp_path):
    total, _ = write_workspace(tmp_path / "work", modules=1, files=6, seed=1)

    def decide(body):
        move = script.decide(body)
        if move.step == "m0:3" and first.poll() is None:
            first.kill()
            raise ConnectionError  # this request gets no reply
        return move

    referee = start_referee(decide=decide)
    url = f"redis://127.0.0.1:{port}"
    start(program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", port=port)
    settings = {"CELERY_BROKER_URL": url, "CELERY_RESULT_BACKEND": url, "REDELIVER_AFTER": "1"}
    worker = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "--pool", "solo"]
    worker += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    first = start(*worker, **settings)
    with Celery(broker=url, backend=url, set_as_current=False) as app:
        task = app.send_task("ask", ["JOB trail tag=m0 wave=0 recall=0", str(tmp_path / "work")])
        assert first.wait(timeout=60) == -signal.SIGKILL
        start(*worker, **settings)
        assert f"sum={total}\n" in task.get(timeout=150)
    steps = [call.move.step for call in referee.calls]
    assert steps == [*(f"m0:{n}" for n in range(6)), "m0:end"]


def test_with_no_key_the_task_quotes(examples, repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(examples / "tasks.py"))
    with example["runtime"]:
        assert "send_billing()" in example["ask"].apply(["What does billing do?", str(repo)]).get()
