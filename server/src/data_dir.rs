//! The data folder, where the server keeps what it generates and the command line finds it.

pub(crate) mod server_names;
pub(crate) mod serving;

use std::path::{Path, PathBuf};

/// The `--data-dir` flag, and the names of the files that more than one command uses.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct DataDir {
    /// The folder for the files that the server generates
    #[arg(long, env = "QDISPATCH_DATA_DIR", value_name = "DIR", default_value = "qdispatch-data")]
    data_dir: PathBuf,
}

impl DataDir {
    pub(crate) fn at(data_dir: PathBuf) -> Self {
        Self { data_dir }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.data_dir
    }

    /// The certificate that agents and the command line trust.
    pub(crate) fn ca(&self) -> PathBuf {
        self.data_dir.join("ca.pem")
    }

    /// The public names that the server's certificate is issued for, one to a line.
    pub(crate) fn server_names(&self) -> PathBuf {
        self.data_dir.join("server-names")
    }

    /// The enrol secrets, one to a line. Clients use the first.
    pub(crate) fn enroll_secret(&self) -> PathBuf {
        self.data_dir.join("enroll-secret")
    }

    /// The API tokens, one to a line. Clients use the first.
    pub(crate) fn api_token(&self) -> PathBuf {
        self.data_dir.join("api-token")
    }

    /// What the server that last started here serves.
    pub(crate) fn serving(&self) -> PathBuf {
        self.data_dir.join("serving.json")
    }

    /// The URL of the server that last started here, written once it is listening.
    pub(crate) fn url(&self) -> PathBuf {
        self.data_dir.join("url")
    }
}
