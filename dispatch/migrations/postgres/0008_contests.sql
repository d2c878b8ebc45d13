-- Few nodes are ever contested, in either way, so these indexes stay small.
CREATE INDEX dispatch_nodes_by_contest ON dispatch_nodes (contested_until)
    WHERE contested_until > 0;
CREATE INDEX dispatch_nodes_by_rapid_enrollment ON dispatch_nodes (enrolled_at)
    WHERE rapid_enrollments > 0;

UPDATE dispatch_state SET newest_migration = 8;
