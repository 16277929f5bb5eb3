-- The function that appends to sessions' logs, and the rows that it takes. Each row names its commit and its
-- session. Rows travel in binary, so no field can be added while an older release runs: a change needs new types
-- and a new function beside these.

CREATE TYPE commit_row AS (
    commit_id bigint, tenant text, session_id text,
    base_seq bigint, seq bigint, status text, state bytea, events bytea,
    -- The writer's fence, or NULL for a writer that holds no lease.
    held bigint
);
CREATE TYPE session_row AS (commit_id bigint, tenant text, session_id text, subject text, labels text, context text);
CREATE TYPE claim_row AS (
    commit_id bigint, tenant text, session_id text,
    id text, owner text, phase text, message_id text,
    -- NULL in a change that is not the owner's.
    last_seq bigint
);
CREATE TYPE wake_row AS (
    commit_id bigint, tenant text, session_id text,
    kind text,
    -- When it falls due, in seconds since 1970, or NULL for now.
    due float8,
    -- How many seconds recovery leaves to the direct call that follows the commit.
    head_start float8
);
CREATE TYPE input_row AS (
    commit_id bigint, tenant text, session_id text,
    id text, admitted_seq bigint, promoted_seq bigint, state text, error bytea, answer_id text
);
CREATE TYPE message_row AS (commit_id bigint, tenant text, session_id text, seq bigint, id text, role text);
CREATE TYPE usage_row AS (
    commit_id bigint, tenant text, session_id text,
    seq bigint, subject text, agent text, provider text, model text, variant text, purpose text,
    input_tokens bigint, output_tokens bigint, cache_read_tokens bigint, cache_write_tokens bigint,
    reasoning_tokens bigint, provider_request_id text, trace_id text
);
CREATE TYPE request_row AS (
    commit_id bigint, tenant text, session_id text,
    id text, seq bigint, call_seq bigint, kind text, tool text, state text, reply_digest bytea
);
CREATE TYPE attachment_row AS (commit_id bigint, tenant text, session_id text, id text, seq bigint, data bytea);
CREATE TYPE recovery_row AS (
    commit_id bigint, tenant text, session_id text,
    -- What becomes of the session's pending record: 'settle', 'replace' (which also drops a quarantined claim),
    -- or NULL.
    earlier text,
    -- The new record, unless `execution_id` is NULL.
    execution_id text, input_id text, message_id text, seq bigint
);

-- Takes each commit whose session is not locked, is still at `base_seq`, and still has the fence `held`.
-- Returns the ids of those taken, and the fence of each new claim. No two commits may name one session, and new
-- sessions must come in order, or two writers that create the same ones could deadlock.
--
-- A function runs only the statements that a batch needs, and starting a statement costs more than a row does.
-- Its plans must not depend on how large a table was when they were made. So scans are off, and a join matches
-- the tenant with `= ANY (ARRAY[x])`. With `=`, the planner may read the whole index. With `ANY` on the session too,
-- it may read all of the tenant's rows.
CREATE FUNCTION commit_sessions(
    lease interval, commits commit_row[], new_sessions session_row[],
    new_claims claim_row[], changed_claims claim_row[], ended_claims claim_row[],
    new_wakes wake_row[], ended_wakes wake_row[], new_inputs input_row[], changed_inputs input_row[],
    new_messages message_row[], new_usage usage_row[], changed_requests request_row[],
    new_attachments attachment_row[], changed_recoveries recovery_row[],
    OUT taken bigint[], OUT claimed text[], OUT fences bigint[]
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    recovery recovery_row;
BEGIN
    -- A new session starts empty, and its first commit follows like any other.
    IF cardinality(new_sessions) > 0 THEN
        INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, state)
        SELECT tenant, session_id, subject, labels::jsonb, context::jsonb, 0, 'idle', '' FROM unnest(new_sessions) AS n
        -- A conflict alone would wait for whoever is changing that session.
        WHERE NOT EXISTS (SELECT FROM sessions WHERE tenant = n.tenant AND id = n.session_id OFFSET 0)
        ON CONFLICT (tenant, id) DO NOTHING;
    END IF;

    WITH accepted AS (
        SELECT c.*, s.place
        FROM unnest(commits) AS c,
             LATERAL (SELECT ctid AS place, id FROM sessions
                      WHERE tenant = c.tenant AND id = c.session_id AND seq = c.base_seq
                      FOR NO KEY UPDATE SKIP LOCKED) AS s
        -- Naming `s.id` puts this after the session's lock. Locking the claim reads it again, so a takeover since
        -- this statement began is seen. The `||` leaves the planner only the index on `fence`.
        WHERE c.held IS NULL OR EXISTS (SELECT FROM executions WHERE fence = c.held AND session_id || '' = s.id
                                        FOR NO KEY UPDATE)
    ), advanced AS (
        UPDATE sessions SET seq = a.seq, status = a.status, state = a.state, updated_at = now()
        FROM accepted AS a WHERE ctid = a.place
        RETURNING a.tenant, a.session_id, a.seq, a.commit_id, a.events
    ), appended AS (
        INSERT INTO log (tenant, session_id, last_seq, commit_id, events) SELECT * FROM advanced
    )
    SELECT array_agg(commit_id) INTO taken FROM advanced;

    IF cardinality(new_claims) > 0 THEN
        WITH made AS (
            INSERT INTO executions (tenant, session_id, id, owner, expires_at, phase, message_id, last_seq)
            SELECT tenant, session_id, id, owner, clock_timestamp() + lease, phase, message_id, last_seq
            FROM unnest(new_claims) WHERE commit_id = ANY (taken)
            RETURNING id, fence
        )
        SELECT array_agg(id), array_agg(fence) INTO claimed, fences FROM made;
    END IF;
    IF cardinality(changed_claims) > 0 THEN
        UPDATE executions AS e
        SET phase = c.phase, message_id = c.message_id, last_seq = coalesce(c.last_seq, e.last_seq)
        FROM unnest(changed_claims) AS c
        WHERE commit_id = ANY (taken) AND e.tenant = ANY (ARRAY[c.tenant]) AND e.session_id = c.session_id;
    END IF;
    IF cardinality(ended_claims) > 0 THEN
        DELETE FROM executions AS e USING unnest(ended_claims) AS c
        WHERE commit_id = ANY (taken) AND e.tenant = ANY (ARRAY[c.tenant]) AND e.session_id = c.session_id;
    END IF;

    IF cardinality(new_wakes) > 0 THEN
        INSERT INTO wakes (tenant, session_id, kind, due_at, retry_at, pull_at)
        SELECT tenant, session_id, kind, coalesce(to_timestamp(due), now()),
               coalesce(to_timestamp(due), now() + make_interval(secs => head_start)), coalesce(to_timestamp(due), now())
        FROM unnest(new_wakes) WHERE commit_id = ANY (taken)
        ON CONFLICT (tenant, session_id) DO UPDATE
        SET kind = excluded.kind, due_at = excluded.due_at, retry_at = excluded.retry_at, pull_at = excluded.pull_at;
    END IF;
    IF cardinality(ended_wakes) > 0 THEN
        DELETE FROM wakes AS w USING unnest(ended_wakes) AS c
        WHERE commit_id = ANY (taken) AND w.tenant = ANY (ARRAY[c.tenant]) AND w.session_id = c.session_id;
    END IF;

    IF cardinality(new_inputs) > 0 THEN
        INSERT INTO inputs (tenant, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error, answer_id)
        SELECT tenant, id, session_id, admitted_seq, promoted_seq, state, state = 'armed', error, answer_id
        FROM unnest(new_inputs) WHERE commit_id = ANY (taken);
    END IF;
    IF cardinality(changed_inputs) > 0 THEN
        INSERT INTO inputs (tenant, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error, answer_id)
        SELECT tenant, id, session_id, admitted_seq, promoted_seq, state, state = 'armed', error, answer_id
        FROM unnest(changed_inputs) WHERE commit_id = ANY (taken)
        ON CONFLICT (tenant, id) DO UPDATE
        SET promoted_seq = coalesce(excluded.promoted_seq, inputs.promoted_seq), state = excluded.state,
            wake_pending = excluded.wake_pending, error = excluded.error, answer_id = excluded.answer_id
        WHERE inputs.session_id = excluded.session_id;
    END IF;

    IF cardinality(new_messages) > 0 THEN
        INSERT INTO messages (tenant, session_id, seq, id, role)
        SELECT tenant, session_id, seq, id, role FROM unnest(new_messages) WHERE commit_id = ANY (taken);
    END IF;
    IF cardinality(new_usage) > 0 THEN
        INSERT INTO usage (tenant, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
                           output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,
                           provider_request_id, trace_id)
        SELECT tenant, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
               output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, provider_request_id, trace_id
        FROM unnest(new_usage) WHERE commit_id = ANY (taken);
    END IF;
    IF cardinality(changed_requests) > 0 THEN
        INSERT INTO requests (tenant, session_id, id, seq, call_seq, kind, tool, state, reply_digest)
        SELECT tenant, session_id, id, seq, call_seq, kind, tool, state, reply_digest
        FROM unnest(changed_requests) WITH ORDINALITY WHERE commit_id = ANY (taken) ORDER BY ordinality
        ON CONFLICT (tenant, id) DO UPDATE SET state = excluded.state, reply_digest = excluded.reply_digest;
    END IF;
    IF cardinality(new_attachments) > 0 THEN
        INSERT INTO attachments (tenant, session_id, id, seq, data)
        SELECT tenant, session_id, id, seq, data FROM unnest(new_attachments) WHERE commit_id = ANY (taken)
        ON CONFLICT DO NOTHING;
    END IF;

    FOREACH recovery IN ARRAY changed_recoveries LOOP
        CONTINUE WHEN array_position(taken, recovery.commit_id) IS NULL;
        IF recovery.earlier = 'replace' THEN
            DELETE FROM executions
            WHERE tenant = recovery.tenant AND session_id = recovery.session_id AND quarantine_reason IS NOT NULL;
            DELETE FROM recoveries WHERE tenant = recovery.tenant AND session_id = recovery.session_id AND wake_pending;
        ELSIF recovery.earlier = 'settle' THEN
            UPDATE recoveries SET wake_pending = false
            WHERE tenant = recovery.tenant AND session_id = recovery.session_id AND wake_pending;
        END IF;
        IF recovery.execution_id IS NOT NULL THEN
            INSERT INTO recoveries (tenant, session_id, execution_id, input_id, message_id, seq)
            VALUES (recovery.tenant, recovery.session_id, recovery.execution_id, recovery.input_id,
                    recovery.message_id, recovery.seq)
            ON CONFLICT (tenant, session_id, execution_id) DO UPDATE
            SET input_id = excluded.input_id, message_id = excluded.message_id, seq = excluded.seq, wake_pending = true;
        END IF;
    END LOOP;
END
$$;
