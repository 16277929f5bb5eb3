import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from model import Call, Usage, task

import rewake

USED = Usage(1000, 100)
COST = Decimal("0.0045")


def test_turn_waits_at_the_limit_and_goes_on_when_it_is_raised(client, model):
    model.script("go", [Call("refund", {"order": 1}), USED], ["Done.", USED])
    session = client.session(agent="helper", on_approval=lambda _: rewake.approve())
    client.set_budget("session", session.id, cost=Decimal("0.004"))
    updates = iter(session.prompt("go"))
    assert next(updates).over_budget
    with pytest.raises(rewake.BudgetSpentError, match=session.id):
        session.prompt("more")
    assert list(client.budgets(session_id=session.id)) == [
        rewake.Budget("session", session.id, None, None, Decimal("0.004"), 1100, COST, None)
    ]
    assert client.set_budget("session", session.id, cost=Decimal("1E+1")).cost == 10
    assert list(updates)[-1] == rewake.TurnUpdate("Done.", "Done.")


def test_async_reader_is_told_that_a_child_waits_for_the_budget(cluster, model):
    model.script("go", [task("helper", "dig"), USED], ["Done.", USED])
    model.script("dig", ["Dug.", USED])

    async def main():
        async with rewake.AsyncClient(cluster.admission.url) as client:
            await client.set_budget("subject", "thrifty", tokens=1100)
            session = await client.session(agent="lead", subject="thrifty")
            updates = aiter(await session.prompt("go"))
            stopped = await anext(updates)
            assert stopped.over_budget
            assert "thrifty" in stopped.outage.error.message
            assert [budget.spent_tokens async for budget in client.budgets(subject="thrifty")] == [1100]
            await client.delete_budget("subject", "thrifty")
            assert [update async for update in updates][-1] == rewake.TurnUpdate("Done.", "Done.")
            return await client.usage_by("agent", subject="thrifty")

    assert {agent: used.cost for agent, used in asyncio.run(main()).items()} == {
        "lead": 2 * COST,
        "helper": COST,
    }


@pytest.mark.parametrize(
    ("scope", "holder", "period"),
    [("subject", "bea", "day"), ("each_subject", "", "month"), ("tenant", "", "day")],
)
def test_budget_is_set_listed_and_deleted(client, scope, holder, period):
    def listed():
        return [
            budget for budget in client.budgets(page_size=1) if (budget.scope, budget.id) == (scope, holder)
        ]

    began = datetime.now(UTC)
    try:
        client.set_budget(scope, holder, period=period, tokens=0, cost=Decimal("1E-6"))
        (budget,) = listed()
        assert (budget.period, budget.tokens, budget.cost) == (period, 0, Decimal("0.000001"))
        assert next(client.budgets(subject="bea")).reset_time > began
        with pytest.raises(rewake.BudgetSpentError):
            client.session(agent="lead", subject="bea").prompt("go")
    finally:
        client.delete_budget(scope, holder, period=period)
    assert listed() == []


def test_budget_of_another_tenant_does_not_bind_this_one(client):
    assert client.set_budget("tenant", "other", tokens=5).tokens == 5
    assert list(client.budgets(subject="cy")) == []
    client.delete_budget("tenant", "other")


def test_bad_budgets_are_refused(client):
    for scope, options, kind, complaint in [
        ("subject", {"cost": 0.1}, TypeError, "Decimal"),
        ("subject", {"cost": Decimal("NaN")}, rewake.InvalidArgumentError, "cost"),
        ("subject", {}, rewake.InvalidArgumentError, "tokens"),
        ("subject", {"tokens": 1, "period": "week"}, ValueError, "'month', found 'week'"),
        ("user", {"tokens": 1}, ValueError, "'tenant', found 'user'"),
    ]:
        with pytest.raises(kind, match=complaint):
            client.set_budget(scope, "dee", **options)


def test_totals_come_by_group_and_an_unknown_cost_is_not_zero(client, model):
    model.script("go", ["Priced.", USED], ["Unpriced.", USED])
    sessions = [client.session(agent=agent, subject="counted") for agent in ("lead", "default")]
    for session in sessions:
        session.ask("go")
    totals = [rewake.UsageTotals(1, 1000, 100, COST, 0), rewake.UsageTotals(1, 1000, 100, Decimal(0), 1)]
    for grouping, keys in [
        ("model", ["local/priced", "local/scripted"]),
        ("agent", ["lead", "default"]),
        ("tree", [session.id for session in sessions]),
    ]:
        assert client.usage_by(grouping, subject="counted") == dict(zip(keys, totals, strict=True))
    assert client.usage_by("subject")["counted"] == rewake.UsageTotals(2, 2000, 200, COST, 1)
    days = {str(record.create_time.ToDatetime().date()) for record in client.usage(subject="counted")}
    assert client.usage_by("day", subject="counted").keys() == days
