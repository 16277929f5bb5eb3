"""Reads a tenant's feed, in pages or as a stream, from a cursor that it keeps."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from rewake import pb
from rewake._flow import Emit, Flow, Link, Stream, refuse_unknown


class FeedOptions(TypedDict, total=False):
    """Which notices to read. They are fields of FeedQuery."""

    kinds: Sequence[pb.NoticeKind.ValueType]
    subject: str
    labels: Mapping[str, str]


def end(link: Link) -> Flow[str]:
    request = pb.ListNoticesRequest(query=pb.FeedQuery(from_now=True), page_size=1)
    return (yield from link.call(request, pb.ListNoticesResponse)).cursor


class FeedStream(Stream[pb.FollowFeedResponse]):
    def __init__(self, link: Link, query: pb.FeedQuery) -> None:
        super().__init__(link)
        self._follow = pb.FollowFeedRequest(query=query)

    def _request(self) -> pb.FollowFeedRequest:
        return pb.FollowFeedRequest(query=self._follow.query)

    def _note(self, item: pb.FollowFeedResponse) -> None:
        self._expect_heartbeats(item.heartbeat_interval)
        self._follow.query.after_cursor = item.cursor
        self._follow.query.from_now = False


class Reader:
    """Its cursor outlives each read, so a caller may stop iterating and start again."""

    def __init__(self, link: Link, after_cursor: str, page_size: int, options: FeedOptions) -> None:
        refuse_unknown(options, FeedOptions)
        self._link = link
        self._page_size = page_size
        self.query = pb.FeedQuery(after_cursor=after_cursor, **options)

    def read(self) -> Flow[None]:
        while True:
            request = pb.ListNoticesRequest(query=self.query, page_size=self._page_size)
            page = yield from self._link.call(request, pb.ListNoticesResponse)
            yield from self._give(page)
            if not page.has_more:
                return

    def follow(self) -> Flow[None]:
        with FeedStream(self._link, self.query) as stream:
            while True:
                yield from self._give((yield from stream.next()))

    def _give(self, page: pb.ListNoticesResponse | pb.FollowFeedResponse) -> Flow[None]:
        for notice in page.notices:
            self.query.after_cursor = notice.cursor
            yield Emit(notice)
        self.query.after_cursor = page.cursor
