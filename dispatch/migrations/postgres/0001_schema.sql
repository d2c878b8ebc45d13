-- Times are milliseconds since 1970 on the database's clock, and flags are 0 or 1.
-- There are no foreign keys: checking one for each link would double the cost of a create.

CREATE TABLE dispatch_state (
    id             BIGINT PRIMARY KEY CHECK (id = 1),
    deployment_id  TEXT   NOT NULL,
    -- A program refuses these tables unless it knows this migration.
    oldest_program BIGINT NOT NULL,
    revision       BIGINT NOT NULL
);
INSERT INTO dispatch_state VALUES (1, left(md5(gen_random_uuid()::text), 16), 1, 0);

CREATE TABLE dispatch_queries (
    seq        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id         TEXT   NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- When it was completed or cancelled; until then, expires_at.
    ends_at    BIGINT NOT NULL,
    cancelled  BIGINT NOT NULL DEFAULT 0,
    -- It has ended, and has no links left.
    settled    BIGINT NOT NULL DEFAULT 0,
    expected   BIGINT NOT NULL,
    succeeded  BIGINT NOT NULL DEFAULT 0,
    failed     BIGINT NOT NULL DEFAULT 0,
    created_by TEXT,
    sql_text   TEXT   NOT NULL
);
CREATE INDEX dispatch_queries_by_end ON dispatch_queries (settled, ends_at);

-- One row for each create or add.
CREATE TABLE dispatch_batches (
    id        BIGINT PRIMARY KEY,
    query_seq BIGINT NOT NULL,
    revision  BIGINT NOT NULL UNIQUE
);
CREATE INDEX dispatch_batches_by_query ON dispatch_batches (query_seq);

-- Open work only, so that history does not slow a check-in. An answer deletes the link.
CREATE TABLE dispatch_links (
    node_id    BIGINT NOT NULL,
    query_seq  BIGINT NOT NULL,
    batch_id   BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (node_id, query_seq)
);
-- The condition is always true. It bars the index from statements that name no batch, which
-- might otherwise scan all of it on statistics taken while the table was empty.
CREATE INDEX dispatch_links_by_batch ON dispatch_links (batch_id, node_id)
    WHERE batch_id IS NOT NULL;

CREATE TABLE dispatch_results (
    query_seq   BIGINT NOT NULL,
    -- 1 for the query's first result, and so on in commit order.
    ordinal     BIGINT NOT NULL,
    node_id     BIGINT NOT NULL,
    answered_at BIGINT NOT NULL,
    failed      BIGINT NOT NULL,
    bytes       BIGINT NOT NULL,
    -- JSON: the array of rows, or the message as a string. Not jsonb, which refuses \u0000.
    body        TEXT   NOT NULL,
    PRIMARY KEY (query_seq, ordinal),
    UNIQUE (query_seq, node_id)
);

-- The links that were left when a query expired or was cancelled.
CREATE TABLE dispatch_unanswered (
    query_seq BIGINT NOT NULL,
    node_id   BIGINT NOT NULL,
    PRIMARY KEY (query_seq, node_id)
);

CREATE TABLE dispatch_key_state (
    id       BIGINT PRIMARY KEY CHECK (id = 1),
    revision BIGINT NOT NULL,
    -- The exclusive or of the first eight bytes of every key_hash.
    digest   BIGINT NOT NULL
);
INSERT INTO dispatch_key_state VALUES (1, 0, 0);

CREATE TABLE dispatch_nodes (
    id                BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- SHA-256 of the key's secret part. A removed node has none.
    key_hash          BYTEA,
    key_revision      BIGINT NOT NULL UNIQUE,
    enrolled_at       BIGINT NOT NULL,
    enrollments       BIGINT NOT NULL DEFAULT 1,
    -- How many in a row came within an hour of the one before.
    rapid_enrollments BIGINT NOT NULL DEFAULT 0,
    last_seen         BIGINT NOT NULL,
    removed_at        BIGINT,
    host_identifier   TEXT   NOT NULL,
    hostname          TEXT   NOT NULL,
    -- Trimmed and in lower case, for targeting.
    folded_identifier TEXT   NOT NULL,
    folded_hostname   TEXT   NOT NULL,
    platform          TEXT   NOT NULL,
    details           TEXT   NOT NULL
);
CREATE UNIQUE INDEX dispatch_nodes_by_identifier
    ON dispatch_nodes (host_identifier) WHERE removed_at IS NULL;
CREATE INDEX dispatch_nodes_by_folded_identifier ON dispatch_nodes (folded_identifier);
CREATE INDEX dispatch_nodes_by_folded_hostname ON dispatch_nodes (folded_hostname);

CREATE TABLE dispatch_tags (
    tag     TEXT   NOT NULL,
    node_id BIGINT NOT NULL,
    PRIMARY KEY (tag, node_id)
);
CREATE INDEX dispatch_tags_by_node ON dispatch_tags (node_id);
