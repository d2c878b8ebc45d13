-- Each token has keys of its own. Earlier programs name the old primary key, so they are shut out.

-- The token's seq, or -N for server:N. Not its name, which can be taken again.
ALTER TABLE dispatch_idempotency_keys ADD COLUMN token_id BIGINT NOT NULL DEFAULT 0;

UPDATE dispatch_idempotency_keys kept SET token_id = CASE
    WHEN origin.token_name LIKE 'server:%' THEN -CAST(substr(origin.token_name, 8) AS BIGINT)
    ELSE coalesce((SELECT seq FROM dispatch_tokens token
        WHERE token.name = origin.token_name AND token.created_at <= kept.created_at), 0) END
FROM dispatch_query_origins origin WHERE origin.query_id = kept.query_id;

ALTER TABLE dispatch_idempotency_keys
    DROP CONSTRAINT dispatch_idempotency_keys_pkey,
    ADD PRIMARY KEY (key_hash, token_id);

UPDATE dispatch_server_state SET newest_migration = 8, oldest_program = 8;
