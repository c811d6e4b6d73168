import os
import socket
import subprocess
import time
from pathlib import Path

import pytest


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def repo(tmp_path):
    root = tmp_path / "repo"
    root.mkdir()
    for name in ("billing", "shipping"):
        body = f"    try:\n        send_{name}()\n    except OSError:\n        pass\n"
        (root / f"{name}.py").write_text(f'def {name}():\n    """Error handling."""\n{body}')
    return root


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def start(tmp_path, examples):
    """Starts a program that can import the examples, and waits until it listens on `port`."""
    children = []

    def start(*command, port=None, **env):
        env = os.environ | env | {"PYTHONPATH": str(examples)}
        children.append(child := subprocess.Popen([*map(str, command)], cwd=tmp_path, env=env))
        while port:
            assert child.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.02)
        return child

    yield start
    for child in children:
        child.kill()
        child.wait()
