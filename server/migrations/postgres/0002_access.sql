UPDATE dispatch_server_state SET newest_migration = 2;

-- Revoking a token deletes its row.
CREATE TABLE dispatch_tokens (
    seq        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       TEXT   NOT NULL UNIQUE,
    -- 'read', 'run' or 'admin'.
    role       TEXT   NOT NULL,
    -- SHA-256 of the token.
    token_hash BYTEA  NOT NULL UNIQUE,
    -- The name of the token that made it.
    created_by TEXT   NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);

-- Apart from the audit trail, because it is kept for as long as its query is.
CREATE TABLE dispatch_query_origins (
    query_id   TEXT PRIMARY KEY,
    token_name TEXT NOT NULL,
    doubts     TEXT
);

-- An entry is committed before its request is acted on. The columns from status to sql_text are
-- filled in later, once.
CREATE TABLE dispatch_audit (
    seq           BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    made_at       BIGINT NOT NULL,
    token_name    TEXT   NOT NULL,
    role          TEXT   NOT NULL,
    action        TEXT   NOT NULL,
    address       TEXT   NOT NULL,
    forwarded_for TEXT,
    method        TEXT   NOT NULL,
    -- The size of path, request and sql_text, so that a page can be cut without reading them.
    bytes         BIGINT NOT NULL,
    -- The reply's HTTP status, and its error.
    status        BIGINT,
    error         TEXT,
    -- The query that the request made, set in the transaction that made it.
    query_id      TEXT,
    nodes         BIGINT,
    sql_text      TEXT,
    path          TEXT   NOT NULL,
    -- The body, as a JSON object.
    request       TEXT
);
CREATE INDEX dispatch_audit_by_time ON dispatch_audit (made_at);
