-- What is known of the offers of a query that its node has left unanswered. All are NULL until
-- there is one, so that an ordinary link is no larger.
ALTER TABLE dispatch_links
    ADD COLUMN offers BIGINT,
    -- Those of them that held no other query.
    ADD COLUMN lone_offers BIGINT,
    -- How many queries the last one held.
    ADD COLUMN last_offer_size BIGINT,
    ADD COLUMN first_offered_at BIGINT,
    ADD COLUMN last_offered_at BIGINT;

UPDATE dispatch_state SET newest_migration = 4;
