//! An in-process DispatchCache on moka, for a single instance.
