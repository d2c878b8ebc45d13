-- Earlier programs would drop a removed node from its scopes, so they are shut out.

-- JSON: the tags of the scope that the query was made within, or NULL for every node.
ALTER TABLE dispatch_queries ADD COLUMN scope TEXT;

-- The tags that each removed node had, which keep its results in their scopes.
CREATE TABLE dispatch_last_tags (
    tag     TEXT   NOT NULL,
    node_id BIGINT NOT NULL,
    PRIMARY KEY (tag, node_id)
);
-- The condition is always true, and bars the index from statements that name no node.
CREATE INDEX dispatch_last_tags_by_node ON dispatch_last_tags (node_id, tag)
    WHERE node_id IS NOT NULL;

UPDATE dispatch_state SET newest_migration = 7, oldest_program = 7;
