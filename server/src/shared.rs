//! What several parts need. Nothing here uses any of them.

pub(crate) mod accepted;
pub(crate) mod agent_config;
pub(crate) mod agent_logs;
pub(crate) mod backend;
pub(crate) mod crypto;
pub(crate) mod data_dir;
pub(crate) mod database;
pub(crate) mod duration;
pub(crate) mod files;
pub(crate) mod health;
pub(crate) mod interrupt;
pub(crate) mod limits;
pub(crate) mod nodes;
pub(crate) mod output;
pub(crate) mod pem_files;
pub(crate) mod remote;
pub(crate) mod secret;
pub(crate) mod server_names;
pub(crate) mod services;
pub(crate) mod serving;
pub(crate) mod sql;
pub(crate) mod tables;
pub(crate) mod telemetry;
pub(crate) mod totals;
pub(crate) mod wire;
