-- The library has this index now, as dispatch_nodes_by_last_seen. Earlier programs name the old one.
DROP INDEX IF EXISTS dispatch_nodes_by_sighting;

UPDATE dispatch_server_state SET newest_migration = 5, oldest_program = 5;
