-- Stored format 2. From here on a session says which releases can read it, so that upgrades can roll.
--
-- Pods of format 1 take a newer event for damage, so they must neither run beside this release nor write after it.
-- Each statement with which they load or commit names a column or a function that changes below, and fails.

LOCK TABLE runners;
DO $$
BEGIN
    IF EXISTS (SELECT FROM runners WHERE expires_at > now()) THEN
        RAISE EXCEPTION USING MESSAGE = format(
            'a runner of the previous release is still running, at %s. This upgrade cannot roll: '
            'stop every pod of that release, then start the new ones',
            (SELECT min(url) FROM runners WHERE expires_at > now()));
    END IF;
END
$$;
DELETE FROM runners;

ALTER TABLE sessions RENAME state TO cached_state;
ALTER TABLE executions RENAME expires_at TO lease_ends_at;
ALTER TABLE wakes RENAME due_at TO falls_due_at;

-- The oldest format that can read the session, or 0 if any can. Older pods leave such a session and its wake alone.
ALTER TABLE sessions ADD format integer NOT NULL DEFAULT 0;
ALTER TABLE wakes ADD format integer NOT NULL DEFAULT 0;
-- The newest format that the runner reads.
ALTER TABLE runners ADD format integer NOT NULL;

-- A pod starts on a schema with migrations that it does not know, unless it lacks this one. A migration that does
-- more than add puts its own number here.
CREATE TABLE compatibility (required_migration bigint NOT NULL);
INSERT INTO compatibility VALUES (3);
