"""The asyncio client for operators."""

from collections.abc import AsyncIterator
from typing import Self, Unpack

from rewake import pb
from rewake._aio.connection import AsyncConnection
from rewake._settings import ConnectionOptions, resolve_recovery
from rewake.v1.recovery_pb2_grpc import RecoveryStub


class AsyncRecoveryClient(AsyncConnection):
    """An operator's connection to Recovery, at `url` or REWAKE_RECOVERY_URL. It is for one event loop."""

    def __init__(self, url: str | None = None, **options: Unpack[ConnectionOptions]) -> None:
        super().__init__(resolve_recovery(url, options), RecoveryStub)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._disconnect()

    async def status(self) -> pb.GetStatusResponse:
        """Counts the work in the whole database, and each webhook's waiting and failed deliveries."""
        return await self.call(pb.GetStatusRequest(), pb.GetStatusResponse)

    def deliveries(
        self, webhook: str, *, failed: bool = False, page_size: int = 0
    ) -> AsyncIterator[pb.WebhookDelivery]:
        """Lists a webhook's waiting deliveries, or those that have `failed`, oldest first."""
        request = pb.ListDeliveriesRequest(webhook=webhook, failed=failed, page_size=page_size)
        return self.items(request, pb.WebhookDelivery)

    async def retry_deliveries(self, webhook: str, *, id: str = "") -> int:
        """Sends its failed and waiting deliveries again, or the one with this webhook-id. Says how many."""
        request = pb.RetryDeliveriesRequest(webhook=webhook, id=id)
        return (await self.call(request, pb.RetryDeliveriesResponse)).retried
