-- The functions that write commits. One statement calls `commit_sessions`, which appends to the logs, and then a
-- function for each other kind of row, with the ids of the commits that were taken. Those are STRICT, so one that is
-- given NULL for its rows is not even started.
--
-- A new kind of row is a new type and a new function, which older pods do not call. Rows travel in binary, so a type
-- cannot gain a field while an older release runs.

DROP FUNCTION commit_sessions;
ALTER TYPE commit_row ADD ATTRIBUTE format integer;
ALTER TYPE wake_row ADD ATTRIBUTE format integer;
ALTER TYPE wake_row ADD ATTRIBUTE lane text, ADD ATTRIBUTE bytes bigint, ADD ATTRIBUTE suspicion bigint;
-- What the session needs of a runner, so that one pulls only what it has room for.
ALTER TABLE wakes ADD lane text COLLATE "C" NOT NULL DEFAULT 'light', ADD bytes bigint NOT NULL DEFAULT 0,
                  ADD suspicion bigint NOT NULL DEFAULT 0;
-- For a child: the session whose call made it, and the top of its tree.
ALTER TABLE sessions ADD caller_id text COLLATE "C";
ALTER TABLE sessions ADD title text NOT NULL DEFAULT '';
-- Without its pin. NULL for a session of format 1 that has not switched since: only its state says.
ALTER TABLE sessions ADD agent text;
ALTER TABLE requests ADD root_id text COLLATE "C";
-- The runner, also after Recovery has become the owner.
ALTER TABLE executions ADD claimed_by text COLLATE "C";

-- Takes each commit whose session is not locked, is still at `base_seq`, and still has the fence `held`.
-- Returns the ids of those taken, and the fence of each new claim. No two commits may name one session, and new
-- sessions must come in order, or two writers that create the same ones could deadlock.
--
-- The plans of all these functions must not depend on how large a table was when they were made. So scans are off
-- for the rest of the transaction, and a join matches the tenant with `= ANY (ARRAY[x])`. With `=`, the planner may
-- read the whole index. With `ANY` on the session too, it may read all of the tenant's rows.
CREATE FUNCTION commit_sessions(
    lease interval, commits commit_row[], new_sessions session_row[], new_claims claim_row[],
    OUT taken bigint[], OUT claimed text[], OUT fences bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    settings text := set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('jit', 'off', true)
        || set_config('enable_seqscan', 'off', true) || set_config('enable_bitmapscan', 'off', true);
BEGIN
    -- A new session starts empty, and its first commit follows like any other.
    IF new_sessions IS NOT NULL THEN
        INSERT INTO sessions (tenant, id, subject, labels, context, caller_id, title, agent, seq, status, cached_state)
        SELECT tenant, session_id, subject, labels::jsonb, context::jsonb, caller_id, title, agent, 0, 'idle', ''
        FROM unnest(new_sessions) AS n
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
        UPDATE sessions SET seq = a.seq, status = a.status, cached_state = a.state, format = a.format,
                            updated_at = now()
        FROM accepted AS a WHERE ctid = a.place
        RETURNING a.tenant, a.session_id, a.seq, a.commit_id, a.events
    ), appended AS (
        INSERT INTO log (tenant, session_id, last_seq, commit_id, events) SELECT * FROM advanced
    )
    SELECT array_agg(commit_id) INTO taken FROM advanced;

    IF new_claims IS NOT NULL THEN
        WITH made AS (
            INSERT INTO executions (tenant, session_id, id, owner, claimed_by, lease_ends_at, phase, message_id, last_seq)
            SELECT tenant, session_id, id, owner, owner, clock_timestamp() + lease, phase, message_id, last_seq
            FROM unnest(new_claims) WHERE commit_id = ANY (taken)
            RETURNING id, fence
        )
        SELECT array_agg(id), array_agg(fence) INTO claimed, fences FROM made;
    END IF;
END
$$;

CREATE FUNCTION change_claims(taken bigint[], rows claim_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE executions AS e
    SET phase = c.phase, message_id = c.message_id, last_seq = coalesce(c.last_seq, e.last_seq)
    FROM unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND e.tenant = ANY (ARRAY[c.tenant]) AND e.session_id = c.session_id;
END
$$;

CREATE FUNCTION end_claims(taken bigint[], rows claim_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM executions AS e USING unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND e.tenant = ANY (ARRAY[c.tenant]) AND e.session_id = c.session_id;
END
$$;

CREATE FUNCTION put_wakes(taken bigint[], rows wake_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO wakes (tenant, session_id, kind, format, lane, bytes, suspicion, falls_due_at, retry_at, pull_at)
    SELECT tenant, session_id, kind, format, lane, bytes, suspicion, coalesce(to_timestamp(due), now()),
           coalesce(to_timestamp(due), now() + make_interval(secs => head_start)), coalesce(to_timestamp(due), now())
    FROM unnest(rows) WHERE commit_id = ANY (taken)
    ON CONFLICT (tenant, session_id) DO UPDATE
    SET kind = excluded.kind, format = excluded.format, falls_due_at = excluded.falls_due_at,
        retry_at = excluded.retry_at, pull_at = excluded.pull_at, lane = excluded.lane, bytes = excluded.bytes,
        suspicion = excluded.suspicion;
END
$$;

CREATE FUNCTION end_wakes(taken bigint[], rows wake_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM wakes AS w USING unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND w.tenant = ANY (ARRAY[c.tenant]) AND w.session_id = c.session_id;
END
$$;

CREATE FUNCTION add_inputs(taken bigint[], rows input_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO inputs (tenant, subject, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error, answer_id)
    SELECT tenant, subject, id, session_id, admitted_seq, promoted_seq, state, state = 'armed', error, answer_id
    FROM unnest(rows) WHERE commit_id = ANY (taken)
    -- In one order everywhere, or two writers that admit the same ids could deadlock.
    ORDER BY tenant COLLATE "C", subject COLLATE "C", id COLLATE "C";
END
$$;

CREATE FUNCTION change_inputs(taken bigint[], rows input_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO inputs (tenant, subject, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error, answer_id)
    SELECT tenant, subject, id, session_id, admitted_seq, promoted_seq, state, state = 'armed', error, answer_id
    FROM unnest(rows) WHERE commit_id = ANY (taken)
    ON CONFLICT (tenant, subject, id) DO UPDATE
    SET promoted_seq = coalesce(excluded.promoted_seq, inputs.promoted_seq), state = excluded.state,
        wake_pending = excluded.wake_pending, error = excluded.error, answer_id = excluded.answer_id
    WHERE inputs.session_id = excluded.session_id;
END
$$;

CREATE FUNCTION add_messages(taken bigint[], rows message_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO messages (tenant, session_id, seq, id, role)
    SELECT tenant, session_id, seq, id, role FROM unnest(rows) WHERE commit_id = ANY (taken);
END
$$;

CREATE FUNCTION put_requests(taken bigint[], rows request_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO requests (tenant, session_id, id, seq, call_seq, kind, tool, state, reply_digest, root_id)
    SELECT tenant, session_id, id, seq, call_seq, kind, tool, state, reply_digest, root_id
    FROM unnest(rows) WITH ORDINALITY WHERE commit_id = ANY (taken) ORDER BY ordinality
    ON CONFLICT (tenant, id) DO UPDATE SET state = excluded.state, reply_digest = excluded.reply_digest;
END
$$;

CREATE FUNCTION add_attachments(taken bigint[], rows attachment_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO attachments (tenant, session_id, id, seq, data)
    SELECT tenant, session_id, id, seq, data FROM unnest(rows) WHERE commit_id = ANY (taken)
    ON CONFLICT DO NOTHING;
END
$$;

CREATE FUNCTION change_recoveries(taken bigint[], rows recovery_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    recovery recovery_row;
BEGIN
    FOREACH recovery IN ARRAY rows LOOP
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
