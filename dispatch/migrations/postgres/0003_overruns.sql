-- Earlier programs take a recall for a damaged link, so they are shut out.
-- The tables are changed in the order in which programs lock them.

-- A random number that every change to the tags replaces, whoever makes it. Registries read it with
-- the keys, and so learn of tags at no cost.
ALTER TABLE dispatch_key_state ADD COLUMN tags_version BIGINT NOT NULL DEFAULT 0;

-- A node's row is mostly its details, so to read every row takes too long for a filter. The
-- condition is always true, and bars the index from statements that name no time.
CREATE INDEX dispatch_nodes_by_last_seen ON dispatch_nodes (id, last_seen)
    WHERE last_seen IS NOT NULL;

CREATE OR REPLACE FUNCTION dispatch_tags_changed() RETURNS trigger LANGUAGE plpgsql
AS $$
BEGIN
    EXECUTE format(
        'UPDATE %I.dispatch_key_state SET tags_version = (random() * 9e18)::bigint WHERE id = 1',
        TG_TABLE_SCHEMA);
    RETURN NULL;
END
$$;
CREATE TRIGGER dispatch_tags_changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON dispatch_tags
    FOR EACH STATEMENT EXECUTE FUNCTION dispatch_tags_changed();

-- Programs that knew only the first migration settled an expired query without marking it.
UPDATE dispatch_queries SET expired = 1
WHERE settled = 1 AND cancelled = 0 AND expired = 0 AND succeeded + failed < expected;

-- The query's id, once the node has run out of time to fetch the query or to send its result.
-- A link with a negative query_seq is a recall: it names by this id a query that no longer waits
-- for the node. The batch of a recall has query_seq 0.
ALTER TABLE dispatch_links ADD COLUMN overrun TEXT;

-- Those programs also left rows that SQL alone cannot mend. Opening the store does so, once.
ALTER TABLE dispatch_state ADD COLUMN needs_mending BIGINT NOT NULL DEFAULT 0;
UPDATE dispatch_state SET newest_migration = 3, oldest_program = 3,
    needs_mending = (SELECT count(*) FROM (SELECT 1 FROM dispatch_nodes LIMIT 1) any_node);
