-- The server process behind the runner's connection for leases, as of `registered_at`. Null behind a pooler.
ALTER TABLE runners ADD backend_pid integer;
-- Tells which server that process belongs to, and which run of it.
ALTER TABLE runners ADD server_started_at timestamptz;
ALTER TABLE runners ADD registered_at timestamptz;
-- Two witnesses say that the runner is gone, so its leases count as expired.
ALTER TABLE runners ADD dead boolean NOT NULL DEFAULT false;
