"""A real PostgreSQL on loopback, for tests and benchmarks."""

import functools
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
from needs import missing, servers
from tenacity import Retrying, stop_after_delay, wait_fixed

PASSWORD = "hunter2-of-the-tests"


class PostgresServer:
    """Use it in a `with`. `shared()` gives one that lasts as long as the process."""

    def __init__(self):
        self._programs = _programs()
        self._numbers = itertools.count(1)
        self._process = None
        # Not under pytest's folder, which only its owner may enter: root must run it as another.
        self._folder = Path(tempfile.mkdtemp(prefix="jitney-postgres-"))
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._as_user |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        flags = "-D data -U jitney --pwfile=password -A password -E UTF8 --no-locale --no-sync"
        command = [self._programs / "initdb", *flags.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as_user)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        return f"postgresql://jitney:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def clean_database(self):
        """The URL of a database with no store in it: always the same one, which is quicker."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("DROP SCHEMA IF EXISTS jitney_store CASCADE")
        return self.url()

    def start(self):
        if self._process and self._process.poll() is None:
            return None
        flags = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        with (self._folder / "log").open("a") as log:
            command = [self._programs / "postgres", *flags.split()]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        while self._process.poll() is None:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError((self._folder / "log").read_text())

    def stop(self):
        """Cut off every client, as `pg_ctl stop` does."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    @contextmanager
    def pooled(self, url):
        """The same database behind PgBouncer, whose two connections take turns at transactions."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = self._folder / "pooler.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=jitney password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        settings.chmod(0o644)
        command = [program or missing("PgBouncer is not installed; .ci/run installs it"), settings]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_user) as pooler:
            try:
                url = url.replace(f":{self.port}/", f":{port}/")
                connect = Retrying(wait=wait_fixed(0.02), stop=stop_after_delay(30), reraise=True)
                connect(psycopg.connect, url).close()
                yield url
            finally:
                pooler.kill()

    def restart(self):
        self.stop()
        self.start()


@functools.cache
def shared():
    server = PostgresServer().__enter__()
    servers.push(server)
    return server


def _programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    return Path(initdb or missing("PostgreSQL is not installed; .ci/run installs it")).parent
