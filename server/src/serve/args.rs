//! The flags of `qdispatch serve`.

use std::{
    fmt,
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{ValueEnum, builder::BoolishValueParser, value_parser};
use secrecy::SecretString;
use tracing::Level;

use super::{agent_args::AgentArgs, logs::LogFormat, retention::Retention};
use crate::{
    agents::HoldArgs,
    carves::CarveArgs,
    data_dir::DataDir,
    http::tls::TlsArgs,
    settings::{
        backend::CacheArgs,
        database::DatabaseArgs,
        duration::{DAY, YEAR, within},
    },
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) data_dir: DataDir,

    #[command(flatten)]
    pub(super) database: DatabaseArgs,

    /// Leaves creating and upgrading the tables to `qdispatch migrate`, for a database role that
    /// may not change the schema
    #[arg(long, env = "QDISPATCH_NO_MIGRATE", value_parser = BoolishValueParser::new())]
    pub(super) no_migrate: bool,

    #[command(flatten)]
    pub(super) cache: CacheArgs,

    /// What Redis keys start with [default: made from a random id in the database]
    #[arg(long, env = "QDISPATCH_CACHE_PREFIX", value_name = "PREFIX")]
    pub(super) cache_prefix: Option<String>,

    /// Which routes to serve
    #[arg(long, env = "QDISPATCH_ROLE", default_value = "all", ignore_case = true)]
    pub(super) role: Routes,

    /// The address to serve on
    #[arg(long, env = "QDISPATCH_LISTEN", value_name = "ADDRESS", value_parser = address)]
    #[arg(default_value = "127.0.0.1:8443")]
    pub(super) listen: SocketAddr,

    /// Serves Prometheus metrics at /metrics on this address, with no TLS and no token
    #[arg(long, env = "QDISPATCH_METRICS_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub(super) metrics_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub(super) tls: TlsArgs,

    /// A secret that agents enrol with; repeat it for several [default: generated, for role all]
    #[arg(long, env = "QDISPATCH_ENROLL_SECRET", hide_env_values = true, value_name = "SECRET")]
    #[arg(allow_hyphen_values = true)]
    pub(super) enroll_secret: Vec<SecretString>,

    /// A file of enrol secrets, one to a line. `# enroll-tags: A, B` above one tags its nodes
    #[arg(long, env = "QDISPATCH_ENROLL_SECRET_FILE", value_name = "FILE")]
    pub(super) enroll_secret_file: Vec<PathBuf>,

    /// A token with the role admin; repeat it for several [default: generated, for role all]
    #[arg(long, env = "QDISPATCH_API_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    #[arg(allow_hyphen_values = true)]
    pub(super) api_token: Vec<SecretString>,

    /// A file of API tokens, one to a line
    #[arg(long, env = "QDISPATCH_API_TOKEN_FILE", value_name = "FILE")]
    pub(super) api_token_file: Vec<PathBuf>,

    #[command(flatten)]
    pub(super) agents: AgentArgs,

    #[command(flatten)]
    pub(super) carves: CarveArgs,

    /// How long the cache can hide a query, or an ended node key or token still work
    #[arg(long, env = "QDISPATCH_MAX_STALENESS", value_name = "TIME", value_parser = duration)]
    #[arg(default_value = "5s")]
    pub(super) max_staleness: Duration,

    /// How long a query can stay hidden if a restore of the database brings it back
    #[arg(long, env = "QDISPATCH_HEAL_WITHIN", value_name = "TIME", value_parser = duration)]
    #[arg(default_value = "60s")]
    pub(super) heal_within: Duration,

    /// Deletes a query with its results or a carve with its archives this long after it ends, and a
    /// node this long after its removal, such as 30d
    #[arg(long, env = "QDISPATCH_RETENTION", value_name = "TIME", default_value = "forever")]
    pub(super) retention: Retention,

    /// Deletes an entry of the audit trail at this age, such as 365d
    #[arg(long, env = "QDISPATCH_AUDIT_RETENTION", value_name = "TIME", default_value = "forever")]
    pub(super) audit_retention: Retention,

    /// Removes a node that has not been seen for this long, such as 90d. Give it to every instance
    #[arg(long, env = "QDISPATCH_REMOVE_UNSEEN", value_name = "TIME")]
    #[arg(value_parser = within(DAY..=YEAR * 10))]
    pub(super) remove_unseen: Option<Duration>,

    /// The most connections to hold open [default: as many as the limit on open files allows, up to
    /// 100000]
    #[arg(long, env = "QDISPATCH_MAX_CONNECTIONS", value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub(super) max_connections: Option<u32>,

    #[command(flatten)]
    pub(super) holds: HoldArgs,

    /// The memory for the bodies and replies in progress. One client may hold half of it, and one
    /// write a quarter
    #[arg(long, env = "QDISPATCH_MAX_BUFFER_MIB", value_name = "MIB", default_value = "256")]
    #[arg(value_parser = value_parser!(u32).range(8..=65_536))]
    pub(super) max_buffer_mib: u32,

    /// How long to wait for a client that is idle or has stalled
    #[arg(long, env = "QDISPATCH_IDLE_TIMEOUT", value_name = "TIME", value_parser = duration)]
    #[arg(default_value = "10s")]
    pub(super) idle_timeout: Duration,

    /// The form of the log, which goes to standard error
    #[arg(long, env = "QDISPATCH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(ignore_case = true)]
    pub(super) log_format: LogFormat,

    /// error, warn, info or debug
    #[arg(long, env = "QDISPATCH_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub(super) log_level: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Routes {
    Agents,
    Api,
    All,
}

impl Routes {
    pub(super) fn has_agents(self) -> bool {
        self != Self::Api
    }

    pub(super) fn has_api(self) -> bool {
        self != Self::Agents
    }
}

impl fmt::Display for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn address(text: &str) -> Result<SocketAddr> {
    const EXPECTED: &str = "it must be an address and a port, such as 0.0.0.0:8443";
    text.trim().to_socket_addrs().context(EXPECTED)?.next().context(EXPECTED)
}

fn duration(text: &str) -> Result<Duration> {
    within(Duration::from_millis(1)..=YEAR)(text)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};
    use dispatch_queries::defaults;

    use super::*;

    #[test]
    fn every_flag_has_its_variable() {
        for flag in Args::augment_args(Command::new("serve")).get_arguments() {
            let name = flag.get_long().unwrap().to_uppercase().replace('-', "_");
            assert_eq!(flag.get_env().unwrap(), &*format!("QDISPATCH_{name}"));
        }
    }

    #[test]
    fn by_default_nothing_is_deleted() {
        let matches = Args::augment_args(Command::new("serve")).get_matches_from(["serve"]);
        let args = Args::from_arg_matches(&matches).unwrap();
        assert_eq!([args.retention, args.audit_retention], ["forever".parse().unwrap(); 2]);
        assert_eq!(args.remove_unseen, None);
    }

    #[test]
    fn the_bounds_default_to_the_engines() {
        let matches = Args::augment_args(Command::new("serve")).get_matches_from(["serve"]);
        let args = Args::from_arg_matches(&matches).unwrap();
        assert_eq!(args.max_staleness, defaults::MAX_STALENESS);
        assert_eq!(args.heal_within, defaults::HEAL_WITHIN);
    }
}
