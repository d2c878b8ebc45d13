UPDATE dispatch_server_state SET newest_migration = 10;

-- An entry that names a query or a carve is shown with the SQL or the file of the entry that made it.
CREATE INDEX dispatch_audit_by_query ON dispatch_audit (query_id) WHERE query_id IS NOT NULL;
