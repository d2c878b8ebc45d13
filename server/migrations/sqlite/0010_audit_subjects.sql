-- The same changes as PostgreSQL's migration, whose comments explain them.

UPDATE dispatch_server_state SET newest_migration = 10;

CREATE INDEX dispatch_audit_by_query ON dispatch_audit (query_id) WHERE query_id IS NOT NULL;
