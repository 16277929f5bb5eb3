-- The agents that tenants put, and how pods learn that what they remember of a tenant has changed.

CREATE TABLE agents (
    tenant     text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    revision   bigint NOT NULL,
    -- A `rewake.v1.PutAgentRequest` with the definition and the skills' files. NULL for a deletion.
    content    bytea,
    -- A `rewake.v1.Author`.
    author     bytea,
    -- Only the newest revision can be.
    is_current boolean NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name, revision),
    CONSTRAINT deletion_is_not_current CHECK (content IS NOT NULL OR NOT is_current)
);
CREATE UNIQUE INDEX agents_in_use ON agents (tenant, name) WHERE is_current;

-- Each tenant's last change. Writers take turns, so the numbers appear in order and a reader can follow them.
CREATE TABLE tenant_changes (
    tenant     text COLLATE "C" PRIMARY KEY,
    number     bigint NOT NULL UNIQUE,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
