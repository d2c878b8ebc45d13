-- The same tables as PostgreSQL's migration, whose comments explain them.

CREATE TABLE dispatch_server_state (
    id               INTEGER PRIMARY KEY CHECK (id = 1),
    oldest_program   INTEGER NOT NULL,
    newest_migration INTEGER NOT NULL,
    reserved_bytes   INTEGER NOT NULL
);
INSERT INTO dispatch_server_state VALUES (1, 1, 1, 0);

CREATE TABLE dispatch_carves (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT    NOT NULL UNIQUE,
    path         TEXT    NOT NULL,
    is_glob      INTEGER NOT NULL,
    created_by   TEXT,
    created_at   INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    ended_at     INTEGER,
    answers_read INTEGER NOT NULL DEFAULT 0,
    read_to      TEXT,
    expected     INTEGER NOT NULL,
    done         INTEGER NOT NULL DEFAULT 0,
    no_such_file INTEGER NOT NULL DEFAULT 0,
    failed       INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX dispatch_carves_by_end ON dispatch_carves (ended_at);

CREATE TABLE dispatch_carve_targets (
    carve_seq INTEGER NOT NULL,
    node_id   INTEGER NOT NULL,
    state     TEXT    NOT NULL DEFAULT 'asked',
    guid      TEXT    NOT NULL DEFAULT '',
    deadline  INTEGER NOT NULL DEFAULT 0,
    cause     TEXT    NOT NULL DEFAULT '',
    PRIMARY KEY (carve_seq, node_id)
) WITHOUT ROWID;
CREATE INDEX dispatch_carve_targets_by_node ON dispatch_carve_targets (node_id, guid);
CREATE INDEX dispatch_carve_targets_scheduled ON dispatch_carve_targets (carve_seq, deadline)
    WHERE state = 'scheduled';

CREATE TABLE dispatch_uploads (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    node_id      INTEGER NOT NULL,
    guid         TEXT    NOT NULL,
    up_to_carve  INTEGER NOT NULL,
    session_hash BLOB    NOT NULL UNIQUE,
    size         INTEGER NOT NULL,
    block_size   INTEGER NOT NULL,
    reserved     INTEGER NOT NULL,
    received     INTEGER NOT NULL DEFAULT 0,
    deadline     INTEGER NOT NULL,
    failure      TEXT,
    kept         INTEGER NOT NULL DEFAULT 0,
    UNIQUE (node_id, guid)
);
CREATE INDEX dispatch_uploads_loose ON dispatch_uploads (id) WHERE kept = 0;

CREATE TABLE dispatch_upload_pieces (
    upload_id INTEGER NOT NULL,
    start     INTEGER NOT NULL,
    bytes     BLOB    NOT NULL,
    PRIMARY KEY (upload_id, start)
);
