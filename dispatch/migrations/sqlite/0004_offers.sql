-- The same changes as PostgreSQL's migration, whose comments explain them.

ALTER TABLE dispatch_links ADD COLUMN offers INTEGER;
ALTER TABLE dispatch_links ADD COLUMN lone_offers INTEGER;
ALTER TABLE dispatch_links ADD COLUMN last_offer_size INTEGER;
ALTER TABLE dispatch_links ADD COLUMN first_offered_at INTEGER;
ALTER TABLE dispatch_links ADD COLUMN last_offered_at INTEGER;

UPDATE dispatch_state SET newest_migration = 4;
