"""Sums of usage, with money as decimals."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from rewake import pb
from rewake._flow import Flow, Link, named

Grouping: TypeAlias = Literal["tree", "subject", "agent", "model", "day", "hour"]

_GROUPINGS: dict[Grouping, pb.UsageGrouping.ValueType] = {
    "tree": pb.USAGE_GROUPING_TREE,
    "subject": pb.USAGE_GROUPING_SUBJECT,
    "agent": pb.USAGE_GROUPING_AGENT,
    "model": pb.USAGE_GROUPING_MODEL,
    "day": pb.USAGE_GROUPING_DAY,
    "hour": pb.USAGE_GROUPING_HOUR,
}


@dataclass(frozen=True)
class UsageTotals:
    """What model requests used, as far as that is known."""

    requests: int
    input_tokens: int
    output_tokens: int
    cost: Decimal
    unknown_cost_requests: int
    """The requests that `cost` leaves out: their model had no price, or their provider gave no counts."""


def _from_message(sums: pb.SumUsageResponse) -> UsageTotals:
    return UsageTotals(
        requests=sums.requests,
        input_tokens=sums.input_tokens.sum,
        output_tokens=sums.output_tokens.sum,
        cost=Decimal(sums.cost or 0),
        unknown_cost_requests=sums.unknown_cost_requests,
    )


def of_tree(link: Link, session_id: str) -> Flow[UsageTotals]:
    query = pb.SumUsageRequest(session_id=session_id, include_children=True)
    return _from_message((yield from link.call(query, pb.SumUsageResponse)))


def by_group(link: Link, grouping: Grouping, fields: dict[str, Any]) -> Flow[dict[str, UsageTotals]]:
    query = pb.SumUsageRequest(group_by=named(_GROUPINGS, grouping), **fields)
    totals: dict[str, UsageTotals] = {}
    while True:
        page = yield from link.call(query, pb.SumUsageResponse)
        totals.update((group.key, _from_message(group.totals)) for group in page.groups)
        if not page.next_page_token:
            return totals
        query.page_token = page.next_page_token
        query.end_time.CopyFrom(page.end_time)
