import gc
import logging
import os
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import certifi
import needs
import pytest
from messages_api import MessagesApi
from server import Referee
from support import shared_guest

from jitney import Runtime

JITNEY = str(Path(sys.executable).with_name("jitney"))
SETTINGS = ("ANTHROPIC_", "AWS_", "OPENAI_", "JITNEY_", "LANGSMITH_", "LANGCHAIN_")
# The sandbox's Python is built there once, also for the tests that change HOME.
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
# A forked child must not finalise what earlier tests left: Temporal's objects then wait for ever
# on threads that only the parent has.
os.register_at_fork(after_in_child=gc.freeze)


def pytest_sessionstart(session):
    """No test's time limit should have to pay for building the programs' interpreter."""
    if not (session.config.option.collectonly or hasattr(session.config, "workerinput")):
        shared_guest()


def pytest_collection_finish(session):
    gc.freeze()  # what has been imported lives to the end, so collections need not look it over
    gc.set_threshold(10_000, 5, 5)
    if not session.config.option.collectonly and any("s3" in test.name for test in session.items):
        import s3_server

        s3_server.start_shared()


def pytest_sessionfinish():
    """xdist kills a worker that is slow to exit, which would leave its servers running."""
    needs.servers.close()


@pytest.fixture(autouse=True, scope="session")
def one_build_of_the_interpreter(tmp_path_factory):
    """A build in any process leaves a folder in its cache, even if it is cut short."""
    name = shared_guest().name
    yield
    found = tmp_path_factory.getbasetemp().rglob(f"{name}*")
    builds = [str(path) for path in found if not path.is_symlink()]
    assert not builds, "A test built the programs' interpreter again. Use support.own_cache."


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """Each HTTP client loads the trusted certificates, and the whole list takes long."""
    path = tmp_path_factory.mktemp("trusted") / "one.pem"
    path.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----\n")[:2]))
    return str(path)


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch, tmp_path_factory, one_certificate):
    """No test may reach a real service, or a developer's own store."""
    for name in list(os.environ):
        if name.startswith(SETTINGS) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", one_certificate)
    if Path("~/.config/anthropic").expanduser().exists():  # the SDK would log in with it
        monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    yield
    logger = logging.getLogger("jitney")  # a command run in this process sets it up for itself
    logger.handlers = []
    logger.propagate = True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def runtime(tmp_path):
    with Runtime(tmp_path / "store") as runtime:
        yield runtime


@pytest.fixture
def s3(monkeypatch):
    """The S3 server, with dummy credentials for it in the environment."""
    import s3_server

    server = s3_server.shared()
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def skip(monkeypatch):
    """Moves this process's wall clock ahead."""
    real = time.time
    ahead = []
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return lambda **span: ahead.append(timedelta(**span).total_seconds())


@pytest.fixture
def start_api(monkeypatch):
    """Starts a loopback Messages API, and points this process and its children at it."""
    started = []

    def start(server):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-tests")
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def start_referee(start_api):
    return lambda **settings: start_api(Referee(**settings))


@pytest.fixture
def serve(start_api):
    return lambda answer: start_api(MessagesApi(answer))


@pytest.fixture
def smith(monkeypatch):
    """Points this process and its children at a loopback LangSmith. Tracing is still off."""
    import langsmith
    from langsmith_server import LangSmith

    server = LangSmith()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("LANGSMITH_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("LANGSMITH_API_KEY", "dummy-key-for-tests")
    monkeypatch.setenv("LANGSMITH_DISABLE_RUN_COMPRESSION", "true")
    langsmith.utils.get_env_var.cache_clear()
    server.client = langsmith.Client()
    assert server.client.api_url.startswith("http://127.0.0.1:")
    yield server
    server.client.flush()
    langsmith.utils.get_env_var.cache_clear()
    server.shutdown()
    server.server_close()


@pytest.fixture
def spawn(tmp_path):
    """Starts `jitney ...`, or a Python script, as a process that ends with the test."""
    children = []

    def start(*words, **options):
        program = sys.executable if str(words[0]).endswith(".py") else JITNEY
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [program, *map(str, words)]
        children.append(subprocess.Popen(command, **{"cwd": tmp_path, **pipes, **options}))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, which is far quicker than starting one."""
    from jitney.orchestrator.cli import main

    def run(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["jitney", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return subprocess.CompletedProcess(words, exit.value.code or 0, out, err)

    return run


@pytest.fixture
def workspace(tmp_path):
    root = tmp_path / "work"
    files = {
        "src/app.py": "import os\nTIMEOUT = 30\n\ndef main():\n    # waits for\n    # the lock\n",
        "src/db.py": "POOL = 5\n",
        "my docs/a b.md": "Hello there\n",
        "Makefile": "all:\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
