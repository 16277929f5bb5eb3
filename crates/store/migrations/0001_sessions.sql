-- The log is the truth. Every other table is an index into it or a lease on it, and changes in the same
-- transaction as the events that explain the change.
--
-- Content is protobuf in `bytea`, because `text` and `jsonb` refuse U+0000. There are no foreign keys:
-- whoever writes a session's rows holds the lock on its row in `sessions`.

-- Ids are compared byte by byte, whatever the database's locale. A deleted session keeps an emptied row with
-- the status 'deleted', so that its id stays taken.
CREATE TABLE sessions (
    tenant     text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    ordinal    bigint GENERATED ALWAYS AS IDENTITY,
    subject    text COLLATE "C" NOT NULL,
    labels     jsonb NOT NULL,
    context    jsonb NOT NULL,
    parent_id  text COLLATE "C",
    created_at timestamptz NOT NULL DEFAULT now(),
    -- The columns below change with every commit. No index covers them, so those updates stay in the heap.
    -- `seq` is 0 only inside the transaction that creates the session.
    seq        bigint NOT NULL,
    status     text NOT NULL,
    -- A cache of the log's fold. A process that cannot read it folds the log again.
    state      bytea NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    -- The key and the actor that deleted it.
    deleted_by jsonb,
    PRIMARY KEY (tenant, id)
) WITH (fillfactor = 80);
-- The condition always holds. It keeps a lookup by id from choosing this index while the table is small. So does
-- each `IS NOT NULL` on a column below that cannot be null.
CREATE INDEX sessions_by_age ON sessions (tenant, ordinal) WHERE ordinal IS NOT NULL;
CREATE INDEX sessions_by_subject ON sessions (tenant, subject, ordinal) WHERE subject <> '';
CREATE INDEX sessions_by_label ON sessions USING gin (labels jsonb_path_ops) WHERE labels <> '{}';

-- One row for each commit.
CREATE TABLE log (
    tenant     text COLLATE "C" NOT NULL,
    session_id text COLLATE "C" NOT NULL,
    last_seq   bigint NOT NULL,
    -- Random. It tells a writer whose acknowledgement was lost whether this commit is its own.
    commit_id  bigint NOT NULL,
    -- The `rewake.v1.Event` messages that end at `last_seq`, in the form that src/encoding.rs describes.
    events     bytea NOT NULL,
    PRIMARY KEY (tenant, session_id, last_seq)
);

CREATE TABLE inputs (
    tenant       text COLLATE "C" NOT NULL,
    id           text COLLATE "C" NOT NULL,
    session_id   text COLLATE "C" NOT NULL,
    admitted_seq bigint NOT NULL,
    promoted_seq bigint,
    state        text NOT NULL,
    wake_pending boolean NOT NULL,
    -- A `rewake.v1.Error`.
    error        bytea,
    answer_id    text COLLATE "C",
    CONSTRAINT input_id_is_unique PRIMARY KEY (tenant, id),
    CONSTRAINT wake_is_pending_while_armed CHECK (wake_pending = (state = 'armed'))
) WITH (fillfactor = 90);
CREATE INDEX inputs_by_session ON inputs (tenant, session_id, admitted_seq) WHERE session_id IS NOT NULL;

-- Where in the log each message of the transcript begins.
CREATE TABLE messages (
    tenant     text COLLATE "C" NOT NULL,
    session_id text COLLATE "C" NOT NULL,
    seq        bigint NOT NULL,
    id         text COLLATE "C" NOT NULL,
    role       text NOT NULL,
    PRIMARY KEY (tenant, session_id, seq)
);
CREATE INDEX messages_by_id ON messages (tenant, id);

-- Calls that wait, or waited, for a person or a client. The log has their arguments.
CREATE TABLE requests (
    tenant       text COLLATE "C" NOT NULL,
    id           text COLLATE "C" NOT NULL,
    ordinal      bigint GENERATED ALWAYS AS IDENTITY,
    session_id   text COLLATE "C" NOT NULL,
    -- The `RequestOpened` event, and the one with the call.
    seq          bigint NOT NULL,
    call_seq     bigint NOT NULL,
    kind         text NOT NULL,
    tool         text COLLATE "C" NOT NULL,
    state        text NOT NULL,
    reply_digest bytea NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, id)
);
CREATE INDEX requests_by_age ON requests (tenant, ordinal) WHERE ordinal IS NOT NULL;
CREATE INDEX requests_by_session ON requests (tenant, session_id, ordinal) WHERE session_id IS NOT NULL;
CREATE INDEX requests_still_open ON requests (tenant, ordinal) WHERE state = 'open';

-- The content of files. The log names each by its SHA-256.
CREATE TABLE attachments (
    tenant     text COLLATE "C" NOT NULL,
    session_id text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    -- Where the commit begins that first named it.
    seq        bigint NOT NULL,
    data       bytea NOT NULL,
    PRIMARY KEY (tenant, session_id, id)
);
-- Uncompressed, so that a slice is read without the rest.
ALTER TABLE attachments ALTER data SET STORAGE EXTERNAL;

-- One row for each model request, kept when its session is deleted. A count that is NULL was not reported.
CREATE TABLE usage (
    tenant              text COLLATE "C" NOT NULL,
    ordinal             bigint GENERATED ALWAYS AS IDENTITY,
    session_id          text COLLATE "C" NOT NULL,
    seq                 bigint NOT NULL,
    subject             text COLLATE "C" NOT NULL,
    agent               text NOT NULL,
    provider            text NOT NULL,
    model               text NOT NULL,
    variant             text NOT NULL,
    -- 'step' or 'summary'.
    purpose             text NOT NULL,
    input_tokens        bigint,
    output_tokens       bigint,
    cache_read_tokens   bigint,
    cache_write_tokens  bigint,
    reasoning_tokens    bigint,
    provider_request_id text NOT NULL,
    trace_id            text NOT NULL,
    created_at          timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, ordinal)
);
CREATE INDEX usage_by_session ON usage (tenant, session_id, ordinal);
CREATE INDEX usage_by_subject ON usage (tenant, subject, ordinal) WHERE subject <> '';
CREATE INDEX usage_by_time ON usage USING brin (created_at);

CREATE SEQUENCE fences;

-- The lease on each running session. `expires_at` has no index: renewals stay in the heap, and the table
-- is only as large as the work under way.
CREATE TABLE executions (
    tenant            text COLLATE "C" NOT NULL,
    session_id        text COLLATE "C" NOT NULL,
    id                text COLLATE "C" NOT NULL,
    owner             text COLLATE "C" NOT NULL,
    fence             bigint NOT NULL UNIQUE DEFAULT nextval('fences'),
    expires_at        timestamptz NOT NULL,
    -- Not constrained: recovery quarantines a phase that it does not know.
    phase             text NOT NULL,
    -- The open assistant message, for whoever looks into a claim.
    message_id        text COLLATE "C",
    -- Where the owner last changed `phase` or `message_id`. It has begun no message since.
    last_seq          bigint NOT NULL,
    quarantine_reason text,
    created_at        timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, session_id)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
        vacuum_truncate = false);

-- A row for each session that is due: it owes work, and no runner holds it. A parked session has one only
-- if a request will time out, and `due_at` is then in the future.
CREATE TABLE wakes (
    tenant     text COLLATE "C" NOT NULL,
    session_id text COLLATE "C" NOT NULL,
    kind       text NOT NULL CONSTRAINT kind_is_known CHECK (kind IN ('ordinary', 'recovery')),
    due_at     timestamptz NOT NULL DEFAULT now(),
    -- How often recovery has sent this wake, and when it will again.
    attempts   integer NOT NULL DEFAULT 0,
    retry_at   timestamptz NOT NULL DEFAULT now(),
    -- When a runner may help itself to the session.
    pull_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, session_id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX wakes_by_retry ON wakes (kind, retry_at);
CREATE INDEX wakes_by_tenant ON wakes (tenant, due_at) WHERE due_at IS NOT NULL;

-- A record for each lost execution whose turn was continued.
CREATE TABLE recoveries (
    tenant            text COLLATE "C" NOT NULL,
    session_id        text COLLATE "C" NOT NULL,
    execution_id      text COLLATE "C" NOT NULL,
    input_id          text COLLATE "C" NOT NULL,
    -- The turn's newest assistant message when the record was made.
    message_id        text COLLATE "C",
    seq               bigint NOT NULL,
    -- True until the input is promoted, disarmed or cancelled.
    wake_pending      boolean NOT NULL DEFAULT true,
    quarantine_reason text,
    created_at        timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, session_id, execution_id)
);
CREATE INDEX recoveries_in_quarantine ON recoveries (tenant, session_id) WHERE quarantine_reason IS NOT NULL;

CREATE SEQUENCE config_generations;

CREATE TABLE runners (
    id                text COLLATE "C" PRIMARY KEY,
    url               text NOT NULL,
    draining          boolean NOT NULL,
    -- What callers must show. Whoever can read it is one of the services.
    token             text NOT NULL,
    config_digest     text NOT NULL,
    -- Runners with the same digest share it. A digest that no live runner has gets the next.
    config_generation bigint NOT NULL,
    expires_at        timestamptz NOT NULL
);

CREATE TABLE api_keys (
    id          text COLLATE "C" PRIMARY KEY,
    tenant      text COLLATE "C" NOT NULL,
    name        text NOT NULL,
    scopes      text[] NOT NULL,
    -- The SHA-256 of the key, which is 256 random bits and is stored nowhere.
    secret_hash bytea NOT NULL UNIQUE,
    created_at  timestamptz NOT NULL DEFAULT now(),
    revoked_at  timestamptz
);
