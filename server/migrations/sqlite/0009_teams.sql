-- The same changes as PostgreSQL's migration, whose comments explain them.

UPDATE dispatch_server_state SET newest_migration = 9, oldest_program = 9;

ALTER TABLE dispatch_tokens ADD COLUMN scope TEXT;
ALTER TABLE dispatch_audit ADD COLUMN scope TEXT;
ALTER TABLE dispatch_query_origins ADD COLUMN scope TEXT;
