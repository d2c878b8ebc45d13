//! Ctrl-C and SIGTERM, for commands that have something to finish before they exit.

use std::io;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// The exit status of an interrupted command, as shells report it.
pub(crate) const INTERRUPTED: u8 = 130;

/// How many times the process has been asked to stop.
#[derive(Clone, Debug)]
pub(crate) struct Interrupt(watch::Receiver<usize>);

impl Interrupt {
    /// From now on, the signals no longer end the process.
    pub(crate) fn catch() -> io::Result<Self> {
        let (count, counted) = watch::channel(0);
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signal, count) = (signal(kind)?, count.clone());
            tokio::spawn(async move {
                while signal.recv().await.is_some() {
                    count.send_modify(|count| *count += 1);
                }
            });
        }
        Ok(Self(counted))
    }

    /// Returns once a signal has come, even if that was before the call.
    pub(crate) async fn first(&self) {
        self.reaches(1).await;
    }

    /// Lets a second signal end the process, even while it is blocked on its output.
    pub(crate) fn exit_on_second(&self) {
        let interrupt = self.clone();
        tokio::spawn(async move {
            interrupt.reaches(2).await;
            std::process::exit(INTERRUPTED.into());
        });
    }

    async fn reaches(&self, signals: usize) {
        // The senders go only when the runtime shuts down, which is no signal.
        if self.0.clone().wait_for(|count| *count >= signals).await.is_err() {
            std::future::pending().await
        }
    }
}
