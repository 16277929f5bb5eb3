"""A private Postgres, and Rewake's services as real processes."""

import contextlib
import functools
import os
import pwd
import re
import secrets
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from model import PATIENCE_SECONDS

import rewake


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def finish(program, stdin=""):
    output, _ = program.communicate(stdin.encode(), timeout=PATIENCE_SECONDS)
    assert program.returncode == 0
    return output.decode()


def read_line(program):
    assert select.select([program.stdout], [], [], PATIENCE_SECONDS)[0], "the program printed nothing"
    return program.stdout.readline().decode().strip()


def wait_for_workers(client, pool, count=1):
    def workers():
        return next(known.workers for agent in client.agents() for known in agent.pools if known.name == pool)

    wait_for(lambda: workers() == count)


def lose_first_receipt(client, monkeypatch, method, meanwhile):
    send = getattr(client._stub, method)

    def lossy(request, **options):
        send(request, **options)
        monkeypatch.setattr(client._stub, method, send)
        meanwhile()
        raise rewake.UnavailableError("lost")

    monkeypatch.setattr(client._stub, method, lossy)


def record_calls(client):
    """Returns a list that gets the name of each call that the client makes."""
    names = []

    def recorded(name, send, request, **options):
        names.append(name)
        return send(request, **options)

    for name, send in list(vars(client._stub).items()):
        setattr(client._stub, name, functools.partial(recorded, name, send))
    return names


def _postgres_programs():
    patterns = (
        "usr/lib/postgresql/*/bin",
        "usr/pgsql*/bin",
        "usr/local/pgsql/bin",
        "opt/homebrew/opt/postgresql*/bin",
    )
    folders = [str(folder) for pattern in patterns for folder in Path("/").glob(pattern)]
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *folders]))
    assert initdb, "the tests need Postgres's server programs: put initdb on PATH"
    return Path(initdb).resolve().parent


@contextlib.contextmanager
def postgres():
    programs = _postgres_programs()
    with tempfile.TemporaryDirectory(prefix="rewake-python-") as folder:
        options = {"cwd": folder}
        # Postgres refuses to run as root.
        if os.getuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "rewake",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = ["-h", "127.0.0.1", "-p", str(port := probe.getsockname()[1])]
        server = subprocess.Popen([programs / "postgres", "-D", "data", "-k", "", *address], **options)
        try:
            wait_for(lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0)
            yield f"postgres://rewake@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


def sql(database_url, statement):
    subprocess.run([_postgres_programs() / "psql", "-Xq", "-c", statement, database_url], check=True)


def add_key(database_url, *scopes):
    key = secrets.token_hex(32)
    insert = (
        "INSERT INTO api_keys (id, tenant, name, scopes, secret_hash) "
        f"VALUES ('key_{secrets.token_hex(8)}', 'acme', 'test', '{{{','.join(scopes)}}}', sha256('{key}'))"
    )
    sql(database_url, insert)
    return key


class Service:
    def __init__(self, name, config, database_url):
        self.command = [os.environ["REWAKE_BIN"], name, "--config", config, "--database-url", database_url]
        self.log = config.with_name(f"{name}.log")
        self.address = "127.0.0.1:0"
        # The three services of `dev` start in any order.
        awaited = "admission" if name == "dev" else name
        self._ready = rf"(?i){awaited} is listening on (https?://([\d.]+:\d+))\D"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Starts the service, on the address that it had before."""
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*self.command, "--listen", self.address], stderr=log)
        try:
            self.url, self.address = wait_for(self._listening).groups()
        except BaseException:
            self.kill()
            raise

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(self._ready, self.log.read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()
