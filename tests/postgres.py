"""A real PostgreSQL with pgvector, from conda-forge, on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from perdure.hosting.programs import install, program
from perdure.hosting.server import free_port
from tests.helpers import is_gone

PACKAGES = ("postgresql 16.*", "pgvector")


class Postgres:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="perdure-postgres-")), free_port()
        self._options = {"cwd": self.folder, "env": {"PATH": os.defpath, "TZ": "UTC"}}
        if os.geteuid() == 0:  # It refuses to run as root, and nobody else may enter root's cache.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            install(prefix := self.folder / "programs", *PACKAGES)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        else:
            prefix = program("postgres", *PACKAGES, from_path=False).parents[1]
        self._bin, self._process = prefix / "bin", None

    def __enter__(self):
        argv = [self._bin / "initdb", *"-D data -U perdure -A trust -E UTF8 --no-locale --no-sync".split()]
        done = subprocess.run(argv, capture_output=True, text=True, **self._options)
        assert not done.returncode, done.stderr
        self.start()
        return self

    def __exit__(self, *_):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self.folder)

    def start(self):
        argv = [self._bin / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        argv += ["-c", "fsync=off"]  # That is for power cuts. What it has written outlives a kill -9.
        with (log := self.folder / "log").open("a") as file:
            self._process = subprocess.Popen(argv, stdout=file, stderr=file, **self._options)
        for _ in range(1200):
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.05)
        raise TimeoutError(log.read_text())

    def kill(self):
        """kill -9, of the server and each of its backends."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        for process in (family := [*server.children(), server]):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        while not all(is_gone(process.pid) for process in family):
            time.sleep(0.02)

    def set_read_only(self, is_read_only):
        """For every connection, as on a standby."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"ALTER SYSTEM SET default_transaction_read_only = {is_read_only}")
            connection.execute("SELECT pg_reload_conf()")

    def url(self, database):
        return f"postgresql://perdure@127.0.0.1:{self.port}/{database}"

    def new_database(self, like="/template1"):
        """`like` is the URL of the one to copy."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]} STRATEGY FILE_COPY")
        return self.url(name)
