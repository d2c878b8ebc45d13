//! `osquery.flags`.

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;

use super::{CA_FILE, SECRET_FILE, UNCHECKED, address::Address};
use crate::data_dir::serving::Serving;

/// The agent gives a request 16 s in all, of which the handshake may take some.
const HOLD_SECONDS: u32 = 12;
/// In base64 this takes 11 s at 256 kbit/s.
const CARVE_BLOCK_BYTES: u32 = 256 * 1024;

/// What agents do besides polling for queries.
#[derive(Debug, clap::Args)]
pub(super) struct Features {
    /// Has agents hold each read open, so that a query reaches them at once
    #[arg(long)]
    live: bool,

    /// Has agents fetch their configuration [default: if the server has --agent-config]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    config: Option<bool>,

    /// Has agents send their logs [default: if the server has --agent-logs]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    logs: Option<bool>,

    /// Lets anyone with an admin token fetch any file from these agents
    #[arg(long)]
    carver: bool,
}

impl Features {
    /// The text of the file, and what it has agents do.
    pub(super) fn flags(
        &self,
        address: &Address,
        install_dir: &str,
        serving: Option<&Serving>,
    ) -> Result<(String, Vec<&'static str>)> {
        let config = choose(self.config, serving.map(|it| it.agent_config), "--agent-config")?;
        let logs = choose(self.logs, serving.map(|it| it.agent_logs), "--agent-logs")?;
        let wait = if self.live { format!("?wait={HOLD_SECONDS}") } else { String::new() };
        let mut flags = format!(
            "--tls_hostname={address}\n\
            --tls_server_certs={}\n\
            --enroll_secret_path={}\n\
            --enroll_tls_endpoint=/osquery/enroll\n\
            --host_identifier=uuid\n\
            --disable_distributed=false\n\
            --distributed_plugin=tls\n\
            --distributed_tls_read_endpoint=/osquery/read{wait}\n\
            --distributed_tls_write_endpoint=/osquery/write\n",
            installed(install_dir, CA_FILE),
            installed(install_dir, SECRET_FILE),
        );
        let mut duties = vec![if self.live { "live queries" } else { "queries" }];
        if self.live {
            flags += "--distributed_interval=1\n";
        }
        if config {
            duties.push("configuration");
            // Without a refresh it is fetched once, even if that fails.
            flags += "--config_plugin=tls\n\
                --config_tls_endpoint=/osquery/config\n\
                --config_refresh=60\n\
                --config_enable_backup=true\n";
        }
        if logs {
            duties.push("logs");
            flags += "--logger_plugin=tls\n\
                --logger_tls_endpoint=/osquery/log\n\
                --logger_tls_compress=true\n";
        }
        if self.carver {
            duties.push("carves");
            flags += &format!(
                "--disable_carver=false\n\
                --carver_start_endpoint=/osquery/carve/start\n\
                --carver_continue_endpoint=/osquery/carve/block\n\
                --carver_block_size={CARVE_BLOCK_BYTES}\n"
            );
        }
        Ok((flags, duties))
    }
}

fn choose(asked: Option<bool>, served: Option<bool>, flag: &str) -> Result<bool> {
    let is_in_vain = asked == Some(true) && served == Some(false);
    ensure!(!is_in_vain, "the server runs without {flag}: restart it with that {UNCHECKED}");
    Ok(asked.or(served).unwrap_or(false))
}

/// A path on the agent, which may run Windows when we do not.
pub(super) fn installed(install_dir: &str, file: &str) -> String {
    let separator = if install_dir.contains('\\') { '\\' } else { '/' };
    format!("{install_dir}{separator}{file}")
}
