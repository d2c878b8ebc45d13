-- The same changes as PostgreSQL's migration, whose comments explain them.

ALTER TABLE dispatch_nodes ADD COLUMN folded_computer_name TEXT NOT NULL DEFAULT '';
ALTER TABLE dispatch_nodes ADD COLUMN folded_serial TEXT NOT NULL DEFAULT '';
ALTER TABLE dispatch_nodes ADD COLUMN folded_uuid TEXT NOT NULL DEFAULT '';
ALTER TABLE dispatch_nodes ADD COLUMN details_digest BLOB;
ALTER TABLE dispatch_nodes ADD COLUMN details_read_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_nodes ADD COLUMN recent_agents TEXT NOT NULL DEFAULT '';
ALTER TABLE dispatch_nodes ADD COLUMN contested_until INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_nodes ADD COLUMN secret_tags TEXT;
ALTER TABLE dispatch_nodes ADD COLUMN secret_id INTEGER NOT NULL DEFAULT 0;
CREATE INDEX dispatch_nodes_by_computer_name ON dispatch_nodes (folded_computer_name)
    WHERE folded_computer_name <> '';
CREATE INDEX dispatch_nodes_by_serial ON dispatch_nodes (folded_serial) WHERE folded_serial <> '';
CREATE INDEX dispatch_nodes_by_uuid ON dispatch_nodes (folded_uuid) WHERE folded_uuid <> '';

CREATE TABLE dispatch_node_history (
    node_id   INTEGER NOT NULL,
    began_at  INTEGER NOT NULL,
    contested INTEGER NOT NULL,
    ended_at  INTEGER NOT NULL,
    hostname  TEXT    NOT NULL,
    PRIMARY KEY (node_id, began_at, contested)
);
CREATE INDEX dispatch_node_history_by_end ON dispatch_node_history (ended_at);

UPDATE dispatch_state SET newest_migration = 5, oldest_program = 5,
    needs_mending = (SELECT count(*) FROM (SELECT 1 FROM dispatch_nodes LIMIT 1) any_node);
