import socket
import threading

import pytest
import uvicorn

from jitney.orchestrator.runtime import open_host
from jitney.orchestrator.serving.console.app import console_app


@pytest.fixture
def start_console():
    """Serves a store's console from a thread of this process, and gives its address."""
    servers = []

    def start(store):
        host = open_host(str(store))
        listener = socket.create_server(("127.0.0.1", 0))
        config = uvicorn.Config(console_app(host, "secret"), log_level="warning", loop="asyncio")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        servers.append((server, thread, host))
        return f"http://127.0.0.1:{listener.getsockname()[1]}/secret/"

    yield start
    for server, thread, host in servers:
        server.should_exit = True
        thread.join()
        host.close()


@pytest.fixture
def console(start_console, tmp_path):
    return start_console(tmp_path / "store")
