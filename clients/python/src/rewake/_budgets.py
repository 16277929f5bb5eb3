"""Budgets, with money as decimals."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, TypeAlias

from rewake import pb
from rewake._flow import Flow, Link, emit, named

Scope: TypeAlias = Literal["session", "subject", "each_subject", "tenant"]
Period: TypeAlias = Literal["day", "month"] | None

_SCOPES: dict[Scope, pb.BudgetScope.ValueType] = {
    "session": pb.BUDGET_SCOPE_SESSION,
    "subject": pb.BUDGET_SCOPE_SUBJECT,
    "each_subject": pb.BUDGET_SCOPE_EACH_SUBJECT,
    "tenant": pb.BUDGET_SCOPE_TENANT,
}
_PERIODS: dict[Period, pb.BudgetPeriod.ValueType] = {
    None: pb.BUDGET_PERIOD_UNSPECIFIED,
    "day": pb.BUDGET_PERIOD_DAY,
    "month": pb.BUDGET_PERIOD_MONTH,
}


@dataclass(frozen=True)
class Budget:
    """A limit in tokens, in money or in both, and what has been spent in its period."""

    scope: str
    id: str
    """The session's id or the subject."""
    period: str | None
    tokens: int | None
    cost: Decimal | None
    spent_tokens: int
    spent_cost: Decimal
    reset_time: datetime | None


def _from_message(budget: pb.Budget) -> Budget:
    # A newer server's scope or period shows as its number.
    return Budget(
        scope=next((name for name, value in _SCOPES.items() if value == budget.scope), str(budget.scope)),
        id=budget.id,
        period=next((name for name, value in _PERIODS.items() if value == budget.period), str(budget.period)),
        tokens=budget.tokens if budget.HasField("tokens") else None,
        cost=Decimal(budget.cost) if budget.cost else None,
        spent_tokens=budget.spent_tokens,
        spent_cost=Decimal(budget.spent_cost or 0),
        reset_time=budget.reset_time.ToDatetime(UTC) if budget.HasField("reset_time") else None,
    )


def _identify(scope: Scope, holder: str, period: Period) -> tuple[pb.Budget, str]:
    """Returns the budget's key, and the tenant to name beside it."""
    holder, tenant = ("", holder) if scope == "tenant" else (holder, "")
    return pb.Budget(scope=named(_SCOPES, scope), id=holder, period=named(_PERIODS, period)), tenant


def put(
    link: Link, scope: Scope, holder: str, period: Period, tokens: int | None, cost: Decimal | None
) -> Flow[Budget]:
    budget, tenant = _identify(scope, holder, period)
    if tokens is not None:
        budget.tokens = tokens
    if cost is not None:
        if not isinstance(cost, Decimal):
            raise TypeError(f"cost is a decimal.Decimal, not {cost!r}")
        budget.cost = f"{cost:f}"
    return _from_message((yield from link.call(pb.SetBudgetRequest(budget=budget, tenant=tenant), pb.Budget)))


def delete(link: Link, scope: Scope, holder: str, period: Period) -> Flow[None]:
    budget, tenant = _identify(scope, holder, period)
    yield from link.call(pb.DeleteBudgetRequest(budget=budget, tenant=tenant), pb.DeleteBudgetResponse)


def each(link: Link, query: pb.ListBudgetsRequest) -> Flow[None]:
    return link.each(query, pb.Budget, lambda budget: emit(_from_message(budget)))
