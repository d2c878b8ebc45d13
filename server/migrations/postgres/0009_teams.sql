-- Earlier programs would let a team's token reach every node, so they are shut out.
UPDATE dispatch_server_state SET newest_migration = 9, oldest_program = 9;

-- Each is a JSON array of the tags that the token is held to, or NULL if it reaches every node.
ALTER TABLE dispatch_tokens ADD COLUMN scope TEXT;
ALTER TABLE dispatch_audit ADD COLUMN scope TEXT;
ALTER TABLE dispatch_query_origins ADD COLUMN scope TEXT;
