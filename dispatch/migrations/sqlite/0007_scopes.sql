-- The same changes as PostgreSQL's migration, whose comments explain them.

ALTER TABLE dispatch_queries ADD COLUMN scope TEXT;

CREATE TABLE dispatch_last_tags (
    tag     TEXT    NOT NULL,
    node_id INTEGER NOT NULL,
    PRIMARY KEY (tag, node_id)
) WITHOUT ROWID;
CREATE INDEX dispatch_last_tags_by_node ON dispatch_last_tags (node_id);

UPDATE dispatch_state SET newest_migration = 7, oldest_program = 7;
