import asyncio

import pytest

import rewake


def test_subject_is_erased_and_others_stay(client, model):
    model.script("go", ["Done."])
    erased, kept = client.session(subject="pia"), client.session(subject="quin")
    erased.ask("go")
    erased.fork()
    client.put_schedule("pias", "go", cron="0 0 1 1 *", subject="pia")
    assert client.get_erasure("pia") == "not_ordered"
    with pytest.raises(rewake.FailedPreconditionError, match="none was ordered"):
        client.wait_for_erasure("pia")

    assert client.erase_subject("pia") in ("under_way", "done")
    client.wait_for_erasure("pia")
    assert client.get_erasure("pia") == "done"
    assert [*client.sessions(subject="pia"), *client.feed(subject="pia"), *client.schedules()] == []
    assert kept.get().subject == "quin"


def test_async_wait_times_out_without_recovery_and_returns_with_it(cluster):
    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            await client.session(subject="rex")
            cluster.recovery.kill()
            try:
                assert await client.erase_subject("rex") == "under_way"
                with pytest.raises(TimeoutError, match="Recovery"):
                    await client.wait_for_erasure("rex", seconds=0.2)
            finally:
                cluster.recovery.start()
            await client.wait_for_erasure("rex")
            assert await client.get_erasure("rex") == "done"

    asyncio.run(main())
