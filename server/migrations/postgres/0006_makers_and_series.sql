UPDATE dispatch_server_state SET newest_migration = 6;

-- The names of the token that made it, of that one's maker and so on, with spaces between them.
-- They stay when those tokens are revoked.
ALTER TABLE dispatch_tokens ADD COLUMN makers TEXT NOT NULL DEFAULT '';
UPDATE dispatch_tokens SET makers = created_by;

ALTER TABLE dispatch_audit
    -- A hash that is the same for requests of one kind, of which only the first get entries.
    ADD COLUMN series BYTEA,
    -- How many later ones were counted here instead, and when the last of them came.
    ADD COLUMN repeats BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN repeated_at BIGINT;
CREATE INDEX dispatch_audit_by_series ON dispatch_audit (series) WHERE series IS NOT NULL;
