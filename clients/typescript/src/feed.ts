import type { Abortable, Connection } from "./connection.js";
import type { Fields } from "./session.js";
import type { FeedQuerySchema, FollowFeedResponse, Notice } from "./v1.js";

export type FeedQuery = Fields<typeof FeedQuerySchema>;

/** A place in the tenant's feed, for one reader at a time. Each read goes on where the last one stopped. */
export class Feed {
  readonly #connection: Connection;
  readonly #query: FeedQuery;
  #cursor: string;

  constructor(connection: Connection, query: FeedQuery) {
    this.#connection = connection;
    this.#query = query;
    this.#cursor = query.afterCursor ?? "";
  }

  /** The `afterCursor` for all that has not been given yet. It also moves past notices that do not match. */
  get cursor(): string {
    return this.#cursor;
  }

  /** Gives the notices up to the present end of the feed. */
  async *list(options: { pageSize?: number } & Abortable = {}): AsyncGenerator<Notice, void> {
    for (;;) {
      const request = { query: after(this.#query, this.#cursor), pageSize: options.pageSize };
      const page = await this.#connection.call((stub, call) => stub.listNotices(request, call), options);
      yield* this.#give(page);
      if (!page.hasMore) return;
    }
  }

  /** Gives each notice once, through outages. It never ends. */
  async *follow(options: Abortable = {}): AsyncGenerator<Notice, void> {
    const pages = followFeed(this.#connection, after(this.#query, this.#cursor), options);
    for await (const page of pages) yield* this.#give(page);
  }

  *#give({ notices, cursor }: { notices: Notice[]; cursor: string }): Generator<Notice, void> {
    for (const notice of notices) {
      this.#cursor = notice.cursor;
      yield notice;
    }
    this.#cursor = cursor;
  }
}

/** The first response comes at once, and fixes where `fromNow` is. */
export async function* followFeed(
  connection: Connection,
  query: FeedQuery,
  { signal }: Abortable,
): AsyncGenerator<FollowFeedResponse, void> {
  const responses = connection.stream(
    (stub, closed) => stub.followFeed({ query }, { signal: closed }),
    (response) => response.heartbeatInterval,
    { signal },
  );
  for await (const response of responses) {
    query = after(query, response.cursor);
    yield response;
  }
}

function after(query: FeedQuery, afterCursor: string): FeedQuery {
  return afterCursor ? { ...query, afterCursor, fromNow: false } : query;
}
