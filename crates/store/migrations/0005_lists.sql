-- Indexes that let each list read about as many rows as it returns.

-- A turn that is answered, with no wait on the way, changes none of these columns. So its updates stay in the heap,
-- although indexes cover them. Sessions that are due or running are found through `wakes` and `executions`.
ALTER TABLE sessions
    -- While it is parked: 'reply', 'worker', 'child', 'provider' or 'budget'.
    ADD waits_for text,
    -- When the wait for a provider began.
    ADD waiting_since timestamptz,
    -- If its last turn had no answer: 'failed' or 'interrupted', the number of its `rewake.v1.ErrorReason`, and when.
    ADD stop_outcome text,
    ADD stop_reason integer,
    ADD stopped_at timestamptz;

UPDATE sessions SET waits_for = 'reply' WHERE status = 'parked';

-- An error begins with its reason: the tag 8, and a varint of one or two bytes.
UPDATE sessions AS s
SET stop_outcome = i.state, stopped_at = s.updated_at,
    stop_reason = CASE WHEN length(error) < 2 OR get_byte(error, 0) <> 8 THEN 0
                       WHEN get_byte(error, 1) < 128 OR length(error) < 3 THEN get_byte(error, 1)
                       ELSE get_byte(error, 1) - 128 + 128 * get_byte(error, 2) END
FROM (SELECT DISTINCT ON (tenant, session_id) tenant, session_id, state, coalesce(error, '') AS error
      FROM inputs WHERE state IN ('answered', 'failed', 'interrupted')
      ORDER BY tenant, session_id, promoted_seq DESC) AS i
WHERE i.state <> 'answered' AND s.tenant = i.tenant AND s.id = i.session_id;

CREATE INDEX sessions_parked ON sessions (tenant, ordinal) INCLUDE (waiting_since) WHERE waits_for IS NOT NULL;
CREATE INDEX sessions_by_stop_outcome ON sessions (tenant, stop_outcome, ordinal) WHERE stop_outcome IS NOT NULL;
CREATE INDEX sessions_by_stop_reason ON sessions (tenant, stop_reason, ordinal) WHERE stop_reason IS NOT NULL;
CREATE INDEX sessions_by_stop_time ON sessions (tenant, stopped_at) WHERE stopped_at IS NOT NULL;

CREATE TYPE wait_row AS (
    commit_id bigint, tenant text, session_id text,
    waits_for text,
    -- In seconds since 1970.
    since float8
);
CREATE FUNCTION set_waits(taken bigint[], rows wait_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE sessions AS s SET waits_for = c.waits_for, waiting_since = to_timestamp(c.since)
    FROM unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND s.tenant = ANY (ARRAY[c.tenant]) AND s.id = c.session_id;
END
$$;

CREATE TYPE stop_row AS (commit_id bigint, tenant text, session_id text, outcome text, reason integer);
CREATE FUNCTION set_stops(taken bigint[], rows stop_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE sessions AS s
    SET stop_outcome = c.outcome, stop_reason = c.reason, stopped_at = CASE WHEN c.outcome IS NOT NULL THEN now() END
    FROM unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND s.tenant = ANY (ARRAY[c.tenant]) AND s.id = c.session_id;
END
$$;

ALTER TABLE executions ADD quarantined_at timestamptz;
ALTER TABLE recoveries ADD quarantined_at timestamptz;
UPDATE executions AS e SET quarantined_at = s.updated_at FROM sessions AS s
WHERE e.quarantine_reason IS NOT NULL AND s.tenant = e.tenant AND s.id = e.session_id;
UPDATE recoveries AS r SET quarantined_at = s.updated_at FROM sessions AS s
WHERE r.quarantine_reason IS NOT NULL AND s.tenant = r.tenant AND s.id = r.session_id;
CREATE INDEX executions_in_quarantine ON executions (tenant, session_id) WHERE quarantine_reason IS NOT NULL;

-- Requests and usage are listed in the order of their times, so that a period is one stretch of an index.
DROP INDEX requests_by_age, requests_by_session, requests_still_open;
CREATE INDEX requests_by_time ON requests (tenant, created_at, ordinal) WHERE created_at IS NOT NULL;
CREATE INDEX requests_by_session ON requests (tenant, session_id, created_at, ordinal) WHERE session_id IS NOT NULL;
CREATE INDEX requests_by_state ON requests (tenant, state, created_at, ordinal) WHERE state IS NOT NULL;
CREATE INDEX requests_by_kind ON requests (tenant, kind, created_at, ordinal) WHERE kind IS NOT NULL;
CREATE INDEX requests_by_tool ON requests (tenant, tool, created_at, ordinal) WHERE tool IS NOT NULL;

-- A row gets its time after its writer has locked the table. src/writers.rs relies on that to skip no row.
ALTER TABLE usage ALTER created_at SET DEFAULT clock_timestamp(),
    DROP CONSTRAINT usage_pkey, ADD PRIMARY KEY (tenant, created_at, ordinal);
DROP INDEX usage_by_session, usage_by_subject, usage_by_time;
CREATE INDEX usage_by_session ON usage (tenant, session_id, created_at, ordinal);
CREATE INDEX usage_by_subject ON usage (tenant, subject, created_at, ordinal) WHERE subject <> '';
