"""The worked example in examples/research-agent, with its own configuration."""

import shutil
from decimal import Decimal
from pathlib import Path

from model import Call, Usage, task
from processes import Service, finish, postgres, read_line, wait_for, wait_for_workers

import rewake

EXAMPLE = Path(__file__).parents[3] / "examples/research-agent"
USED = Usage(1000, 100)


def test_readers_work_side_by_side_stop_at_the_budget_and_go_on(model, start, tmp_path, gate):
    model.script("Compare", [task("reader", "tea"), task("reader", "coffee"), USED], ["Tea\x1b wins.", USED])
    model.script("tea", [gate, Call("search", {"phrase": "STEEP"}), USED], ["Three minutes.", USED])
    model.script("coffee", [gate, Call("read", {"name": "coffee.md"}), USED], ["Four minutes.", USED])
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (documents := tmp_path / "documents").mkdir()
    (documents / "tea.md").write_text("# Tea\nSteep for three minutes.\n")
    (documents / "coffee.md").write_text("Brew for four minutes.")
    config = tmp_path / "rewake.toml"
    config.write_text(config.read_text().replace("8080", str(model.server_port)))

    with postgres() as database, Service("dev", config, database) as dev, rewake.Client(dev.url) as client:
        start((EXAMPLE / "library.py").read_text(), documents, url=dev.url)
        wait_for_workers(client, "library")
        # The first reader's reply spends it, however late the other's is recorded.
        command = (EXAMPLE / "research.py").read_text(), "--budget", "0.008", "drinks", "Compare"
        program = start(*command, url=dev.url)
        wait_for(lambda: len(model.requests) == 3)
        gate.set()
        assert "rewake budgets set --session drinks" in read_line(program)
        assert len(model.requests) == 3
        client.set_budget("session", "drinks", cost=Decimal(1))
        lines = finish(program).splitlines()
        assert finish(start(*command, url=dev.url)).splitlines()[-len(lines) :] == lines
        children = [child.session.id for child in client.attach("drinks").tree().children]

    assert lines == [
        "Tea wins.",
        "drinks: researcher",
        *(f"  {child}: reader" for child in children),
        "6 requests cost 0.0270",
    ]
    assert len(children) == 2
    assert "tea.md:2: Steep for three minutes." in str(model.requests)
    assert "Brew for four minutes." in str(model.requests)
