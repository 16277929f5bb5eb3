-- Prompts that are sent at set times.

CREATE SEQUENCE schedule_versions;

CREATE TABLE schedules (
    tenant        text COLLATE "C" NOT NULL,
    name          text COLLATE "C" NOT NULL,
    subject       text COLLATE "C" NOT NULL,
    -- The session that it prompts, unless it makes a new one each time.
    target_id     text COLLATE "C",
    -- A `rewake.v1.Schedule`, as it was put.
    definition    bytea NOT NULL,
    -- Differs when its times do.
    times         text NOT NULL,
    paused        boolean NOT NULL DEFAULT false,
    -- The instant that fires next, if one is left.
    due_at        timestamptz,
    -- A Recovery is at it. This only spreads the work: `version` is what makes an instant fire once.
    taken_until   timestamptz,
    version       bigint NOT NULL DEFAULT nextval('schedule_versions'),
    -- `rewake.v1.Firing` messages, newest first.
    firings       bytea[] NOT NULL DEFAULT '{}',
    fired_at      timestamptz,
    last_input_id text COLLATE "C",
    PRIMARY KEY (tenant, name)
);
CREATE INDEX schedules_by_time ON schedules (due_at) WHERE due_at IS NOT NULL AND NOT paused;
CREATE INDEX schedules_spent ON schedules (fired_at) WHERE due_at IS NULL;
CREATE INDEX schedules_by_subject ON schedules (tenant, subject) WHERE subject <> '';
CREATE INDEX schedules_by_target ON schedules (tenant, target_id) WHERE target_id IS NOT NULL;
