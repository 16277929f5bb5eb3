-- Commits many sessions at once. Each list below has a column `n`: the position of its session, from 1.
WITH accepted AS MATERIALIZED (
    SELECT * FROM (
        SELECT n, tenant, session_id, base_seq, seq, commit_id, events,
               advance_session(tenant, session_id, base_seq, seq, status, state, held, claim, execution, owner,
                               make_interval(secs => $1), phase, message, wake, to_timestamp(due), records) AS fence
        FROM unnest($2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::text[], $7::bytea[], $8::bigint[],
                    $9::bytea[], $10::bigint[], $11::text[], $12::text[], $13::text[], $14::text[], $15::text[],
                    $16::text[], $17::text[], $51::float8[])
             WITH ORDINALITY AS change(tenant, session_id, base_seq, seq, status, state, commit_id, events, held,
                                       claim, execution, owner, phase, message, wake, records, due, n)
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
), attached AS (
    INSERT INTO attachments (tenant, session_id, id, seq, data)
    SELECT tenant, session_id, a.id, base_seq + 1, a.data
    FROM unnest($34::bigint[], $35::text[], $36::bytea[]) AS a(n, id, data)
    JOIN accepted USING (n)
    ON CONFLICT DO NOTHING
), used AS (
    INSERT INTO usage (tenant, session_id, subject, seq, agent, provider, model, variant, summary, input_tokens,
                       output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,
                       provider_request_id, trace_id)
    SELECT tenant, session_id, (SELECT subject FROM sessions s WHERE s.tenant = accepted.tenant AND s.id = session_id),
           u.seq, agent, provider, model, variant, summary, input, output, cache_read, cache_write, reasoning,
           request_id, trace_id
    FROM unnest($37::bigint[], $38::bigint[], $39::text[], $40::text[], $41::text[], $42::text[], $43::boolean[],
                $44::bigint[], $45::bigint[], $46::bigint[], $47::bigint[], $48::bigint[], $49::text[], $50::text[])
         AS u(n, seq, agent, provider, model, variant, summary, input, output, cache_read, cache_write, reasoning,
              request_id, trace_id)
    JOIN accepted USING (n)
), asked AS (
    INSERT INTO requests (tenant, session_id, id, seq, call_seq, kind, tool, state, reply_digest)
    SELECT tenant, session_id, r.id, r.seq, call_seq, kind, tool, state, reply_digest
    FROM unnest($52::bigint[], $53::text[], $54::bigint[], $55::bigint[], $56::text[], $57::text[], $58::text[],
                $59::bytea[]) WITH ORDINALITY AS r(n, id, seq, call_seq, kind, tool, state, reply_digest, place)
    JOIN accepted USING (n) ORDER BY place
    ON CONFLICT (tenant, id) DO UPDATE SET state = excluded.state, reply_digest = excluded.reply_digest
)
SELECT n AS "n!", fence AS "fence!" FROM accepted
