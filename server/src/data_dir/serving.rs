//! `serving.json`, through which the server tells the other commands what it serves.

use std::{fs, io::ErrorKind, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow};
use dispatch_tls::pem;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::{
    data_dir::DataDir,
    files::{self, Readers},
    secret::accepted::Digest,
};

/// What the server that last ran in a data folder serves. The file outlives an upgrade, so a
/// field may be missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Serving {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) certificate: Presented,
    /// Whether it has the agents' routes. The fields below say nothing otherwise.
    pub(crate) agents: bool,
    pub(crate) agent_config: bool,
    pub(crate) agent_logs: bool,
    /// The first file that it reads enrol secrets from.
    pub(crate) enroll_secret_file: Option<String>,
    pub(crate) enroll_secret_digests: Vec<Digest>,
}

/// The certificate that a server presents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Presented {
    /// It serves plain HTTP.
    #[default]
    Nothing,
    Generated,
    /// That of `--tls-cert`. `pem` is what is in use, the server's own first.
    Own {
        file: String,
        pem: String,
    },
}

impl Serving {
    /// `None` if no server has left word in the folder.
    pub(crate) fn read(folder: &DataDir) -> Result<Option<Self>> {
        let file = folder.serving();
        let serving = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            json => json.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        serving.with_context(|| format!("cannot read {}", file.display()))
    }

    /// The chain of `--tls-cert` that is in use, which is never empty.
    pub(crate) fn own_chain(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let Presented::Own { pem, .. } = &self.certificate else { return Ok(None) };
        let chain = pem::certificates(pem.as_bytes());
        chain.map(Some).map_err(|problem| anyhow!("serving.json {problem}"))
    }
}

/// The server's side of the file. Each part keeps its own fields current.
#[derive(Clone, Default)]
pub(crate) struct Record(Arc<Mutex<RecordState>>);

#[derive(Default)]
struct RecordState {
    serving: Serving,
    /// `None` until it is published.
    file: Option<PathBuf>,
}

impl Record {
    pub(crate) fn update(&self, change: impl FnOnce(&mut Serving)) {
        let RecordState { serving, file } = &mut *self.0.lock();
        let before = serving.clone();
        change(serving);
        let Some(file) = file else { return };
        if *serving == before {
            return;
        }
        let json = serde_json::to_vec(serving).expect("only strings, numbers and lists");
        if let Err(error) = files::replace(file, Readers::Owner, &json) {
            let error = format!("{error:#}");
            tracing::warn!(error, "`agent-files` will not know what this server serves");
        }
    }

    /// Starts to write the file. A server that fails to start must leave that of one that runs.
    pub(crate) fn publish(&self, folder: &DataDir, listen: SocketAddr) {
        {
            let RecordState { serving, file } = &mut *self.0.lock();
            // Instances may share a folder, and `agent-files` needs the one that has the agents.
            if !serving.agents && matches!(Serving::read(folder), Ok(Some(other)) if other.agents) {
                return;
            }
            *file = Some(folder.serving());
        }
        self.update(|serving| serving.listen = Some(listen));
    }
}

/// A path that another process can follow, wherever it runs. Links stay, since renewals move them.
pub(crate) fn located(file: &std::path::Path) -> String {
    std::path::absolute(file).as_deref().unwrap_or(file).display().to_string()
}
