import itertools
import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import needs
import pytest
import uvicorn
from support import eventually


class Window:
    """One `HttpAgent` of `@ag-ui/client`, in the process `node`."""

    names = itertools.count()

    def __init__(self, node, url, user="ann", thread="t", trusted=False, tenant="acme"):
        headers = {"who": json.dumps({"tenant": tenant, "user": user, "trusted": trusted})}
        self._node = node
        self._setup = {"name": next(self.names), "url": url, "threadId": thread, "headers": headers}

    def begin(self, content=None, **more):
        message = content and {"id": f"said-{next(self.names)}", "role": "user", "content": content}
        self.events = []
        print(json.dumps(self._setup | {"message": message} | more), file=self._node.stdin)

    def read(self, until=None):
        """Up to an event of this type, or to the end of the request."""
        while event := (line := json.loads(self._node.stdout.readline())).get("event"):
            self.events.append(event)
            if event["type"] == until:
                return self
        vars(self).update({"error": None, "result": None} | line)
        return self

    def say(self, content=None, ending="RUN_FINISHED", **more):
        """The client raises nothing for a stream that ends early, so its end is checked."""
        self.begin(content, **more)
        self.read()
        assert (self.error, self.events[-1]["type"]) == (None, ending)
        return self

    def answer(self, payload, interrupt=None):
        id = interrupt or self.interrupts[0]["id"]
        return self.say(resume=[{"interruptId": id, "status": "resolved", "payload": payload}])

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def texts(self):
        return [(each["role"], each["content"]) for each in self.messages if each.get("content")]


@pytest.fixture(scope="module")
def window():
    packages = Path(os.environ["XDG_CACHE_HOME"], "jitney-ci/ag-ui/node_modules")
    if not (packages / "@ag-ui/client").exists():
        needs.missing("@ag-ui/client is not installed; .ci/run installs it")
    command = [needs.program("node"), Path(__file__).with_name("window.cjs")]
    env = {"NODE_PATH": str(packages)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=env, **pipes) as node:
        yield lambda url, **who: Window(node, url, **who)
        node.kill()


@pytest.fixture
def app_of(runtime):
    """An app whose clients say who they are in a header."""

    def make(target, concurrency=8, **options):
        def authorize(request):
            return options | json.loads(request.headers["who"])

        return runtime.as_app(target, authorize=authorize, concurrency=concurrency)

    return make


@pytest.fixture
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}/"


@pytest.fixture
def serving(app_of, listening):
    """Serves a target from a thread, and gives its URL."""
    listener, url = listening
    started = []

    def serve(target, **options):
        server = uvicorn.Server(uvicorn.Config(app_of(target, **options), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        started.append((server, thread))
        eventually(lambda: server.started)
        return url

    yield serve
    for server, thread in started:
        server.should_exit = True
        thread.join()
