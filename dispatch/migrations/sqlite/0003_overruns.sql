-- The same changes as PostgreSQL's migration, whose comments explain them.

ALTER TABLE dispatch_key_state ADD COLUMN tags_version INTEGER NOT NULL DEFAULT 0;

CREATE INDEX dispatch_nodes_by_last_seen ON dispatch_nodes (id, last_seen);

CREATE TRIGGER dispatch_tags_inserted AFTER INSERT ON dispatch_tags
BEGIN UPDATE dispatch_key_state SET tags_version = random() WHERE id = 1; END;
CREATE TRIGGER dispatch_tags_updated AFTER UPDATE ON dispatch_tags
BEGIN UPDATE dispatch_key_state SET tags_version = random() WHERE id = 1; END;
CREATE TRIGGER dispatch_tags_deleted AFTER DELETE ON dispatch_tags
BEGIN UPDATE dispatch_key_state SET tags_version = random() WHERE id = 1; END;

UPDATE dispatch_queries SET expired = 1
WHERE settled = 1 AND cancelled = 0 AND expired = 0 AND succeeded + failed < expected;

ALTER TABLE dispatch_links ADD COLUMN overrun TEXT;

ALTER TABLE dispatch_state ADD COLUMN needs_mending INTEGER NOT NULL DEFAULT 0;
UPDATE dispatch_state SET newest_migration = 3, oldest_program = 3,
    needs_mending = (SELECT count(*) FROM (SELECT 1 FROM dispatch_nodes LIMIT 1) any_node);
