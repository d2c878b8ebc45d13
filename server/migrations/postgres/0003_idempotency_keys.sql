-- One row for each query that was created under an Idempotency-Key, committed with it.
CREATE TABLE dispatch_idempotency_keys (
    -- SHA-256 of the key, and of what was asked under it.
    key_hash     BYTEA  PRIMARY KEY,
    request_hash BYTEA  NOT NULL,
    created_at   BIGINT NOT NULL,
    query_id     TEXT   NOT NULL,
    -- JSON: what the first reply said of the target and the SQL, for a retry to be told too.
    doubts       TEXT   NOT NULL
);
CREATE INDEX dispatch_idempotency_keys_by_creation ON dispatch_idempotency_keys (created_at);

UPDATE dispatch_server_state SET newest_migration = 3;
