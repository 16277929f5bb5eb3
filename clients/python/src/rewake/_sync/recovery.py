"""The blocking client for operators."""

from collections.abc import Iterator
from typing import Self, Unpack

from rewake import pb
from rewake._settings import ConnectionOptions, resolve_recovery
from rewake._sync.connection import Connection
from rewake.v1.recovery_pb2_grpc import RecoveryStub


class RecoveryClient(Connection):
    """An operator's connection to Recovery, at `url` or REWAKE_RECOVERY_URL. Threads may share it."""

    def __init__(self, url: str | None = None, **options: Unpack[ConnectionOptions]) -> None:
        super().__init__(resolve_recovery(url, options), RecoveryStub)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def status(self) -> pb.GetStatusResponse:
        """Counts the work in the whole database, and each webhook's waiting and failed deliveries."""
        return self.call(pb.GetStatusRequest(), pb.GetStatusResponse)

    def deliveries(
        self, webhook: str, *, failed: bool = False, page_size: int = 0
    ) -> Iterator[pb.WebhookDelivery]:
        """Lists a webhook's waiting deliveries, or those that have `failed`, oldest first."""
        request = pb.ListDeliveriesRequest(webhook=webhook, failed=failed, page_size=page_size)
        return self.items(request, pb.WebhookDelivery)

    def retry_deliveries(self, webhook: str, *, id: str = "") -> int:
        """Sends its failed and waiting deliveries again, or the one with this webhook-id. Says how many."""
        request = pb.RetryDeliveriesRequest(webhook=webhook, id=id)
        return self.call(request, pb.RetryDeliveriesResponse).retried
