-- The same changes as PostgreSQL's migration, whose comments explain them.

ALTER TABLE dispatch_queries ADD COLUMN name TEXT;
ALTER TABLE dispatch_queries ADD COLUMN rerun_of TEXT;
ALTER TABLE dispatch_queries ADD COLUMN standing INTEGER NOT NULL DEFAULT 0;
CREATE INDEX dispatch_queries_by_original ON dispatch_queries (rerun_of, seq)
    WHERE rerun_of IS NOT NULL;

CREATE TABLE dispatch_query_records (
    query_seq       INTEGER PRIMARY KEY,
    target          TEXT,
    standing_target TEXT,
    folded_text     TEXT
);

UPDATE dispatch_state SET newest_migration = 6, oldest_program = 6;
