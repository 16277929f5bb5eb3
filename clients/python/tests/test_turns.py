import asyncio
import itertools
from dataclasses import dataclass

import pytest
from model import BREAK, OVERLOADED, Call

import rewake
from rewake import pb


def test_stream_goes_on_after_admission_is_killed_in_mid_reply(cluster, client, model, gate):
    model.script("go", ["Blåbær ", gate, "og 🍓"])
    updates = iter(client.session().prompt("go"))
    assert next(updates).delta == "Blåbær "
    cluster.admission.restart()
    gate.set()
    assert list(updates) == [rewake.TurnUpdate("Blåbær og 🍓", "og 🍓")]
    assert len(model.requests) == 1


def test_async_stream_ends_with_the_right_text_after_admission_and_runner_are_killed(cluster, model, gate):
    model.script("go", ["Lost", gate], ["Found"])

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            turn = await (await client.session()).prompt("go")
            updates = []
            async for update in turn:
                updates.append(update)
                if update.text == "Lost":
                    await asyncio.to_thread(cluster.runner.restart)
                    await asyncio.to_thread(cluster.admission.restart)
            return updates, await turn.result()

    updates, answer = asyncio.run(main())
    assert [(update.text, update.delta) for update in updates] == [
        ("Lost", "Lost"),
        ("", ""),
        ("Found", "\nFound"),
    ]
    assert answer.text == "Found"


@pytest.mark.parametrize(
    ("second", "printed"), [("One two three", " three"), ("Other", "\nOther"), ("One", "\nOne")]
)
def test_text_of_a_broken_attempt_is_withdrawn(client, model, gate, second, printed):
    model.script("go", ["One two", gate, BREAK], [second])
    updates = iter(client.session().prompt("go"))
    assert next(updates).text == "One two"
    gate.set()
    rest = list(updates)
    assert (rest[0].text, rest[-1].text) == ("", second)
    assert "".join(update.delta for update in rest) == printed


def test_update_says_that_the_provider_is_down(client, model):
    model.script("go", OVERLOADED)
    session = client.session()
    outage = next(iter(session.prompt("go"))).outage
    assert outage.error.reason == pb.ERROR_REASON_MODEL_UNAVAILABLE
    assert outage.give_up_time.seconds - outage.start_time.seconds == 3600
    session.interrupt()


def test_failed_turn_is_run_again(client, model):
    session = client.session()
    with pytest.raises(rewake.TurnError):
        session.ask("go")
    model.script("go", ["Now."])
    assert session.retry_turn()
    assert client.call(pb.WaitRequest(session_id=session.id), pb.WaitResponse).outcome == pb.OUTCOME_ANSWERED
    assert not session.retry_turn()


def test_prompt_whose_receipt_is_lost_is_admitted_once(client, model, monkeypatch):
    model.script("go", ["Once."])
    send, sent = client._stub.PromptAndSubscribe, []

    def lose_the_first_receipt(request, **options):
        sent.append(next(send(request, **options)).receipt.input_id)
        if len(sent) == 1:
            raise rewake.UnavailableError("lost")
        return send(request, **options)

    monkeypatch.setattr(client._stub, "PromptAndSubscribe", lose_the_first_receipt)
    session = client.session(lazy=True)
    assert session.ask("go") == "Once."
    assert sent == [sent[0]] * 2
    assert len(list(client.items(pb.ListInputsRequest(session_id=session.id), pb.Input))) == 1


def test_queued_turn_has_only_its_own_text_and_can_be_read_again(client, model, gate):
    model.script("go", ["First", gate], ["Second"])
    session = client.session()
    first = session.prompt("go")
    assert next(iter(first)).text == "First"
    second = session.prompt("more", delivery=pb.DELIVERY_QUEUE)
    gate.set()
    for turn in (second, session.turn(second.input_id)):
        assert [update.text for update in turn] == ["Second"]
    assert list(first) == []
    assert first.result().text == "First"


def test_turns_with_no_answer_raise_their_reason(client, model, gate):
    model.script("go", ["Part", gate])
    session = client.session()
    running = session.prompt("go")
    next(iter(running))
    disarmed, cancelled = (
        session.prompt("a", delivery=pb.DELIVERY_QUEUE),
        session.prompt("b", delivery=pb.DELIVERY_QUEUE),
    )
    client.call(pb.CancelInputRequest(session_id=session.id, input_id=cancelled.input_id), pb.Input)
    session.interrupt()
    failed = client.session().prompt("unscripted")
    reasons = {
        running: ("INTERRUPTED", "INTERRUPTED"),
        disarmed: ("INTERRUPTED", "INTERRUPTED"),
        cancelled: ("CANCELLED", ""),
        failed: ("FAILED", "MODEL_REJECTED"),
    }
    for turn, reason in reasons.items():
        with pytest.raises(rewake.TurnError) as raised:
            list(turn)
        assert (raised.value.outcome, raised.value.reason) == reason


def test_events_come_once_and_in_order_through_an_outage(cluster, client, model):
    model.script("go", ["Done."])
    session = client.session()
    events = (item.event for item in session.subscribe() if item.HasField("event"))
    seqs = [next(events).seq]
    cluster.admission.restart()
    session.ask("go")
    last_seq = client.call(pb.GetSessionRequest(session_id=session.id), pb.Session).last_seq
    seqs += [event.seq for event in itertools.islice(events, last_seq - 1)]
    assert seqs == list(range(1, last_seq + 1))


@dataclass
class Pet:
    name: str
    age: int


def test_structured_output_is_typed(client, model):
    model.script("pets", ['[{"name": "Rex", "age": 3}]'])
    assert client.session().ask("pets", list[Pet]) == [Pet("Rex", 3)]


def test_file_of_several_chunks_reads_back(client, model, tmp_path):
    model.script("look", ["Seen."])
    content = bytes(range(251)) * 10_000
    (tmp_path / "data.bin").write_bytes(content)
    session = client.session()
    session.ask("look", files=[tmp_path / "data.bin", pb.File(uri="s3://reports/a.pdf")])
    stored, reference = next(session.messages()).user.prompt.files
    assert (stored.name, reference.uri) == ("data.bin", "s3://reports/a.pdf")
    assert session.read_attachment(stored.attachment_id) == content


def test_prompt_loads_the_skills_that_it_names(client, model):
    model.script("go", ["Plain."], ["Verse."])
    session = client.session(agent="skilled")
    session.ask("go")
    session.ask("again", skills=["haiku"])
    assert ["five, seven, five" in str(request) for request in model.requests] == [False, True]
    with pytest.raises(rewake.InvalidArgumentError, match="sonnet"):
        session.prompt("more", skills=["sonnet"])
    with pytest.raises(TypeError, match="list of names"):
        session.prompt("more", skills="haiku")


def test_approvals_and_questions_go_to_the_handler(client, model):
    question = Call("question", {"question": "Which?", "choices": ["red", "blue"]})
    model.script(
        "go", ["Hm.", Call("refund", {"order": 1}), Call("refund", {"order": 2}), question], ["Done."]
    )

    def on_question(request):
        return rewake.answer(request.question.choices[1])

    def on_approval(request):
        return rewake.approve() if "1" in request.arguments else rewake.decline("too old")

    session = client.session(on_approval=on_approval, on_question=on_question)
    assert list(session.prompt("go"))[-1].text == "Hm.\n\nDone."
    refunded, declined, answered = model.tool_results()
    assert (refunded, answered) == ("refunded", "blue")
    assert "too old" in declined
    assert model.refunds == [{"order": 1}]
