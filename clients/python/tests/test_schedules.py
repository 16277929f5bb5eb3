import asyncio
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from processes import lose_first_receipt, wait_for

import rewake
from rewake import pb

# Months away, so that it never fires during a test.
MONTH = (datetime.now(UTC).month + 5) % 12 + 1
YEARLY = f"30 9 1 {MONTH} *"


def test_schedule_is_put_listed_paused_run_resumed_and_deleted(client, model):
    model.script("report", ['{"a": 1}'])
    options = {
        "cron": YEARLY,
        "time_zone": "Asia/Tokyo",
        "subject": "ned",
        "output_schema": {"type": "object"},
    }
    for name in ("yearly-b", "yearly-a"):
        put = client.put_schedule(name, "report", **options)
    assert f"{put.next_times[0].ToDatetime(ZoneInfo('Asia/Tokyo')):%m-%d %H:%M}" == f"{MONTH:02}-01 09:30"
    assert client.get_schedule("yearly-a") == put
    assert [schedule.name for schedule in client.schedules(page_size=1)] == ["yearly-a", "yearly-b"]

    assert client.pause_schedule("yearly-a").paused
    firing = client.run_schedule("yearly-a")
    session = client.attach(firing.session_id)
    assert session.turn(firing.input_id).result().output == {"a": 1}
    assert (session.get().subject, session.get().labels) == ("ned", {"schedule": "yearly-a"})
    assert client.resume_schedule("yearly-a").next_times == put.next_times

    for name in ("yearly-a", "yearly-a", "yearly-b"):
        client.delete_schedule(name)
    with pytest.raises(rewake.NotFoundError, match="SCHEDULE_NOT_FOUND"):
        client.get_schedule("yearly-a")


def test_async_schedule_fires_at_its_time_in_a_given_session(cluster, model):
    model.script("remind", ["Now."], ["Again."])
    time = datetime.now(timezone(timedelta(hours=5))) + timedelta(seconds=0.5)

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            session = await client.session(subject="oda")
            notices = client.feed(await client.feed_end(), subject="oda").follow()
            put = await client.put_schedule("once", "remind", time=time, session_id=session.id)
            assert abs(put.time.ToDatetime(UTC) - time) < timedelta(seconds=1)
            ended = await anext(notices)
            assert (await (await session.turn(ended.input_id)).result()).text == "Now."
            (firing,) = (await client.get_schedule("once")).firings
            assert (firing.input_id, firing.input_state) == (ended.input_id, pb.INPUT_STATE_ANSWERED)
            assert (await client.pause_schedule("once")).paused
            assert (await client.run_schedule("once")).input_id == (await anext(notices)).input_id
            assert not (await client.resume_schedule("once")).paused
            await client.delete_schedule("once")
            assert [schedule async for schedule in client.schedules()] == []

    asyncio.run(main())


def test_retried_run_fires_once(client, model, monkeypatch):
    model.script("go", ["Done."])
    client.put_schedule("retried", "go", cron=YEARLY, allow_overlap=True)
    lose_first_receipt(client, monkeypatch, "RunSchedule", lambda: wait_for(lambda: model.requests))
    firing = client.run_schedule("retried")
    assert [fired.input_id for fired in client.get_schedule("retried").firings] == [firing.input_id]
    client.delete_schedule("retried")


def test_bad_schedules_are_refused(client):
    for options, kind, complaint in [
        ({}, ValueError, "either cron or time"),
        ({"cron": YEARLY, "time": datetime.now(UTC)}, ValueError, "either cron or time"),
        ({"time": datetime.now()}, ValueError, "with a time zone"),
        ({"cron": YEARLY, "session_id": "a", "agent": "lead"}, ValueError, "new sessions: agent"),
        ({"cron": YEARLY, "timezone": "UTC"}, TypeError, "unknown options: timezone"),
        ({"cron": "daily"}, rewake.InvalidArgumentError, "cron"),
        ({"cron": YEARLY, "session_id": "none"}, rewake.NotFoundError, "SESSION_NOT_FOUND"),
    ]:
        with pytest.raises(kind, match=complaint):
            client.put_schedule("bad", "go", **options)
