//! The cache suite on every backend that needs no server, and through every wrapper.

use std::{sync::Arc, time::Duration};

use dispatch_cache_core::{
    DispatchCache,
    conformance::{Subject, suite},
};
use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;

fn exact(cache: impl DispatchCache) -> Subject {
    Subject::retaining(cache, Duration::ZERO)
}

suite!(moka, async { exact(MokaCache::new()) });
suite!(null, async { Subject::no_op(NullCache) });
suite!(none, async { Subject::no_op(None::<MokaCache>) });
suite!(some, async { exact(Some(MokaCache::new())) });
suite!(box_dyn, async { exact(Box::new(MokaCache::new()) as Box<dyn DispatchCache>) });
suite!(arc_dyn, async { exact(Arc::new(MokaCache::new()) as Arc<dyn DispatchCache>) });
