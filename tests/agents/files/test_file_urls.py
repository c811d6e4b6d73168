import gzip
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jitney.agents.files import web


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)
            while self.path == "/drip":
                self.wfile.write(b"x")
                time.sleep(0.02)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    servers = []

    def serve(pages):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.pages = pages
        server.asked = []
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def test_urls_are_off_by_default(make, serve):
    server = serve({})
    assert "--allow-host 127.0.0.1" in make().error("read", path=server.url)
    assert server.asked == []


def test_a_page_is_text_in_pages_from_one_download(make, serve):
    page = gzip.compress(("<h1>年假</h1>" + "<p>line</p>" * 200).encode("gbk"))
    headers = {"content-type": "text/html; charset=gbk", "content-encoding": "gzip"}
    server = serve({"/old": (302, {"location": "/new"}, b""), "/new": (200, headers, page)})
    tools = make(hosts=["127.0.0.1"])
    url = f"{server.url}/old"
    assert tools("read", path=url).startswith("[outline]\n1-401 年假\n[text]\n1\t# 年假")
    assert tools("read", path=url, offset=401) == "401\tline"
    assert server.asked == ["/old", "/new"]
    assert tools("grep", pattern="年", path=url) == f"{url}:1:# 年假"
    assert "not allowed" in make().error("read", path=url, offset=401)


def test_every_redirect_is_checked(make, serve):
    other = serve({})
    server = serve({"/": (302, {"location": other.url}, b""), "/a": (307, {"location": "a"}, b"")})
    tools = make(hosts=[server.host])
    assert "not allowed" in tools.error("read", path=server.url)
    assert "no password" in tools.error("read", path=f"http://{server.host}@{other.host}/")
    assert "redirects more than" in tools.error("read", path=f"{server.url}/a")
    assert other.asked == []


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("ftp://{host}/", "Only http and https"),
        ("http://me:word@{host}/", "no password"),
        ("http://127.0.0.1:port/", "status 302"),
    ],
)
def test_a_redirect_to_a_bad_url_is_not_followed(make, serve, location, message):
    server = serve({})
    server.pages["/"] = (302, {"location": location.format(host=server.host)}, b"")
    assert message in make(hosts=[server.host]).error("read", path=server.url)
    assert server.asked == ["/"]


def test_the_body_of_a_redirect_is_not_read(make, serve):
    server = serve({"/drip": (302, {"location": "/new"}, b""), "/new": (200, {}, b"here")})
    assert make(hosts=[server.host])("read", path=f"{server.url}/drip") == "1\there"


def test_size_time_and_status(make, serve, monkeypatch):
    monkeypatch.setattr(web, "MAX_DOWNLOAD", 2000)
    packed = (200, {"content-encoding": "gzip"}, gzip.compress(b"x" * 99_000))
    server = serve({"/big": (200, {}, b"x" * 2001), "/packed": packed, "/drip": (200, {}, b"")})
    tools = make(hosts=[server.host])
    assert "larger than the limit" in tools.error("read", path=f"{server.url}/big")
    assert "larger than the limit" in tools.error("read", path=f"{server.url}/packed")
    assert "status 404" in tools.error("read", path=f"{server.url}/none")
    monkeypatch.setattr(web, "MAX_SECONDS", 0.2)
    assert "took more than" in tools.error("read", path=f"{server.url}/drip")
