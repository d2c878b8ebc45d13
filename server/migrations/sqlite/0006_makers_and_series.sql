-- The same changes as PostgreSQL's migration, whose comments explain them.

UPDATE dispatch_server_state SET newest_migration = 6;

ALTER TABLE dispatch_tokens ADD COLUMN makers TEXT NOT NULL DEFAULT '';
UPDATE dispatch_tokens SET makers = created_by;

ALTER TABLE dispatch_audit ADD COLUMN series BLOB;
ALTER TABLE dispatch_audit ADD COLUMN repeats INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dispatch_audit ADD COLUMN repeated_at INTEGER;
CREATE INDEX dispatch_audit_by_series ON dispatch_audit (series) WHERE series IS NOT NULL;
