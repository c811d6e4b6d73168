"""A real S3 server on loopback, SeaweedFS, for tests and benchmarks."""

import functools
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from needs import program, servers
from obstore.store import S3Store

BUCKET = "files"
USERS = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}
_SERVICES = ("master", "volume", "filer", "s3")
_ONE_VOLUME = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
_starter = ThreadPoolExecutor(1)


class S3Server:
    """Use it in a `with`. Each of `USERS` has its name as its key, and a dummy secret."""

    def __enter__(self):
        weed = program("weed")
        self._folder = Path(tempfile.mkdtemp(prefix="jitney-s3-"))
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        with ExitStack() as held:
            free = {
                name: held.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names
            }
            ports = {name: server.getsockname()[1] for name, server in free.items()}
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self._ports = ports.values()
        identities = [
            {"name": u, "credentials": [{"accessKey": u, "secretKey": "dummy"}], "actions": actions}
            for u, actions in USERS.items()
        ]
        (self._folder / "users.json").write_text(json.dumps({"identities": identities}))
        flags = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3"
        flags += " -s3.config=users.json -s3.port.iceberg=0 -master.volumeSizeLimitMB=1000"
        flags += " -volume.max=20 -volume.minFreeSpace=0 -master.peers=none"
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [weed, "server", *flags.split(), *(f"-{n}={port}" for n, port in ports.items())],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder), **_ONE_VOLUME},
                stdout=log,
                stderr=log,
            )
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="writer",
            aws_secret_access_key="dummy",
            config=Config(retries={"max_attempts": 0}),
        )
        give_up = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < give_up:
            with suppress(BotoCoreError, ClientError):
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=BUCKET)
                for _ in range(2):  # version 4.18 holds the second write until it is 15 s old
                    self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
                return self
            time.sleep(0.05)
        log = (self._folder / "log").read_text()
        self.__exit__()
        raise RuntimeError(f"SeaweedFS did not start:\n{log[-2000:]}")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
        for port in self._ports:  # it has no flag that puts these elsewhere
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink()

    def environment(self, user="writer"):
        return {
            "AWS_ENDPOINT": self.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": "dummy",
        }

    def store(self, url):
        settings = {k.lower(): v for k, v in self.environment().items() if k != "AWS_ALLOW_HTTP"}
        return S3Store.from_url(url, config=settings, client_options={"allow_http": True})

    def put(self, url, key, data=b""):
        """With any key, also one that obstore would refuse or change."""
        self.client.put_object(Bucket=BUCKET, Key=f"{url.split('/', 3)[3]}/{key}", Body=data)

    def fill(self, files, url=None):
        """Put files under `url` or a new prefix, and give that URL."""
        url = url or f"s3://{BUCKET}/{uuid.uuid4().hex}"
        contents = [c.encode() if isinstance(c, str) else c for c in files.values()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.store(url).put, files, contents))
        return url


def shared():
    """Lasts as long as the process."""
    return start_shared().result()


@functools.cache
def start_shared():
    """It is slow to start, so other tests may run meanwhile."""
    return _starter.submit(_started)


def _started():
    server = S3Server().__enter__()
    servers.push(server)
    return server
