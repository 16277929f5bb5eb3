-- What retention and erasure find sessions by.

ALTER TABLE sessions
    -- When it was created or last prompted. Unlike `updated_at`, this changes seldom enough to have an index.
    ADD active_at timestamptz NOT NULL DEFAULT now(),
    ADD deleted_at timestamptz;
UPDATE sessions SET active_at = updated_at, deleted_at = CASE WHEN status = 'deleted' THEN updated_at END;

CREATE INDEX sessions_without_caller ON sessions (tenant, ordinal)
    WHERE caller_id IS NULL AND deleted_at IS NULL AND ordinal IS NOT NULL;
CREATE INDEX sessions_by_activity ON sessions (tenant, active_at, ordinal)
    WHERE caller_id IS NULL AND deleted_at IS NULL AND active_at IS NOT NULL;
CREATE INDEX sessions_deleted ON sessions (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX sessions_by_deleter ON sessions (tenant, (deleted_by ->> 'actor')) WHERE deleted_by ->> 'actor' <> '';

CREATE UNIQUE INDEX one_erasure_at_a_time ON signals (tenant, target_id) WHERE kind = 'erase_subject';

-- One session at a time, so that each statement goes by its table's key.
CREATE FUNCTION erase_sessions(of_tenant text, ids text[], deleter jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    doomed text;
BEGIN
    FOREACH doomed IN ARRAY ids LOOP
        WITH log AS (DELETE FROM log WHERE tenant = of_tenant AND session_id = doomed),
             inputs AS (DELETE FROM inputs WHERE tenant = of_tenant AND session_id = doomed),
             messages AS (DELETE FROM messages WHERE tenant = of_tenant AND session_id = doomed),
             requests AS (DELETE FROM requests WHERE tenant = of_tenant AND session_id = doomed RETURNING id),
             open_calls AS (DELETE FROM open_calls WHERE tenant = of_tenant AND request_id = ANY (ARRAY (TABLE requests))),
             budgets AS (DELETE FROM budgets WHERE tenant = of_tenant AND scope = 'session' AND id = doomed),
             subtotals AS (DELETE FROM subtotals WHERE tenant = of_tenant AND scope = 'session' AND id = doomed),
             children AS (INSERT INTO signals (tenant, kind, target_id)
                          SELECT tenant, 'erase', id FROM sessions WHERE tenant = of_tenant AND caller_id = doomed),
             attachments AS (DELETE FROM attachments WHERE tenant = of_tenant AND session_id = doomed),
             executions AS (DELETE FROM executions WHERE tenant = of_tenant AND session_id = doomed),
             wakes AS (DELETE FROM wakes WHERE tenant = of_tenant AND session_id = doomed),
             recoveries AS (DELETE FROM recoveries WHERE tenant = of_tenant AND session_id = doomed)
        UPDATE sessions
        SET subject = '', title = '', agent = NULL, labels = '{}', context = '{}', parent_id = NULL, caller_id = NULL,
            seq = seq + 1, status = 'deleted', deleted_at = now(),
            cached_state = '', updated_at = now(), deleted_by = deleter, waits_for = NULL, waiting_since = NULL,
            stop_outcome = NULL, stop_reason = NULL, stopped_at = NULL
        WHERE tenant = of_tenant AND id = doomed;
    END LOOP;
END
$$;
