-- The same tables as PostgreSQL's migration, whose comments explain them.

CREATE TABLE dispatch_state (
    id             INTEGER PRIMARY KEY CHECK (id = 1),
    deployment_id  TEXT    NOT NULL,
    oldest_program INTEGER NOT NULL,
    revision       INTEGER NOT NULL
);
INSERT INTO dispatch_state VALUES (1, lower(hex(randomblob(8))), 1, 0);

CREATE TABLE dispatch_queries (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT    NOT NULL UNIQUE,
    created_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    ends_at    INTEGER NOT NULL,
    cancelled  INTEGER NOT NULL DEFAULT 0,
    settled    INTEGER NOT NULL DEFAULT 0,
    expected   INTEGER NOT NULL,
    succeeded  INTEGER NOT NULL DEFAULT 0,
    failed     INTEGER NOT NULL DEFAULT 0,
    created_by TEXT,
    sql_text   TEXT    NOT NULL
);
CREATE INDEX dispatch_queries_by_end ON dispatch_queries (settled, ends_at);

CREATE TABLE dispatch_batches (
    id        INTEGER PRIMARY KEY,
    query_seq INTEGER NOT NULL,
    revision  INTEGER NOT NULL UNIQUE
);
CREATE INDEX dispatch_batches_by_query ON dispatch_batches (query_seq);

CREATE TABLE dispatch_links (
    node_id    INTEGER NOT NULL,
    query_seq  INTEGER NOT NULL,
    batch_id   INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (node_id, query_seq)
) WITHOUT ROWID;
CREATE INDEX dispatch_links_by_batch ON dispatch_links (batch_id, node_id);

CREATE TABLE dispatch_results (
    query_seq   INTEGER NOT NULL,
    ordinal     INTEGER NOT NULL,
    node_id     INTEGER NOT NULL,
    answered_at INTEGER NOT NULL,
    failed      INTEGER NOT NULL,
    bytes       INTEGER NOT NULL,
    body        TEXT    NOT NULL,
    PRIMARY KEY (query_seq, ordinal),
    UNIQUE (query_seq, node_id)
);

CREATE TABLE dispatch_unanswered (
    query_seq INTEGER NOT NULL,
    node_id   INTEGER NOT NULL,
    PRIMARY KEY (query_seq, node_id)
) WITHOUT ROWID;

CREATE TABLE dispatch_key_state (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    revision INTEGER NOT NULL,
    digest   INTEGER NOT NULL
);
INSERT INTO dispatch_key_state VALUES (1, 0, 0);

CREATE TABLE dispatch_nodes (
    id                INTEGER PRIMARY KEY AUTOINCREMENT,
    key_hash          BLOB,
    key_revision      INTEGER NOT NULL UNIQUE,
    enrolled_at       INTEGER NOT NULL,
    enrollments       INTEGER NOT NULL DEFAULT 1,
    rapid_enrollments INTEGER NOT NULL DEFAULT 0,
    last_seen         INTEGER NOT NULL,
    removed_at        INTEGER,
    host_identifier   TEXT    NOT NULL,
    hostname          TEXT    NOT NULL,
    folded_identifier TEXT    NOT NULL,
    folded_hostname   TEXT    NOT NULL,
    platform          TEXT    NOT NULL,
    details           TEXT    NOT NULL
);
CREATE UNIQUE INDEX dispatch_nodes_by_identifier
    ON dispatch_nodes (host_identifier) WHERE removed_at IS NULL;
CREATE INDEX dispatch_nodes_by_folded_identifier ON dispatch_nodes (folded_identifier);
CREATE INDEX dispatch_nodes_by_folded_hostname ON dispatch_nodes (folded_hostname);

CREATE TABLE dispatch_tags (
    tag     TEXT    NOT NULL,
    node_id INTEGER NOT NULL,
    PRIMARY KEY (tag, node_id)
) WITHOUT ROWID;
CREATE INDEX dispatch_tags_by_node ON dispatch_tags (node_id);
