-- What requests cost, and the budgets that limit it.

ALTER TABLE usage
    -- For a child's request: the top of its tree.
    ADD root_id text COLLATE "C",
    -- NULL unless the price and both counts are known.
    ADD cost numeric,
    -- What budgets are charged for the counts that the provider left out, and for the whole request with them.
    ADD estimated_tokens bigint,
    ADD estimated_cost numeric;
CREATE INDEX usage_by_root ON usage (tenant, root_id, created_at, ordinal) WHERE root_id IS NOT NULL;

ALTER TYPE usage_row ADD ATTRIBUTE root_id text, ADD ATTRIBUTE prices text[],
    ADD ATTRIBUTE estimated_input bigint, ADD ATTRIBUTE estimated_output bigint;

-- `prices` are for a million tokens of input, output, cache reads and cache writes. The input includes the last two.
CREATE FUNCTION price_of(prices numeric[], input numeric, output numeric, cache_read numeric, cache_write numeric)
RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
    SELECT trim_scale(0.000001 * (greatest(input - cache_read - cache_write, 0) * prices[1] + output * prices[2]
                                  + cache_read * prices[3] + cache_write * prices[4]))
$$;

CREATE FUNCTION add_usage(taken bigint[], rows usage_row[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO usage (tenant, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
                       output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens,
                       provider_request_id, trace_id, root_id, cost, estimated_tokens, estimated_cost)
    SELECT tenant, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
           output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, provider_request_id, trace_id, root_id,
           CASE WHEN input_tokens IS NOT NULL AND output_tokens IS NOT NULL AND NOT is_estimated THEN price END,
           CASE WHEN is_estimated THEN coalesce(estimated_input, 0) + coalesce(estimated_output, 0) END,
           CASE WHEN is_estimated THEN estimated_price END
    FROM unnest(rows),
         LATERAL (SELECT coalesce(estimated_input, estimated_output) IS NOT NULL AS is_estimated,
                         coalesce(cache_read_tokens, 0) AS read, coalesce(cache_write_tokens, 0) AS written) AS known,
         LATERAL (SELECT price_of(prices::numeric[], input_tokens, output_tokens, read, written) AS price,
                         price_of(prices::numeric[], coalesce(estimated_input, input_tokens),
                                  coalesce(estimated_output, output_tokens), read, written) AS estimated_price) AS priced
    WHERE commit_id = ANY (taken);
END
$$;

CREATE TABLE budgets (
    tenant     text COLLATE "C" NOT NULL,
    scope      text COLLATE "C" NOT NULL
        CONSTRAINT scope_is_known CHECK (scope IN ('session', 'subject', 'each_subject', 'tenant')),
    id         text COLLATE "C" NOT NULL,
    period     text COLLATE "C" NOT NULL CONSTRAINT period_is_known CHECK (period IN ('all', 'day', 'month')),
    tokens     bigint,
    cost       numeric,
    PRIMARY KEY (tenant, scope, id, period),
    CONSTRAINT has_a_limit CHECK (tokens IS NOT NULL OR cost IS NOT NULL)
);

CREATE INDEX sessions_over_budget ON sessions (tenant, subject) WHERE waits_for = 'budget';

-- Commits write only `usage`, so none waits for a row that others share. What is spent is a subtotal from here, plus
-- the usage since. Whoever finds much of that moves the subtotal on.
CREATE TABLE subtotals (
    tenant       text COLLATE "C" NOT NULL,
    scope        text COLLATE "C" NOT NULL,
    id           text COLLATE "C" NOT NULL,
    period       text COLLATE "C" NOT NULL,
    period_start timestamptz NOT NULL,
    -- It has the usage from before this time.
    until        timestamptz NOT NULL,
    tokens       numeric NOT NULL,
    cost         numeric NOT NULL,
    PRIMARY KEY (tenant, scope, id, period)
);

CREATE VIEW charges AS
SELECT tenant, session_id, root_id, subject, created_at,
       coalesce(input_tokens, 0)::numeric + coalesce(output_tokens, 0) + coalesce(estimated_tokens, 0) AS tokens,
       coalesce(estimated_cost, cost, 0) AS cost
FROM usage;

-- A holder's first `most` charges from a time on. Each scope has a statement of its own, and so a plan by its own index.
CREATE FUNCTION charges_of(of_tenant text, scope text, id text, since timestamptz, most bigint)
RETURNS SETOF charges LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE scope
    WHEN 'tenant' THEN
        RETURN QUERY SELECT * FROM charges WHERE tenant = of_tenant AND created_at >= since
                     ORDER BY created_at LIMIT most;
    WHEN 'subject' THEN
        RETURN QUERY SELECT * FROM charges
                     WHERE tenant = of_tenant AND subject = id AND subject <> '' AND created_at >= since
                     ORDER BY created_at LIMIT most;
    WHEN 'session' THEN
        RETURN QUERY (SELECT * FROM charges WHERE tenant = of_tenant AND session_id = id AND created_at >= since
                      ORDER BY created_at LIMIT most)
                     UNION ALL
                     (SELECT * FROM charges WHERE tenant = of_tenant AND root_id = id AND created_at >= since
                      ORDER BY created_at LIMIT most)
                     ORDER BY created_at LIMIT most;
    END CASE;
END
$$;

-- The subtotal of the present period, or an empty one at its start.
CREATE FUNCTION subtotal_of(of_tenant text, of_scope text, of_id text, of_period text)
RETURNS TABLE (period_start timestamptz, until timestamptz, tokens numeric, cost numeric) LANGUAGE sql STABLE AS $$
    SELECT start, coalesce(s.until, start), coalesce(s.tokens, 0), coalesce(s.cost, 0)
    FROM (SELECT CASE of_period WHEN 'all' THEN to_timestamp(0) ELSE date_trunc(of_period, now(), 'UTC') END) AS p(start)
         LEFT JOIN subtotals AS s
         ON (s.tenant, s.scope, s.id, s.period, s.period_start) = (of_tenant, of_scope, of_id, of_period, start)
$$;
