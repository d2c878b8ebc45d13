//! This build beside the last release's, whose binary `DISPATCH_TEST_RELEASED` names.
//! `tests/packages` builds that binary, and runs these tests.

mod interface;
mod load;
mod side_by_side;
