-- The same table as PostgreSQL's migration, whose comments explain it.

CREATE TABLE dispatch_idempotency_keys (
    key_hash     BLOB    NOT NULL PRIMARY KEY,
    request_hash BLOB    NOT NULL,
    created_at   INTEGER NOT NULL,
    query_id     TEXT    NOT NULL,
    doubts       TEXT    NOT NULL
);
CREATE INDEX dispatch_idempotency_keys_by_creation ON dispatch_idempotency_keys (created_at);

UPDATE dispatch_server_state SET newest_migration = 3;
