-- The same changes as PostgreSQL's migration, whose comments explain them.

ALTER TABLE dispatch_idempotency_keys RENAME TO dispatch_shared_keys;

CREATE TABLE dispatch_idempotency_keys (
    key_hash     BLOB    NOT NULL,
    request_hash BLOB    NOT NULL,
    created_at   INTEGER NOT NULL,
    query_id     TEXT    NOT NULL,
    doubts       TEXT    NOT NULL,
    token_id     INTEGER NOT NULL,
    PRIMARY KEY (key_hash, token_id)
);
INSERT INTO dispatch_idempotency_keys
SELECT key_hash, request_hash, created_at, kept.query_id, kept.doubts, CASE
    WHEN origin.token_name LIKE 'server:%' THEN -CAST(substr(origin.token_name, 8) AS INTEGER)
    ELSE coalesce((SELECT seq FROM dispatch_tokens token
        WHERE token.name = origin.token_name AND token.created_at <= kept.created_at), 0) END
FROM dispatch_shared_keys kept
LEFT JOIN dispatch_query_origins origin ON origin.query_id = kept.query_id;

DROP TABLE dispatch_shared_keys;
CREATE INDEX dispatch_idempotency_keys_by_creation ON dispatch_idempotency_keys (created_at);

UPDATE dispatch_server_state SET newest_migration = 8, oldest_program = 8;
