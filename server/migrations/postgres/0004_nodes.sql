-- A node's row is mostly its details, so to read every row takes too long for a filter. The
-- condition is always true, and bars the index from statements that name no time.
CREATE INDEX dispatch_nodes_by_sighting ON dispatch_nodes (id, last_seen)
    WHERE last_seen IS NOT NULL;

-- The hours, counted from 1970, in which nodes were heard from. Only these count towards the
-- removal of one that is silent.
CREATE TABLE dispatch_heard_hours (hour BIGINT PRIMARY KEY);

UPDATE dispatch_server_state SET newest_migration = 4;
