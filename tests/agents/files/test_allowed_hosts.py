"""Patterns in `allow_hosts`. Names are resolved by a fake, and only loopback is connected to."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jitney import UsageError
from jitney.agents.files import hosts

PUBLIC = "127.0.0.1"
PRIVATE = "127.0.0.2"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers["host"].partition(":")[0] + self.path)
        location = self.path.partition("?to=")[2]
        self.send_response(302 if location else 200)
        self.send_header("location", location)
        self.end_headers()
        self.wfile.write(b"here")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """It stands in for a public host. `names` has the answers for each name; the last repeats."""

    def resolve(host, port, *_, **__):
        host = host.decode() if isinstance(host, bytes) else host
        answers = server.names.get(host, [[PUBLIC if host != PRIVATE else PRIVATE]])
        if not (addresses := answers.pop(0) if answers[1:] else answers[0]):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in addresses]

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(hosts, "is_public", lambda address: address != PRIVATE)
    with ThreadingHTTPServer((PUBLIC, 0), Handler) as server:
        server.asked = []
        server.names = {"inner.test": [[PRIVATE]]}
        server.url = lambda host, path="/": f"http://{host}:{server.server_port}{path}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_star_before_a_domain_allows_what_is_under_it(make, server):
    tools = make(hosts=["*.Python.test", f"*.port.test:{server.server_port}", "*.other.test:1"])
    for host in ("docs.python.test", "a.b.PYTHON.test.", "a.port.test"):
        assert tools("read", path=server.url(host)) == "1\there"
    for host in ("python.test", "notpython.test", "docs.python.test.evil.test", "a.other.test"):
        assert "not allowed" in tools.error("read", path=server.url(host))
    assert len(server.asked) == 3


def test_a_lone_star_allows_public_hosts_under_their_own_names(make, server):
    url = server.url("a.test", "/?to=/next")
    assert make(hosts=["*"])("read", path=url) == "1\there"
    assert server.asked == ["a.test/?to=/next", "a.test/next"]


def test_a_lone_star_allows_no_private_host(make, server):
    server.names |= {"both.test": [[PUBLIC, PRIVATE]], "none.test": [[]]}
    tools = make(hosts=["*"])
    redirect = server.url("a.test", f"/?to={server.url('inner.test')}")
    for url in (*map(server.url, ("inner.test", "both.test", PRIVATE)), redirect):
        assert "not public" in tools.error("read", path=url)
    assert "cannot be found" in tools.error("read", path=server.url("none.test"))
    assert len(server.asked) == 1


def test_a_name_is_not_resolved_again_after_its_check(make, server):
    server.names["a.test"] = [[PUBLIC], [PRIVATE]]
    assert make(hosts=["*"])("read", path=server.url("a.test")) == "1\there"


def test_the_next_address_is_tried_if_one_refuses(make, server):
    server.names["a.test"] = [["127.0.0.3", PUBLIC]]
    assert make(hosts=["*"])("read", path=server.url("a.test")) == "1\there"


def test_a_private_host_that_is_named_beside_the_star_is_allowed(make, server, monkeypatch):
    monkeypatch.setattr(hosts, "is_public", lambda address: False)
    assert make(hosts=["*", "a.test"])("read", path=server.url("a.test")) == "1\there"


def test_which_addresses_are_public():
    private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1"
    private += (
        " ::1 :: fe80::1%lo fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::a00:1"
    )
    assert not [address for address in private.split() if hosts.is_public(address)]
    assert all(map(hosts.is_public, ["11.0.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]))


@pytest.mark.parametrize(
    "entry", ["https://a.test", "a.test/docs", "py*.test", "a.*", "a, b", "", None]
)
def test_an_entry_that_could_match_nothing_is_refused(entry):
    hosts.check_hosts(["*", "*:443", "*.a.test", "a.test:80", "[::1]:80", "::1", "bücher.test"])
    with pytest.raises(UsageError, match="is not a host"):
        hosts.check_hosts([entry])
