ALTER TABLE dispatch_carves
    -- Its query's name, and its target as JSON. The query may be deleted first.
    ADD name         TEXT,
    ADD target       TEXT,
    ADD is_cancelled BIGINT NOT NULL DEFAULT 0,
    -- How many of the targets that are done have left something out.
    ADD incomplete   BIGINT NOT NULL DEFAULT 0,
    -- The sum of the weights of the targets that are done.
    ADD done_weight  BIGINT NOT NULL DEFAULT 0;

ALTER TABLE dispatch_carve_targets
    -- When the node's turn came, or 0.
    ADD offered_at BIGINT NOT NULL DEFAULT 0,
    -- The --carve-timeout of the instance that gave it that turn.
    ADD patience   BIGINT NOT NULL DEFAULT 0,
    -- The bytes that it sends in one request, or 0 while nothing shows that.
    ADD weight     BIGINT NOT NULL DEFAULT 0,
    -- The matches that were not fetched, as JSON, or ''.
    ADD left_out   TEXT   NOT NULL DEFAULT '';
CREATE INDEX dispatch_carve_targets_offered ON dispatch_carve_targets (offered_at)
    WHERE offered_at > 0 AND state IN ('asked', 'scheduled');

ALTER TABLE dispatch_uploads
    -- When its start or its latest block came.
    ADD heard_at  BIGINT NOT NULL DEFAULT 0,
    -- The agent's version, if it is one that never sends a block twice.
    ADD old_agent TEXT,
    -- Set once it is whole and has been read through.
    ADD sha256    BYTEA,
    -- Set with it, if it is a tar: eight bytes of the hash of each member's name.
    ADD members   BYTEA;
CREATE INDEX dispatch_uploads_unsealed ON dispatch_uploads (id)
    WHERE sha256 IS NULL AND failure IS NULL;

UPDATE dispatch_server_state SET newest_migration = 7;
