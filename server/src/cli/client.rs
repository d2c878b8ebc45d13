//! The commands that are clients of the API.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use secrecy::SecretString;

use super::{access, api::Api, carve, node, query, tag};
use crate::{data_dir::DataDir, remote::Remote};

#[derive(Debug, clap::Args)]
pub(super) struct QueryArgs {
    #[command(subcommand)]
    command: query::Command,
    #[command(flatten)]
    server: ServerArgs,
}

impl QueryArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.command.run(&self.server.api()?).await
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct TagArgs {
    #[command(subcommand)]
    command: tag::Command,
    #[command(flatten)]
    server: ServerArgs,
}

impl TagArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.command.run(&self.server.api()?).await
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct NodeArgs {
    #[command(subcommand)]
    command: node::Command,
    #[command(flatten)]
    server: ServerArgs,
}

impl NodeArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.command.run(&self.server.api()?).await?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct CarveArgs {
    #[command(subcommand)]
    command: carve::Command,
    #[command(flatten)]
    server: ServerArgs,
}

impl CarveArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.command.run(&self.server.api()?).await
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct TokenArgs {
    #[command(subcommand)]
    command: access::TokenCommand,
    #[command(flatten)]
    server: ServerArgs,
}

impl TokenArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.command.run(&self.server.api()?).await?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct AuditArgs {
    #[command(flatten)]
    command: access::AuditCommand,
    #[command(flatten)]
    server: ServerArgs,
}

impl AuditArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        self.command.run(&self.server.api()?).await?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server", mut_arg("data_dir", |flag| flag.global(true)))]
struct ServerArgs {
    /// The server [default: the one that last started in the data folder]
    #[arg(long, global = true, env = "QDISPATCH_URL", hide_env_values = true)]
    url: Option<String>,

    /// The API token [default: the data folder's]
    #[arg(long, global = true, env = "QDISPATCH_API_TOKEN", hide_env_values = true)]
    #[arg(value_name = "TOKEN")]
    api_token: Option<SecretString>,

    /// A file that holds the API token
    #[arg(long, global = true, env = "QDISPATCH_API_TOKEN_FILE", value_name = "FILE")]
    api_token_file: Option<PathBuf>,

    /// The CA to trust, as PEM [default: the data folder's, or the system's]
    #[arg(long, global = true, env = "QDISPATCH_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    #[command(flatten)]
    data_dir: DataDir,
}

impl ServerArgs {
    fn api(&self) -> Result<Api> {
        let remote = Remote::find(self.url.as_deref(), self.ca.as_deref(), &self.data_dir)?;
        let own = self.data_dir.api_token();
        let token = remote.secret("--api-token", &self.api_token, &self.api_token_file, &own)?;
        Api::new(remote, token)
    }
}
