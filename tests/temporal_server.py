"""A real Temporal server on loopback, for tests and benchmarks."""

import functools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from needs import program, servers


class TemporalServer:
    """Use it in a `with`. `settings` are Temporal's dynamic configuration."""

    def __init__(self, settings=None, *, is_durable=False):
        self._program = program("temporal")
        self._folder = Path(tempfile.mkdtemp(prefix="jitney-temporal-"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"127.0.0.1:{port}"
        self._flags = ["--headless", "--ip", "127.0.0.1", "--port", str(port)]
        if is_durable:
            self._flags += ["--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=WAL"]
            self._flags += ["--sqlite-pragma", "synchronous=OFF"]
        for name, value in (settings or {}).items():
            self._flags += ["--dynamic-config-value", f"{name}={json.dumps(value)}"]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        log = self._folder / "log"
        env = {"PATH": os.environ["PATH"], "HOME": str(self._folder)}
        command = [self._program, "server", "start-dev", *self._flags]
        for _ in range(3):  # it picks ports for itself, which another may take before it does
            with log.open("w") as out:
                self._process = subprocess.Popen(
                    command, cwd=self._folder, env=env, stdout=out, stderr=out
                )
            while self._process.poll() is None:
                if "Metrics:" in log.read_text():  # the last line of its banner
                    return
                time.sleep(0.02)
        raise RuntimeError(log.read_text()[:2000])

    def stop(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()


@functools.cache
def shared():
    """Lasts as long as the process. It asks workflows to begin again early, so that they do."""
    server = TemporalServer({"limit.historyCount.suggestContinueAsNew": 150}).__enter__()
    servers.push(server)
    return server
