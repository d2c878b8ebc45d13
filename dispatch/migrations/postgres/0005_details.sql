-- Earlier programs would enrol a node and leave these columns behind, so they are shut out.

ALTER TABLE dispatch_nodes
    -- Its other names, from its details and in folded form. Each is blank if it is a placeholder,
    -- or repeats the host name or the identifier.
    ADD COLUMN folded_computer_name TEXT NOT NULL DEFAULT '',
    ADD COLUMN folded_serial        TEXT NOT NULL DEFAULT '',
    ADD COLUMN folded_uuid          TEXT NOT NULL DEFAULT '',
    -- Registries hold this in memory, to tell with no statement that details are unchanged.
    ADD COLUMN details_digest       BYTEA,
    -- When its details were last read, if that is later than enrolled_at.
    ADD COLUMN details_read_at      BIGINT NOT NULL DEFAULT 0,
    -- JSON: the last few agents that sent details under its key. Blank until they first change.
    ADD COLUMN recent_agents        TEXT NOT NULL DEFAULT '',
    -- Until then, several machines are taken to share its key.
    ADD COLUMN contested_until      BIGINT NOT NULL DEFAULT 0,
    -- The tags of the secret that it last enrolled with, one to a line. NULL if that is not known.
    ADD COLUMN secret_tags          TEXT,
    -- Tells that secret from the others. 0 if it is not known.
    ADD COLUMN secret_id            BIGINT NOT NULL DEFAULT 0;
CREATE INDEX dispatch_nodes_by_computer_name ON dispatch_nodes (folded_computer_name)
    WHERE folded_computer_name <> '';
CREATE INDEX dispatch_nodes_by_serial ON dispatch_nodes (folded_serial) WHERE folded_serial <> '';
CREATE INDEX dispatch_nodes_by_uuid ON dispatch_nodes (folded_uuid) WHERE folded_uuid <> '';

-- What a result must still say of its node. A row is a time in which the node was contested, or
-- else a host name that it had up to ended_at.
CREATE TABLE dispatch_node_history (
    node_id   BIGINT NOT NULL,
    began_at  BIGINT NOT NULL,
    contested BIGINT NOT NULL,
    ended_at  BIGINT NOT NULL,
    hostname  TEXT   NOT NULL,
    PRIMARY KEY (node_id, began_at, contested)
);
CREATE INDEX dispatch_node_history_by_end ON dispatch_node_history (ended_at);

-- Opening the store fills in the names and the digests.
UPDATE dispatch_state SET newest_migration = 5, oldest_program = 5,
    needs_mending = (SELECT count(*) FROM (SELECT 1 FROM dispatch_nodes LIMIT 1) any_node);
