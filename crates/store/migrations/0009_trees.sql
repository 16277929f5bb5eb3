-- Sessions that are children of others, and the signals that pass between sessions.

ALTER TYPE session_row ADD ATTRIBUTE caller_id text;
CREATE INDEX sessions_by_caller ON sessions (tenant, caller_id, ordinal) WHERE caller_id IS NOT NULL;

ALTER TYPE request_row ADD ATTRIBUTE root_id text;
CREATE INDEX requests_by_tree ON requests (tenant, coalesce(root_id, session_id), created_at, ordinal)
    WHERE coalesce(root_id, session_id) IS NOT NULL;

-- What a commit has caused in another session, until that has been seen to.
CREATE SEQUENCE signal_ids;
CREATE TABLE signals (
    -- A writer that delivers the signal itself chooses a random one.
    id         bigint PRIMARY KEY DEFAULT nextval('signal_ids'),
    tenant     text COLLATE "C" NOT NULL,
    kind       text NOT NULL,
    -- The session to look at. For a task, the child. For an erasure, the subject.
    target_id  text COLLATE "C" NOT NULL,
    caller_id  text COLLATE "C",
    call_id    text COLLATE "C",
    attempts   integer NOT NULL DEFAULT 0,
    retry_at   timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT task_has_call CHECK (num_nulls(caller_id, call_id) = CASE kind WHEN 'task' THEN 0 ELSE 2 END)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX signals_by_retry ON signals (retry_at);

CREATE TYPE signal_row AS (
    commit_id bigint, tenant text, session_id text,
    id bigint, kind text, target_id text, caller_id text, call_id text
);
-- The writer gets a second before Recovery repeats the delivery.
CREATE FUNCTION add_signals(taken bigint[], rows signal_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO signals (id, tenant, kind, target_id, caller_id, call_id, retry_at)
    SELECT id, tenant, kind, target_id, caller_id, call_id, now() + interval '1 second'
    FROM unnest(rows) WHERE commit_id = ANY (taken);
END
$$;
