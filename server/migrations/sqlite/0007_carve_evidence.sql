-- The same as PostgreSQL's migration, whose comments explain it.

ALTER TABLE dispatch_carves ADD name TEXT;
ALTER TABLE dispatch_carves ADD target TEXT;
ALTER TABLE dispatch_carves ADD is_cancelled INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_carves ADD incomplete INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_carves ADD done_weight INTEGER NOT NULL DEFAULT 0;

ALTER TABLE dispatch_carve_targets ADD offered_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_carve_targets ADD patience INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_carve_targets ADD weight INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_carve_targets ADD left_out TEXT NOT NULL DEFAULT '';
CREATE INDEX dispatch_carve_targets_offered ON dispatch_carve_targets (offered_at)
    WHERE offered_at > 0 AND state IN ('asked', 'scheduled');

ALTER TABLE dispatch_uploads ADD heard_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_uploads ADD old_agent TEXT;
ALTER TABLE dispatch_uploads ADD sha256 BLOB;
ALTER TABLE dispatch_uploads ADD members BLOB;
CREATE INDEX dispatch_uploads_unsealed ON dispatch_uploads (id)
    WHERE sha256 IS NULL AND failure IS NULL;

UPDATE dispatch_server_state SET newest_migration = 7;
