"""Run by `check`."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path

from model import PATIENCE_SECONDS, Call, Model
from proxy import Proxy

GUIDE = Path(__file__).resolve().parents[2] / "docs/writing-a-client.md"
CONFIG = """
[providers.local]
api = "openai-chat"
base_url = "http://127.0.0.1:{port}/v1"

[agents.default]
model = "local/scripted"
tools = ["refund"]

[tools.refund]
url = "http://127.0.0.1:{port}/refund"
"""
# Keeps the tests from a developer's own server, key or proxy.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def run(*command, stdin="", **variables):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
    return subprocess.run(command, input=stdin, env=ENVIRONMENT | variables, **options)


class Tests(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.model = cls.enterClassContext(Model())
        threading.Thread(target=cls.model.serve_forever, daemon=True).start()
        cls.addClassCleanup(cls.model.shutdown)
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        # Under root, Postgres runs as another user.
        folder.chmod(0o711)
        (folder / "rewake.toml").write_text(CONFIG.format(port=cls.model.server_port))
        command = [os.environ["REWAKE_BIN"], "dev", "--config", "rewake.toml", "--listen", "127.0.0.1:0"]
        with (log := folder / "log").open("w") as stderr:
            server = cls.enterClassContext(
                subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stderr=stderr)
            )
        cls.addClassCleanup(server.terminate)

        def listening():
            assert server.poll() is None, log.read_text()
            return re.search(r"(?i)admission.* listening on http://([\d.]+:\d+)\D", log.read_text())

        cls.address = wait_for(listening)[1]

    def setUp(self):
        self.model.requests.clear()

    def ask(self, *arguments, stdin="", url=None):
        return run(os.environ["ASK"], *arguments, stdin=stdin, REWAKE_URL=url or f"http://{self.address}")

    def test_guides_command_exits_with_the_answer_and_re_attaches(self):
        self.model.script("Will it rain?", ["Yes."])
        (command,) = re.findall(r"```sh\n(grpcurl.*?)```", GUIDE.read_text(), re.DOTALL)
        self.assertIn("127.0.0.1:7400", command)
        for _ in range(2):
            done = run("bash", "-c", command.replace("127.0.0.1:7400", self.address))
            self.assertEqual(done.returncode, 0, done.stderr)
            first, *_, last = json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")
            self.assertEqual(first["receipt"]["inputId"], "rain-1")
            self.assertEqual(last["outcome"]["outcome"], "OUTCOME_ANSWERED")
            self.assertEqual(last["outcome"]["message"]["assistant"]["parts"], [{"text": "Yes."}])
        self.assertEqual(len(self.model.requests), 1)

    def test_approval_is_left_and_then_given_by_a_second_run(self):
        self.model.script("broken", [Call("refund", {"order": 1})], ["Refunded.\x1b"])
        left = self.ask("ticket", "broken", "ticket-1")
        self.assertEqual((left.returncode, self.model.refunds), (1, []))
        self.assertIn("OUTCOME_NEEDS_REPLY", left.stderr)
        done = self.ask("ticket", "broken", "ticket-1", stdin="y\n")
        self.assertEqual((done.returncode, done.stdout), (0, "Refunded.\n"), done.stderr)
        self.assertEqual((done.stderr.count("[calling refund]"), self.model.refunds), (1, [{"order": 1}]))

    def test_answer_comes_once_though_the_connection_is_cut(self):
        self.model.script("slow", ["One ", gate := threading.Event(), "two."])
        with Proxy(self.address) as proxy:

            def cut():
                wait_for(lambda: self.model.requests)
                proxy.deafen_all()
                proxy.cut_the_deaf()
                gate.set()

            threading.Thread(target=cut, daemon=True).start()
            done = self.ask("cut", "slow", url=proxy.url)
        self.assertEqual((done.returncode, done.stdout), (0, "One two.\n"), done.stderr)
        self.assertEqual(len(self.model.requests), 1)

    def test_failed_turn_and_refused_call_say_why(self):
        for text, complaint in [("unscripted", "OUTCOME_FAILED"), ("", "INVALID_ARGUMENT")]:
            done = self.ask("failing", text)
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertIn(complaint, done.stderr)


if __name__ == "__main__":
    unittest.main()
