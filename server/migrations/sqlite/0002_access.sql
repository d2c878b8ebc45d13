-- The same tables as PostgreSQL's migration, whose comments explain them.

UPDATE dispatch_server_state SET newest_migration = 2;

CREATE TABLE dispatch_tokens (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT    NOT NULL UNIQUE,
    role       TEXT    NOT NULL,
    token_hash BLOB    NOT NULL UNIQUE,
    created_by TEXT    NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER
);

CREATE TABLE dispatch_query_origins (
    query_id   TEXT PRIMARY KEY,
    token_name TEXT NOT NULL,
    doubts     TEXT
) WITHOUT ROWID;

CREATE TABLE dispatch_audit (
    seq           INTEGER PRIMARY KEY AUTOINCREMENT,
    made_at       INTEGER NOT NULL,
    token_name    TEXT    NOT NULL,
    role          TEXT    NOT NULL,
    action        TEXT    NOT NULL,
    address       TEXT    NOT NULL,
    forwarded_for TEXT,
    method        TEXT    NOT NULL,
    bytes         INTEGER NOT NULL,
    status        INTEGER,
    error         TEXT,
    query_id      TEXT,
    nodes         INTEGER,
    sql_text      TEXT,
    path          TEXT    NOT NULL,
    request       TEXT
);
CREATE INDEX dispatch_audit_by_time ON dispatch_audit (made_at);
