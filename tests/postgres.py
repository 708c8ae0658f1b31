"""A real PostgreSQL on loopback, for the tests of one file."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
import sqlalchemy as sql

PASSWORD = "s3cret-of-the-tests"
# It refuses to run as root.
_USER = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def execute(url, statement, rows=None):
    """The rows of one statement, run as any other program would."""
    url = url.replace("postgresql://", "postgresql+psycopg://")
    with sql.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sql.NullPool).connect() as connection:
        result = connection.execute(sql.text(statement), rows)
        return [tuple(row) for row in result] if result.returns_rows else None


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self._numbers = programs, folder, count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if _USER:
            for path in (folder, folder / "password"):
                shutil.chown(path, _USER)
        self._run("initdb", "--username=shop", "--pwfile=password", "--auth=password", "-EUTF8", "--locale=C", "-N")

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=_USER, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        settings = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "start", "--log=log", "--options", settings)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def url(self, database):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"shop{next(self._numbers)}"
        execute(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def started():
    debians = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([*debians, os.environ["PATH"]]))
    if initdb is None:
        pytest.skip("PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql")
    with tempfile.TemporaryDirectory() as folder:  # another user cannot enter pytest's own folders
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
