-- What a chat's sidebar and window need, and end users' tokens.

ALTER TYPE session_row ADD ATTRIBUTE title text, ADD ATTRIBUTE agent text;
CREATE INDEX sessions_by_subjects_activity ON sessions (tenant, subject, active_at, ordinal)
    WHERE subject <> '' AND caller_id IS NULL;

CREATE TYPE description_row AS (commit_id bigint, tenant text, session_id text, title text, labels text, agent text);

-- For a prompt, whose start is the title of a session that has none.
CREATE FUNCTION note_activity(taken bigint[], rows description_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE sessions AS s SET active_at = now(), title = coalesce(nullif(s.title, ''), c.title) FROM unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND s.tenant = ANY (ARRAY[c.tenant]) AND s.id = c.session_id;
END
$$;

CREATE FUNCTION describe_sessions(taken bigint[], rows description_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE sessions AS s SET title = coalesce(c.title, s.title), labels = coalesce(c.labels::jsonb, s.labels),
                             agent = coalesce(c.agent, s.agent)
    FROM unnest(rows) AS c
    WHERE commit_id = ANY (taken) AND s.tenant = ANY (ARRAY[c.tenant]) AND s.id = c.session_id;
END
$$;

-- The event that replaced the message.
ALTER TABLE messages ADD rewound_seq bigint;
DROP INDEX messages_by_id;
CREATE INDEX messages_by_id ON messages (tenant, id, session_id) WHERE id IS NOT NULL;

CREATE TYPE rewind_row AS (commit_id bigint, tenant text, session_id text, from_seq bigint, seq bigint);

CREATE FUNCTION rewind_messages(taken bigint[], rows rewind_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    rewind rewind_row;
BEGIN
    FOREACH rewind IN ARRAY rows LOOP
        CONTINUE WHEN array_position(taken, rewind.commit_id) IS NULL;
        UPDATE messages SET rewound_seq = rewind.seq
        WHERE tenant = rewind.tenant AND session_id = rewind.session_id AND seq >= rewind.from_seq AND rewound_seq IS NULL;
    END LOOP;
END
$$;

-- End users choose their inputs' ids, and must not meet one another's.
ALTER TYPE input_row ADD ATTRIBUTE subject text;
ALTER TABLE inputs ADD subject text COLLATE "C" NOT NULL DEFAULT '';
UPDATE inputs AS i SET subject = s.subject FROM sessions AS s
WHERE s.subject <> '' AND s.tenant = i.tenant AND s.id = i.session_id;
ALTER TABLE inputs DROP CONSTRAINT input_id_is_unique, ADD CONSTRAINT input_id_is_unique PRIMARY KEY (tenant, subject, id);

ALTER TABLE api_keys
    ADD expires_at timestamptz,
    -- To the minute.
    ADD used_at timestamptz,
    -- The public half of the pair that its tokens are signed with. The private half follows from the key itself, so
    -- nothing in the database can make a token.
    ADD token_key bytea;
CREATE INDEX api_keys_by_tenant ON api_keys (tenant);
