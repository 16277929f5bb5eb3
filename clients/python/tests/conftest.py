import contextlib
import os
import secrets
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from model import Model
from processes import Service, add_key, postgres, sql

import rewake

# A shell's background job ignores SIGINT, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

CONFIG = """
[providers.local]
api = "openai-chat"
base_url = "http://127.0.0.1:{port}/v1"
retry.first_delay = "10ms"

[providers.local.models.priced]
price = {{ input = 3.0, output = 15.0 }}

[agents.default]
model = "local/scripted"
tools = ["refund", "question"]

[agents.hasty]
model = "local/scripted"
request_timeout = "5s"

[agents.skilled]
model = "local/scripted"
skills = ["{skills}"]

[agents.careful]
model = "local/scripted"
pools = ["careful"]

[agents.lead]
model = "local/priced"
subagents = ["helper"]

[agents.helper]
model = "local/priced"
tools = ["refund", "question"]
subagents = ["default"]

[tools.refund]
url = "http://127.0.0.1:{port}/refund"

# Both must outlast a process that stalls for two seconds on a busy machine.
[admission]
heartbeat_interval = "3s"

[recovery]
lease = "6s"
"""
SKILL = "---\nname: haiku\ndescription: Writes haiku.\n---\nCount five, seven, five.\n"
# A pool keeps its tools, so each test takes a new one, with an agent of the same name.
POOLS = [f"pool{number}" for number in range(40)]
CONFIG += "".join(
    f"""
[agents.{name}]
model = "local/scripted"
tools = ["refund"]
pools = ["{name}"]
permissions = {{{{ "*" = "allow" }}}}
"""
    for name in POOLS
)


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    """Keeps the tests from a developer's own server, key or proxy."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            theirs = name.startswith("REWAKE_") and name not in ("REWAKE_BIN", "REWAKE_WHEEL_PYTHON")
            if theirs or name.lower().endswith("_proxy"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        database_url = stack.enter_context(postgres())
        model = stack.enter_context(Model())
        threading.Thread(target=model.serve_forever, daemon=True).start()
        stack.callback(model.shutdown)
        config = tmp_path_factory.mktemp("cluster") / "rewake.toml"
        skills = config.with_name("skills")
        (skills / "haiku").mkdir(parents=True)
        (skills / "haiku/SKILL.md").write_text(SKILL)
        config.write_text(CONFIG.format(port=model.server_port, skills=skills))
        services = {
            name: stack.enter_context(Service(name, config, database_url))
            for name in ("admission", "runner", "recovery")
        }
        yield SimpleNamespace(model=model, config=config, database_url=database_url, **services)


@pytest.fixture
def model(cluster):
    for record in (cluster.model.scripts, cluster.model.requests, cluster.model.refunds):
        record.clear()
    return cluster.model


@pytest.fixture
def client(cluster):
    with rewake.Client(cluster.admission.url, outage_timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def short_lease(cluster, tmp_path_factory):
    """An Admission whose claims lapse after four seconds."""
    config = tmp_path_factory.mktemp("short-lease") / "rewake.toml"
    config.write_text(cluster.config.read_text().replace("[recovery]", '[recovery]\nclaim_lease = "4s"'))
    with Service("admission", config, cluster.database_url) as admission:
        yield admission


@pytest.fixture(scope="session")
def keyed(cluster, tmp_path_factory):
    """An Admission that requires keys, and a key for it. Its claims lapse after six seconds."""
    config = tmp_path_factory.mktemp("keyed") / "rewake.toml"
    text = cluster.config.read_text().replace("[recovery]", '[recovery]\nclaim_lease = "6s"')
    config.write_text(f"{text}\n[auth]\nrequired = true\n")
    with Service("admission", config, cluster.database_url) as admission:
        key = add_key(cluster.database_url, "read", "prompt", "approve", "manage")
        yield SimpleNamespace(url=admission.url, key=key)


@pytest.fixture
def services_apart():
    """The services that `apart` has started, by name."""
    return {}


@pytest.fixture
def apart(cluster, tmp_path, services_apart):
    """Starts the named services on a database of their own, with more configuration. Returns a client."""
    with contextlib.ExitStack() as stack:

        def start(settings, *names):
            sql(cluster.database_url, f"CREATE DATABASE {(database := f'apart_{secrets.token_hex(4)}')}")
            config = tmp_path / "rewake.toml"
            config.write_text(cluster.config.read_text() + settings)
            url = cluster.database_url.removesuffix("postgres") + database
            for name in ("admission", *names):
                services_apart[name] = stack.enter_context(Service(name, config, url))
            return stack.enter_context(rewake.Client(services_apart["admission"].url))

        yield start


@pytest.fixture
def pool():
    return POOLS.pop()


@pytest.fixture
def start(cluster, tmp_path):
    """Starts a program outside the checkout."""
    python = os.environ.get("REWAKE_WHEEL_PYTHON")
    started = []

    def start(source, *arguments, url=cluster.admission.url):
        path = tmp_path / f"program{len(started)}.py"
        path.write_text(source)
        sources = "" if python else str(Path(__file__).parent.parent / "src")
        env = os.environ | {"REWAKE_URL": url, "PYTHONPATH": sources}
        command = [python or sys.executable, path, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, bufsize=0, **pipes))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        program.wait()


@pytest.fixture
def gate():
    """Holds a scripted reply until it is set."""
    event = threading.Event()
    yield event
    event.set()
