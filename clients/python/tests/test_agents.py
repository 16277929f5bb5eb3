import asyncio
import os

import pytest
from model import Call

import rewake


def agent(system):
    return f'model = "local/scripted"\nsystem = "{system}"\n'


def skill(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: A skill.\n---\nRead notes.txt.\n")
    return folder


def test_sessions_follow_the_newest_revision_unless_they_are_pinned(client, model):
    def system_of(name):
        model.script("go", ["Done."])
        client.session(agent=name).ask("go")
        return model.requests[-1]["messages"][0]["content"]

    assert client.put_agent("bard", agent("Rhyme.")).number == 1
    assert client.put_agent("bard", agent("Shout.")).number == 2
    assert (system_of("bard"), system_of("bard@1")) == ("Shout.", "Rhyme.")
    assert client.restore_agent("bard", 1).number == 3
    assert system_of("bard") == "Rhyme."
    assert [client.get_agent("bard", n).definition for n in (0, 2)] == [agent("Rhyme."), agent("Shout.")]
    assert {"default": False, "bard": True}.items() <= {it.name: it.own for it in client.agents()}.items()

    session = client.session(agent="bard")
    assert client.delete_agent("bard").deleted
    assert [revision.number for revision in client.agent_revisions("bard")] == [4, 3, 2, 1]
    with pytest.raises(rewake.NotFoundError, match="AGENT_NOT_FOUND"):
        client.get_agent("bard")
    with pytest.raises(rewake.RewakeError, match="UNKNOWN_AGENT"):
        session.ask("go")


def test_conditional_changes_conflict_but_their_retries_do_not(client):
    for _ in range(2):
        assert client.put_agent("guarded", agent("One."), expected_revision=0).number == 1
    client.put_agent("guarded", agent("Two."), expected_revision=1)
    for change in (
        lambda: client.put_agent("guarded", agent("Three."), expected_revision=0),
        lambda: client.restore_agent("guarded", 1, expected_revision=1),
        lambda: client.delete_agent("guarded", expected_revision=1),
    ):
        with pytest.raises(rewake.ConflictError, match="REVISION_CONFLICT"):
            change()
    for _ in range(2):
        assert client.delete_agent("guarded", expected_revision=2).number == 3


def test_skills_are_uploaded_without_what_is_hidden_or_outside(client, model, tmp_path):
    folder = skill(tmp_path / "skills/verse", "verse")
    (folder / "notes.txt").write_text("Blåbær", encoding="utf-16")
    (folder / "huge.txt").write_text("a" * (5 << 20))
    for number in range(5):
        (folder / f"{number}.png").write_bytes(b"\xff" * (1 << 20))
    skill(folder / "node_modules", "litter")
    for private in (folder / ".env", tmp_path / "outside.txt"):
        private.write_text("private")
    (folder / "out.txt").symlink_to(tmp_path / "outside.txt")
    (folder / "up").symlink_to(tmp_path)
    (folder / "in.txt").symlink_to("notes.txt")
    os.mkfifo(folder / "pipe")

    put = client.put_agent("skilful", agent(""), skills=folder.parent)
    names = [*(f"{number}.png" for number in range(5)), "SKILL.md", "huge.txt", "in.txt", "notes.txt"]
    assert sorted(put.skill_paths) == [f"verse/{name}" for name in names]
    model.script("go", [Call("skill", {"name": "verse", "path": "in.txt"})], ["Done."])
    client.session(agent="skilful").ask("go")
    assert "Blåbær" in model.tool_results()[0]


def test_mistakes_in_an_agent_are_named(client, tmp_path):
    (tmp_path / "empty").mkdir()
    large = skill(tmp_path / "large", "large")
    for number in range(5):
        (large / f"{number}.txt").write_text("a" * (1 << 20))
    for definition, skills, kind, complaint in [
        (agent("") + "colour = 1", None, rewake.InvalidArgumentError, "colour"),
        ("model = ", None, rewake.InvalidArgumentError, "INVALID"),
        (agent("") + 'skills = ["skills"]', None, ValueError, "skills="),
        (agent(""), tmp_path / "missing", FileNotFoundError, "missing"),
        (agent(""), tmp_path / "empty", ValueError, "expected a skill"),
        (agent(""), large, ValueError, "bytes of text"),
    ]:
        with pytest.raises(kind, match=complaint):
            client.put_agent("faulty", definition, skills=skills)


def test_async_client_manages_agents(cluster, tmp_path):
    async def main():
        async with rewake.AsyncClient(cluster.admission.url, actor="ann") as client:
            await client.put_agent("eager", agent("One."), skills=skill(tmp_path, "itself"))
            await client.delete_agent("eager", expected_revision=1)
            await client.restore_agent("eager", 1)
            assert (await client.get_agent("eager")).skill_paths == ["SKILL.md"]
            assert [it.skills[0].name async for it in client.agents() if it.name == "eager"] == ["itself"]
            return [(it.deleted, it.author.actor) async for it in client.agent_revisions("eager")]

    assert asyncio.run(main()) == [(False, "ann"), (True, "ann"), (False, "ann")]
