-- The same changes as PostgreSQL's migration, whose comments explain them.

CREATE INDEX dispatch_nodes_by_contest ON dispatch_nodes (contested_until)
    WHERE contested_until > 0;
CREATE INDEX dispatch_nodes_by_rapid_enrollments ON dispatch_nodes (rapid_enrollments)
    WHERE rapid_enrollments > 0;

UPDATE dispatch_state SET newest_migration = 8;
