//! `qdispatch demo`: a server and a simulated fleet in one process, in a temporary folder.

mod fleet;
mod members;
mod past;
mod sign_in;
mod tables;

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use fleet::Fleet;
use secrecy::SecretString;
use sign_in::SignIn;
use tempfile::TempDir;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    data_dir::DataDir,
    files::{self, Readers},
    interrupt::Interrupt,
    remote::Remote,
    serve::{self, Embedding},
    services::Services,
};

/// The open files that the demo can use. It makes do with fewer.
const FILES: u64 = 1_024;
/// How long the server has to stop. It would wait longer for a request, but its data is about to go.
const STOP_TIME: Duration = Duration::from_secs(2);

struct Demo {
    folder: DataDir,
    enroll_secret: SecretString,
    token: SecretString,
    sign_in: Arc<SignIn>,
    /// How many the server may have open. Each takes a second file, for its agent's end.
    connections: usize,
}

pub(crate) async fn run() -> Result<ExitCode> {
    // Before there is a folder to leave behind.
    let interrupt = Interrupt::catch()?;
    let mut hangups = signal(SignalKind::hangup())?;
    let temporary =
        TempDir::with_prefix("qdispatch-demo-").context("cannot make a temporary folder")?;
    let demo = Demo::new(DataDir::at(temporary.path().join("data")))?;
    let flags = demo.flags()?;

    let (started, services) = oneshot::channel();
    let stop = CancellationToken::new();
    let embedding = Embedding { routes: demo.sign_in.routes(), started, stop: stop.clone() };
    let serving = async {
        let late = async {
            stop.cancelled().await;
            sleep(STOP_TIME).await;
        };
        tokio::select! {
            served = serve::run_with(flags, Some(embedding)) => served,
            () = late => Ok(ExitCode::SUCCESS),
        }
    };
    let showing = async {
        let _stops_the_server = stop.clone().drop_guard();
        tokio::select! {
            shown = demo.show(services) => shown,
            () = interrupt.first() => Ok(()),
            _ = hangups.recv() => Ok(()),
        }
    };
    let (served, shown) = tokio::join!(serving, showing);
    temporary.close().context("cannot remove the demo's folder")?;
    let status = served?;
    shown?;
    Ok(status)
}

impl Demo {
    fn new(folder: DataDir) -> Result<Self> {
        files::private_folder(folder.path())?;
        let secret_in = |file: &Path| {
            let secret = Uuid::new_v4().simple().to_string();
            files::create(file, Readers::Owner, secret.as_bytes())
                .map(|_| SecretString::from(secret))
        };
        let enroll_secret = secret_in(&folder.enroll_secret())?;
        let token = secret_in(&folder.api_token())?;
        let files =
            rlimit::increase_nofile_limit(FILES).context("cannot raise the limit on open files")?;
        let sign_in = SignIn::new(token.clone());
        let connections = files.min(FILES) as usize / 2;
        Ok(Self { folder, enroll_secret, token, sign_in, connections })
    }

    fn flags(&self) -> Result<serve::Args> {
        let connections = format!("--max-connections={}", self.connections);
        let flags = ["--listen=127.0.0.1:0", "--plain-http", "--log-level=warn", &connections];
        let folder = ["--data-dir".as_ref(), self.folder.path().as_os_str()];
        serve::Args::of_only(flags.iter().map(AsRef::as_ref).chain(folder))
    }

    /// Brings the fleet to life, and offers one link after another. It returns only to fail.
    async fn show(&self, started: oneshot::Receiver<Services>) -> Result<()> {
        let services = started.await.context("the server did not start")?;
        let remote = Remote::find(None, None, &self.folder)?;
        let fleet = Fleet::enroll(&remote, &self.enroll_secret).await?;
        past::make(&services, &remote, &self.token).await?;
        drop(services);
        // The server holds reads on half of its connections.
        let _running = fleet.start(self.connections / 2);

        let url = remote.url();
        let link = || format!("{url}#/sign-in?code={}", self.sign_in.new_code());
        let folder = self.folder.path().display().to_string().replace('\'', r"'\''");
        // The command has --url, or a shell that is set up for a real server would send it there.
        say(format!(
            "The demo is running, with {} simulated nodes. This link signs in once:\n\n  {}\n\n\
            To use the command line on it, in another terminal:\n\n  \
            qdispatch query run 'SELECT * FROM os_version' --tag web --wait \\\n    \
            --url {url} --data-dir '{folder}'\n\n\
            Ctrl-C stops the demo, and removes its data.",
            members::all().count(),
            link(),
        ));
        loop {
            self.sign_in.used().await;
            say(format!("\nThat link has been used. To sign in again:\n\n  {}", link()));
        }
    }
}

fn say(text: String) {
    // The demo is of use even once nobody reads this.
    _ = writeln!(io::stdout(), "{text}");
}
