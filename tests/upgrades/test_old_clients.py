"""The last release's clients and examples, unchanged, across an upgrade. `old-clients` runs this."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
import rewake
from model import PATIENCE_SECONDS, Call, Model
from processes import Service, postgres, wait_for

OLD = Path(os.environ["OLD_CHECKOUT"])
RELEASED, TODAY = os.environ["REWAKE_TEST_RELEASED"], os.environ["REWAKE_BIN"]
PYTHON, TYPESCRIPT = OLD / "clients/python", OLD / "clients/typescript"
SUPPORT_AGENT = OLD / "examples/support-agent"
NODE = ["node", "--input-type=module", "-e"]
WEATHER = Call("weather", {"city": "Oslo"})
REFUND = Call("refund_order", {"number": 1042, "cents": 3500})
REFUNDED = "refunded 3500 cents for the Teapot\n"

# Streams the turn that its argument names. Its tool says that it runs, and returns what comes on stdin.
PYTHON_TURN = """
import sys, rewake
def weather(city: str) -> str:
    print("[tool]", end="", flush=True)
    return sys.stdin.read()
name = sys.argv[1]
for update in rewake.Client().session(name, tools=[weather]).prompt(name, input_id=name):
    print(update.delta, end="", flush=True)
"""
TYPESCRIPT_TURN = """
import { text } from "node:stream/consumers";
import { Rewake, tool } from "rewake";
import { z } from "zod";
const weather = tool("Tells the weather.", z.object({ city: z.string() }), () => {
  process.stdout.write("[tool]");
  return text(process.stdin);
});
const name = process.argv[1];
const session = await new Rewake().session({ id: name, tools: { weather } });
for await (const chunk of (await session.prompt(name, { inputId: name })).chunks()) process.stdout.write(chunk);
"""
# Sends a message from the chat page, and prints the conversation once it has the reply.
VISIT_PAGE = """
import { chromium } from "playwright-core";
const [executablePath, url] = process.argv.slice(1);
const args = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage();
await page.goto(url);
await page.getByLabel("Message").fill("More");
await page.getByRole("button", { name: "Send" }).click();
await page.getByText("Again.").waitFor();
console.log(JSON.stringify(await page.locator("#log p").allTextContents()));
await browser.close();
"""


class Program:
    def __init__(self, command: list[str | Path], files: Path, cwd: Path) -> None:
        self.stdout, self.stderr = files.with_suffix(".out"), files.with_suffix(".err")
        with self.stdout.open("w") as out, self.stderr.open("w") as err:
            self.process = subprocess.Popen(command, cwd=cwd, stdin=subprocess.PIPE, stdout=out, stderr=err)

    def says(self, pattern: str) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            has_ended = self.process.poll() is not None
            said = self.stdout.read_text() + self.stderr.read_text()
            match = re.search(pattern, said)
            assert match or not has_ended, said
            return match

        return wait_for(found)

    def finish(self, stdin: str = "") -> str:
        self.process.communicate(stdin.encode(), timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0, self.stderr.read_text()
        return self.stdout.read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()


class Site:
    """The support agent's shop and configuration, with a scripted model."""

    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self.stack, self.folder, self.started = stack, folder, 0
        self.model = stack.enter_context(Model())
        threading.Thread(target=self.model.serve_forever, daemon=True).start()
        stack.callback(self.model.shutdown)
        self.shop = self.start(sys.executable, SUPPORT_AGENT / "shop.py", "--port", "0")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.page_port = str(probe.getsockname()[1])
        config = (SUPPORT_AGENT / "rewake.toml").read_text()
        config = config.replace("127.0.0.1:8080/", f"127.0.0.1:{self.model.server_port}/")
        config = config.replace("http://127.0.0.1:9000", self.shop.says(r"(http://\S+)\n")[1])
        assert ":8080/" not in config and ":9000/" not in config
        self.config = folder / "rewake.toml"
        self.config.write_text(
            f'recovery.lease = "3s"\nadmission.allowed_origins = ["http://127.0.0.1:{self.page_port}"]\n{config}'
        )

    def start(self, *command: str | Path) -> Program:
        self.started += 1
        # In its own folder, Node finds the package by its name.
        cwd = TYPESCRIPT if command[0] == "node" else self.folder
        program = Program(list(command), self.folder / str(self.started), cwd)
        self.stack.callback(program.kill)
        return program

    def run(self, *command: str | Path, stdin: str = "") -> str:
        return self.start(*command).finish(stdin)

    def serve_release(self) -> None:
        database_url = self.stack.enter_context(postgres())
        self.services = [Service(role, self.config, database_url) for role in ("admission", "runner", "recovery")]
        for service in self.services:
            self.stack.enter_context(service)
        os.environ["REWAKE_URL"] = self.services[0].url

    def upgrade(self) -> None:
        for service in self.services:
            service.kill()
        for service in self.services:
            service.command[0] = TODAY
            service.start()


@pytest.fixture
def site(monkeypatch: pytest.MonkeyPatch) -> Iterator[Site]:
    # Keeps the programs from a developer's own server, key, database or proxy.
    for name in list(os.environ):
        if name.startswith("REWAKE_") or name == "DATABASE_URL" or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("REWAKE_BIN", RELEASED)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        # Under root, the Postgres of `dev` runs as another user.
        os.chmod(folder, 0o755)
        yield Site(stack, Path(folder))


def snippet(readme: Path, language: str) -> str:
    (source,) = re.findall(rf"```{language}\n(.*?)```", readme.read_text(), re.DOTALL)
    return source


def upgrade_under_way(site: Site, turn: list[str], inbox: list[str | Path]) -> None:
    """Leaves a session in each state, upgrades, and finishes them. All clients but one live through it."""
    gate = threading.Event()
    site.stack.callback(gate.set)
    site.model.script("finished", ["Done."], ["Again."])
    site.model.script("approval", [REFUND], ["Paid."])
    site.model.script("streaming", ["Half", gate], ["Half", " and half."])
    for name in ("held-call", "left-call"):
        site.model.script(name, [WEATHER], ["Wet."])
    finished, approval, streaming, held, left = (
        site.start(*turn, name) for name in ("finished", "approval", "streaming", "held-call", "left-call")
    )
    assert finished.finish() == "Done."
    streaming.says("Half")
    held.says("tool")
    left.says("tool")
    left.kill()
    with rewake.Client() as client:
        wait_for(lambda: list(client.requests(session_id="approval")))

    site.upgrade()

    assert streaming.finish() == "Half and half."
    assert held.finish("Rain") == "[tool]Wet."
    assert site.model.tool_results() == ["Rain"]
    assert site.run(*turn, "left-call", stdin="Sleet") == "[tool]Wet."
    assert site.model.tool_results() == ["Sleet"]
    assert site.shop.stdout.read_text() == ""
    assert site.run(*inbox, stdin="yes\n").count("refund_order") == 1
    assert approval.finish() == "Paid."
    assert site.shop.stdout.read_text() == REFUNDED
    assert site.run(*turn, "finished") == "Done."


def test_python(site: Site) -> None:
    examples = PYTHON / "examples"
    reviews = [{"product": "kettle", "sentiment": "good"}, {"product": "teapot", "sentiment": "bad"}]
    site.model.script("kettle", [json.dumps(reviews[0])])
    site.model.script("teapot", ["not JSON"], [json.dumps(reviews[1])])
    batch = [sys.executable, examples / "batch.py", "reviews"]
    site.serve_release()
    site.run(*batch, stdin="Fine kettle\n")

    upgrade_under_way(site, [sys.executable, "-c", PYTHON_TURN], [sys.executable, examples / "approval_inbox.py"])

    # The script has one reply for the kettle, so the first row is the one from before.
    rows = site.run(*batch, stdin="Fine kettle\nSad teapot\n").splitlines()
    assert [json.loads(row) for row in rows] == reviews
    assert site.run(sys.executable, examples / "chat.py", "finished", stdin="More\n") == "Again.\n"
    assert "Done." in json.dumps(site.model.requests[-1])
    site.model.script("printer", [Call("open_ticket", {"title": "Fire", "priority": "high"})], ["Opened."])
    assert site.run(sys.executable, examples / "client_tool.py") == "Opened.\n[('Fire', 'high')]\n"
    for readme in (OLD / "README.md", PYTHON / "README.md"):
        site.model.script("umbrella", [WEATHER], ["Yes."])
        assert site.run(sys.executable, "-c", snippet(readme, "python")) == "Yes."
        assert site.model.tool_results() == ["Rain in Oslo"]


def test_typescript(site: Site) -> None:
    examples = TYPESCRIPT / "build/examples"
    browser = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert browser, "put chromium on PATH, or its path in CHROMIUM"
    site.model.script("Lovely", ['{"mood": "happy"}'])
    site.model.script("Awful", ["not JSON"], ['{"mood": "unhappy"}'])
    site.serve_release()
    site.run("node", examples / "batch.js", "Lovely")

    upgrade_under_way(site, [*NODE, TYPESCRIPT_TURN], ["node", examples / "inbox.js"])

    rows = site.run("node", examples / "batch.js", "Lovely", "Awful").splitlines()
    assert [json.loads(row)["mood"] for row in rows] == ["happy", "unhappy"]
    site.model.script("umbrella", [WEATHER], ["No."])
    assert site.run(*NODE, snippet(TYPESCRIPT / "README.md", "ts")) == "No."
    assert site.model.tool_results() == ["It is sunny in Oslo."]
    page = site.start("node", examples / "chat-page/serve.js", site.page_port).says(r"(http://\S+)\n")[1]
    shown = site.run(*NODE, VISIT_PAGE, browser, f"{page}/?session=finished")
    assert json.loads(shown) == ["finished", "Done.", "More", "Again."]


def test_support_agent_under_dev_with_the_old_command(site: Site) -> None:
    @contextlib.contextmanager
    def dev(program: str) -> Iterator[None]:
        server = site.start(program, "dev", "--config", site.config, "--listen", "127.0.0.1:0")
        os.environ["REWAKE_URL"] = server.says(r"Rewake is ready at (http://[\d.]+:\d+)\D")[1]
        yield
        server.process.terminate()
        server.finish()

    site.model.script("teapot", [Call("find_order", {"number": 1042})], [REFUND], ["Refunded."])
    prompt = [RELEASED, "prompt", "--session", "ticket-1", "--id", "1", "The teapot in order 1042 arrived broken."]
    with dev(RELEASED):
        customer = site.start(*prompt)
        request = customer.says(r"rewake approve ticket-1 (\S+)\n")[1]
        customer.kill()

    with dev(TODAY):
        assert request in site.run(RELEASED, "requests")
        assert site.run(RELEASED, "approve", "ticket-1", request) == "approved\n"
        assert site.run(*prompt).strip() == "Refunded."
    assert site.shop.stdout.read_text() == REFUNDED
