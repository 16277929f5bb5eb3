-- Runners take work by its size, and keep apart the sessions that may have killed one.

DROP INDEX wakes_by_tenant;
-- The condition keeps the planner from using this index to find one session.
CREATE INDEX wakes_by_tenant ON wakes (tenant, lane, falls_due_at) WHERE falls_due_at IS NOT NULL;

-- For a session that changes while it waits. It keeps its place.
CREATE FUNCTION weigh_wakes(taken bigint[], rows wake_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE wakes AS w SET lane = c.lane, bytes = c.bytes, suspicion = c.suspicion
    FROM unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND w.tenant = ANY (ARRAY[c.tenant]) AND w.session_id = c.session_id;
END
$$;

-- The runners that shut down with steps under way, or lost a claim while they had others. Claims are settled one by
-- one, so the last could not tell that it had company. A row is of use until its runner has no claim left.
CREATE TABLE losses (
    runner      text COLLATE "C" PRIMARY KEY,
    by_shutdown boolean NOT NULL
);
