-- Earlier programs would end a standing query with its last answer, so they are shut out.

ALTER TABLE dispatch_queries
    ADD COLUMN name     TEXT,
    -- The id of the query that this one repeats, which may since have been deleted.
    ADD COLUMN rerun_of TEXT,
    -- It goes to each node that comes to match, and so runs until it expires or is cancelled.
    ADD COLUMN standing BIGINT NOT NULL DEFAULT 0;
CREATE INDEX dispatch_queries_by_original ON dispatch_queries (rerun_of, seq)
    WHERE rerun_of IS NOT NULL;

-- What may be long and never changes, apart from the row that every result updates.
CREATE TABLE dispatch_query_records (
    query_seq       BIGINT PRIMARY KEY,
    -- JSON: how its maker chose the nodes.
    target          TEXT,
    -- JSON: what a node must match to get a standing query.
    standing_target TEXT,
    -- The name and the SQL in lower case, if they are not ASCII: SQLite can fold no more than that.
    folded_text     TEXT
);

UPDATE dispatch_state SET newest_migration = 6, oldest_program = 6;
