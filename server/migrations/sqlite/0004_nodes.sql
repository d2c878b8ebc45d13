-- The same changes as PostgreSQL's migration, whose comments explain them.

CREATE INDEX dispatch_nodes_by_sighting ON dispatch_nodes (id, last_seen);

CREATE TABLE dispatch_heard_hours (hour INTEGER PRIMARY KEY);

UPDATE dispatch_server_state SET newest_migration = 4;
