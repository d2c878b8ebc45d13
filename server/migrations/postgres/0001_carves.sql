-- As in the library's tables, times are milliseconds since 1970 on the database's clock, flags are
-- 0 or 1, and there are no foreign keys.

CREATE TABLE dispatch_server_state (
    id               BIGINT PRIMARY KEY CHECK (id = 1),
    -- A program refuses these tables unless it knows this migration.
    oldest_program   BIGINT NOT NULL,
    -- Every later migration raises this.
    newest_migration BIGINT NOT NULL,
    -- The sum of dispatch_uploads.reserved.
    reserved_bytes   BIGINT NOT NULL
);
INSERT INTO dispatch_server_state VALUES (1, 1, 1, 0);

CREATE TABLE dispatch_carves (
    seq          BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Also the id of the query that asks the nodes.
    id           TEXT   NOT NULL UNIQUE,
    path         TEXT   NOT NULL,
    is_glob      BIGINT NOT NULL,
    created_by   TEXT,
    created_at   BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    -- Set once every target is in a final state, and 0 while its rows are being deleted.
    ended_at     BIGINT,
    -- How many of the query's results its targets reflect, and the cursor of the last.
    answers_read BIGINT NOT NULL DEFAULT 0,
    read_to      TEXT,
    expected     BIGINT NOT NULL,
    -- The targets in each final state.
    done         BIGINT NOT NULL DEFAULT 0,
    no_such_file BIGINT NOT NULL DEFAULT 0,
    failed       BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX dispatch_carves_by_end ON dispatch_carves (ended_at);

CREATE TABLE dispatch_carve_targets (
    carve_seq BIGINT NOT NULL,
    node_id   BIGINT NOT NULL,
    -- 'asked', then 'scheduled' once the node has named its upload. The final states are 'done',
    -- 'no_such_file' and 'failed'.
    state     TEXT   NOT NULL DEFAULT 'asked',
    -- The node's name for its upload.
    guid      TEXT   NOT NULL DEFAULT '',
    -- When a scheduled upload must have started.
    deadline  BIGINT NOT NULL DEFAULT 0,
    cause     TEXT   NOT NULL DEFAULT '',
    PRIMARY KEY (carve_seq, node_id)
);
CREATE INDEX dispatch_carve_targets_by_node ON dispatch_carve_targets (node_id, guid);
CREATE INDEX dispatch_carve_targets_scheduled ON dispatch_carve_targets (carve_seq, deadline)
    WHERE state = 'scheduled';

-- An upload belongs to the target that has its node and guid, which may be known only later.
CREATE TABLE dispatch_uploads (
    id           BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    node_id      BIGINT NOT NULL,
    guid         TEXT   NOT NULL,
    -- If no answer had named it when it started: the newest carve whose answer still could. Else 0.
    up_to_carve  BIGINT NOT NULL,
    -- SHA-256 of the session id.
    session_hash BYTEA  NOT NULL UNIQUE,
    size         BIGINT NOT NULL,
    block_size   BIGINT NOT NULL,
    -- Its size, or 0 if it was refused at the start.
    reserved     BIGINT NOT NULL,
    received     BIGINT NOT NULL DEFAULT 0,
    -- When the next block must have come.
    deadline     BIGINT NOT NULL,
    -- Why it takes no more blocks, and is no archive.
    failure      TEXT,
    -- A target is done with it, so clearing away need not look at it.
    kept         BIGINT NOT NULL DEFAULT 0,
    UNIQUE (node_id, guid)
);
CREATE INDEX dispatch_uploads_loose ON dispatch_uploads (id) WHERE kept = 0;

-- The bytes of uploads. A large block is cut into several pieces.
CREATE TABLE dispatch_upload_pieces (
    upload_id BIGINT NOT NULL,
    -- Where in the archive it begins.
    start     BIGINT NOT NULL,
    bytes     BYTEA  NOT NULL,
    PRIMARY KEY (upload_id, start)
);
-- Compressing would cost much time, often on what is compressed already.
ALTER TABLE dispatch_upload_pieces ALTER bytes SET STORAGE EXTERNAL;
