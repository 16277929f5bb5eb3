-- The feed, and its notices on their way to webhooks.

-- A row gets its id after its writer has locked the table. src/writers.rs relies on that to skip no row.
CREATE TABLE notices (
    id         bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME notice_ids) PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    subject    text COLLATE "C" NOT NULL,
    -- The number of its `rewake.v1.NoticeKind`.
    kind       integer NOT NULL,
    -- That of its `rewake.v1.Outcome`, for counting.
    outcome    integer NOT NULL DEFAULT 0,
    -- Digests.
    labels     bigint[] NOT NULL,
    -- A `rewake.v1.Notice`, less what the other columns say.
    body       bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX notices_by_tenant ON notices (tenant, id) WHERE tenant IS NOT NULL;
CREATE INDEX notices_by_subject ON notices (tenant, subject, id) WHERE subject <> '';

CREATE TABLE feed (trimmed_through bigint NOT NULL);
INSERT INTO feed VALUES (0);

CREATE TYPE notice_row AS (
    commit_id bigint, tenant text, session_id text,
    subject text, kind integer, labels bigint[], body bytea, outcome integer
);

CREATE FUNCTION add_notices(taken bigint[], rows notice_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO notices (tenant, subject, kind, labels, body, outcome)
    SELECT tenant, subject, kind, labels, body, outcome FROM unnest(rows) WHERE commit_id = ANY (taken);
END
$$;

-- Each webhook is a reader of the feed.
CREATE TABLE webhooks (
    name           text COLLATE "C" PRIMARY KEY,
    queued_through bigint NOT NULL,
    -- When a Recovery last had it in its configuration.
    seen_at        timestamptz NOT NULL DEFAULT now()
);

-- Each has a copy of its notice, which it may outlast.
CREATE TABLE deliveries (
    webhook    text COLLATE "C" NOT NULL,
    id         bigint NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    subject    text COLLATE "C" NOT NULL,
    kind       integer NOT NULL,
    body       bytea NOT NULL,
    created_at timestamptz NOT NULL,
    failed     boolean NOT NULL DEFAULT false,
    -- When its tries began, or when it was given up.
    since      timestamptz NOT NULL DEFAULT now(),
    attempts   integer NOT NULL DEFAULT 0,
    retry_at   timestamptz NOT NULL DEFAULT now(),
    error      text NOT NULL DEFAULT '',
    PRIMARY KEY (webhook, failed, id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX deliveries_by_retry ON deliveries (webhook, retry_at) WHERE NOT failed AND retry_at IS NOT NULL;
CREATE INDEX deliveries_by_age ON deliveries (webhook, failed, since) WHERE since IS NOT NULL;
CREATE INDEX deliveries_by_subject ON deliveries (tenant, subject) WHERE subject <> '';
