-- Commits many sessions at once. Each list below has a column `n`: the position of its session, from 1.
WITH accepted AS MATERIALIZED (
    SELECT * FROM (
        SELECT n, tenant, session_id, seq, commit_id, events,
               advance_session(tenant, session_id, base_seq, seq, status, state, held, claim, execution, owner,
                               make_interval(secs => $1), phase, message, wake, records) AS fence
        FROM unnest($2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::text[], $7::bytea[], $8::bigint[],
                    $9::bytea[], $10::bigint[], $11::text[], $12::text[], $13::text[], $14::text[], $15::text[],
                    $16::text[], $17::text[])
             WITH ORDINALITY AS change(tenant, session_id, base_seq, seq, status, state, commit_id, events, held,
                                       claim, execution, owner, phase, message, wake, records, n)
    ) AS tried
    WHERE fence IS NOT NULL
), appended AS (
    INSERT INTO log (tenant, session_id, last_seq, commit_id, events)
    SELECT tenant, session_id, seq, commit_id, events FROM accepted
), input AS (
    SELECT tenant, session_id, i.*
    FROM unnest($18::bigint[], $19::boolean[], $20::text[], $21::bigint[], $22::bigint[], $23::text[],
                $24::bytea[], $25::text[]) AS i(n, is_new, id, admitted_seq, promoted_seq, state, error, answer_id)
    JOIN accepted USING (n)
), admitted AS (
    INSERT INTO inputs (tenant, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error, answer_id)
    SELECT tenant, id, session_id, admitted_seq, promoted_seq, state, state = 'armed', error, answer_id
    FROM input WHERE is_new
), amended AS (
    -- An upsert always goes by the primary key. An UPDATE with a join could keep a plan made for an empty table.
    INSERT INTO inputs (tenant, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error, answer_id)
    SELECT tenant, id, session_id, admitted_seq, promoted_seq, state, state = 'armed', error, answer_id
    FROM input WHERE NOT is_new
    ON CONFLICT (tenant, id) DO UPDATE
    SET promoted_seq = coalesce(excluded.promoted_seq, inputs.promoted_seq), state = excluded.state,
        wake_pending = excluded.wake_pending, error = excluded.error, answer_id = excluded.answer_id
    WHERE inputs.session_id = excluded.session_id
), indexed AS (
    INSERT INTO messages (tenant, session_id, seq, id, role)
    SELECT tenant, session_id, m.seq, m.id, m.role
    FROM unnest($26::bigint[], $27::bigint[], $28::text[], $29::text[]) AS m(n, seq, id, role)
    JOIN accepted USING (n)
), recorded AS (
    INSERT INTO recoveries (tenant, session_id, execution_id, input_id, message_id, seq)
    SELECT tenant, session_id, r.execution_id, r.input_id, r.message_id, seq
    FROM unnest($30::bigint[], $31::text[], $32::text[], $33::text[]) AS r(n, execution_id, input_id, message_id)
    JOIN accepted USING (n)
    ON CONFLICT (tenant, session_id, execution_id) DO UPDATE
    SET input_id = excluded.input_id, message_id = excluded.message_id, seq = excluded.seq, wake_pending = true
)
SELECT n AS "n!", fence AS "fence!" FROM accepted
