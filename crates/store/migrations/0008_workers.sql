-- Calls that run in clients and workers, and the pools that workers form.

-- A row for each call that waits for a pool's worker, and for each that a client or a worker has claimed.
CREATE TABLE open_calls (
    tenant        text COLLATE "C" NOT NULL,
    request_id    text COLLATE "C" NOT NULL,
    session_id    text COLLATE "C" NOT NULL,
    -- NULL for a session's own tool.
    pool          text COLLATE "C",
    tool          text COLLATE "C" NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),
    -- When it may next be offered, while it has no claim.
    offer_at      timestamptz NOT NULL DEFAULT now(),
    claim_id      text COLLATE "C",
    lease         interval,
    lease_ends_at timestamptz,
    -- Recovery has found the lease over and is about to record that, so it cannot be renewed.
    lapsed        boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, request_id),
    CONSTRAINT claim_has_lease CHECK (num_nulls(claim_id, lease, lease_ends_at) IN (0, 3)),
    CONSTRAINT is_claimed_or_pooled CHECK (claim_id IS NOT NULL OR pool IS NOT NULL)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX open_calls_waiting ON open_calls (tenant, pool, tool, created_at) WHERE claim_id IS NULL;
CREATE INDEX open_calls_by_lease ON open_calls (lease_ends_at) WHERE lease_ends_at IS NOT NULL;

CREATE TYPE call_row AS (
    commit_id bigint, tenant text, session_id text,
    request_id text, pool text, tool text, claim_id text, lease_seconds float8
);

CREATE FUNCTION put_calls(taken bigint[], rows call_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO open_calls (tenant, request_id, session_id, pool, tool, claim_id, lease, lease_ends_at)
    SELECT tenant, request_id, session_id, pool, tool, claim_id, lease, clock_timestamp() + lease
    FROM unnest(rows), make_interval(secs => lease_seconds) AS lease WHERE commit_id = ANY (taken)
    ON CONFLICT (tenant, request_id) DO UPDATE
    SET claim_id = excluded.claim_id, lease = excluded.lease, lease_ends_at = excluded.lease_ends_at, lapsed = false,
        offer_at = now();
END
$$;

CREATE FUNCTION end_calls(taken bigint[], rows call_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    DELETE FROM open_calls AS o USING unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND o.tenant = ANY (ARRAY[c.tenant]) AND o.request_id = c.request_id;
END
$$;

-- Each list of tools that a pool's workers have registered: a `rewake.v1.Worker`, under its SHA-256.
CREATE TABLE toolsets (
    tenant     text COLLATE "C" NOT NULL,
    pool       text COLLATE "C" NOT NULL,
    digest     bytea NOT NULL,
    worker     bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, pool, digest)
);

-- A row for each Work stream. One that has ended stays until the next registration in its pool, since it tells which
-- tools were served last.
CREATE TABLE workers (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    pool       text COLLATE "C" NOT NULL,
    digest     bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX workers_by_pool ON workers (tenant, pool, digest);
