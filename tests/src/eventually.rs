use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a wait may last. Only a failing test gets this far, so it suits a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls `condition` until it holds. Panics, naming `what`, if that takes a minute.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    };
    assert!(timeout(PATIENCE, wait).await.is_ok(), "gave up waiting for: {what}");
}
