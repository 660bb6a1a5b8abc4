"""A private PostgreSQL on loopback, for nodes that share a store."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from signal import SIGQUIT
from tempfile import TemporaryDirectory

from harness import TIMEOUT, free_port

PASSWORD = "p0stgres"

# PostgreSQL refuses to run as root.
AS_OWNER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.getuid() == 0 else {}


class Postgres:
    def __init__(self, folder, port):
        self.folder = folder
        self.url = f"postgres://nextid:{PASSWORD}@127.0.0.1:{port}/postgres"

    def tool(self, name, *args, **options):
        """Starts one of PostgreSQL's programs, which Debian keeps off the path."""
        program = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
        env = {"HOME": self.folder, "LC_ALL": "C"}
        return subprocess.Popen([program, *args], cwd=self.folder, env=env, **AS_OWNER, **options)

    def succeeds(self, name, *args):
        return self.tool(name, *args).wait(TIMEOUT) == 0

    def clear(self):
        sql = "SET client_min_messages = error; DROP SCHEMA public CASCADE; CREATE SCHEMA public"
        assert self.succeeds("psql", "-Xqc", sql, self.url)


@contextmanager
def serve():
    # Not in pytest's folder, which the user postgres may be unable to reach.
    with TemporaryDirectory() as folder, free_port() as port:
        Path(folder, "password").write_text(PASSWORD)
        if AS_OWNER:
            for path in [folder, Path(folder, "password")]:
                shutil.chown(path, "postgres")
        server = Postgres(folder, port)
        login = ["-U", "nextid", "--pwfile=password", "-A", "scram-sha-256"]
        assert server.succeeds("initdb", "-D", "data", "-E", "UTF8", "--no-sync", *login)

        options = ["-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with server.tool("postgres", *options) as process:
            try:
                deadline = time.monotonic() + TIMEOUT
                while not server.succeeds("pg_isready", "-qd", server.url):
                    assert process.poll() is None, "PostgreSQL has ended"
                    assert time.monotonic() < deadline, "PostgreSQL doesn't answer"
                    time.sleep(0.05)
                yield server
            finally:
                process.send_signal(SIGQUIT)
