//! Ctrl-C and SIGTERM, for commands that have something to finish before they exit.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit status of an interrupted command, as shells report it.
pub(crate) const INTERRUPTED: u8 = 130;

/// Whether the process has been asked to stop, once and twice.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt {
    first: CancellationToken,
    second: CancellationToken,
}

impl Interrupt {
    /// From now on, the signals no longer end the process.
    pub(crate) fn catch() -> io::Result<Self> {
        let mut ctrl_c = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let interrupt = Self::default();
        let Self { first, second } = interrupt.clone();
        tokio::spawn(async move {
            for asked in [first, second] {
                tokio::select! {
                    Some(()) = ctrl_c.recv() => asked.cancel(),
                    Some(()) = terminate.recv() => asked.cancel(),
                    // The runtime is shutting down, which is no signal.
                    else => return,
                }
            }
        });
        Ok(interrupt)
    }

    /// Returns once a signal has come, even if that was before the call.
    pub(crate) async fn first(&self) {
        self.first.cancelled().await;
    }

    /// Lets a second signal end the process, even while it is blocked on its output.
    pub(crate) fn exit_on_second(&self) {
        let second = self.second.clone();
        tokio::spawn(async move {
            second.cancelled().await;
            std::process::exit(INTERRUPTED.into());
        });
    }
}
