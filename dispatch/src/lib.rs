//! Hands queries to a fleet of polling nodes through a cache that cannot hide one.
