//! `qdispatch serve`: starts the parts, serves until a signal, and stops them in order.

mod agent_args;
mod args;
mod credentials;
mod embedding;
mod health;
mod logs;
mod prometheus;
mod retention;
mod services;
mod unseen;
mod upkeep;

use std::{
    io::{self, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
pub(crate) use args::Args;
use axum::Router;
use credentials::Credentials;
pub(crate) use embedding::Embedding;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    access::Access,
    agents::{self, Agents},
    api,
    carves::Carves,
    data_dir::serving::Record,
    files::{self, Readers},
    http::{body::Bodies, buffer::Buffer, connections::Listener, reply, tls::Tls},
    interrupt::Interrupt,
    limits, page,
    services::Services,
};

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    run_with(args, None).await
}

pub(crate) async fn run_with(args: Args, embedding: Option<Embedding>) -> Result<ExitCode> {
    let log = logs::start(args.log_format, args.log_level)?;
    // Before anything takes a handle to a metric, or that handle would record nothing.
    let metrics = prometheus::start(args.metrics_listen)?;

    let backend = args.cache.backend()?;
    // With every setting given, as in a read-only container, the server needs no folder.
    if let Err(error) = files::private_folder(args.data_dir.path()) {
        tracing::warn!(error = format!("{error:#}"), "there is no data folder");
    }
    let credentials = Credentials::load(&args)?;
    let record = Record::default();
    record.update(|serving| {
        serving.agents = args.role.has_agents();
        serving.agent_config = args.agents.agent_config.is_some();
        serving.agent_logs = args.agents.agent_logs.is_some();
        credentials.describe(serving);
    });
    let tls = Tls::load(&args.tls, &args.data_dir, args.listen.ip(), &record)?;
    let _upkeep = upkeep::start(credentials.clone(), tls.clone(), record.clone())?;
    let services = services::start(&args, &backend).await?;
    let access = match credentials.api_tokens.clone() {
        Some(own) => Some(Access::new(services.queries.store(), own, args.max_staleness)),
        None => None,
    };
    let trail_retention = access.as_ref().map(|Access { trail, .. }| {
        AbortOnDropHandle::new(tokio::spawn(retention::of_trail(
            trail.clone(),
            args.audit_retention,
        )))
    });
    let removals = unseen::start(&services, args.remove_unseen).await?;
    let health = AbortOnDropHandle::new(tokio::spawn(health::export(services.clone())));
    let connections = limits::connections(args.max_connections)?;
    let listener = Listener::bind("main", args.listen, connections)?;

    let interrupt = Interrupt::catch()?;
    let embedders_stop = embedding.as_ref().map(|embedding| embedding.stop.clone());
    let stop = async {
        match &embedders_stop {
            Some(stop) => stop.cancelled().await,
            None => interrupt.first().await,
        }
        tracing::info!("stopping");
    };
    let url = local_url(listener.address(), tls.is_some());
    // Instances may share a folder, and the command line needs the one that has the API.
    if args.role.has_api() || !args.data_dir.url().exists() {
        let line = format!("{url}\n");
        if let Err(error) = files::replace(&args.data_dir.url(), Readers::Anyone, line.as_bytes()) {
            tracing::warn!(error = format!("{error:#}"), "the command line will need --url");
        }
    }
    record.publish(&args.data_dir, listener.address());
    if credentials.generated {
        let advice = next_steps(&args, listener.address());
        if services.logs.as_ref().is_some_and(|logs| logs.takes_stdout()) {
            log.print(&advice);
        } else {
            // Advice that nobody is reading is no reason to stop.
            _ = io::stdout().write_all(advice.as_bytes());
        }
    }
    // Before the server says that it is up, so that every metric is there by then.
    let buffer = Buffer::new(args.max_buffer_mib as usize * limits::MIB);
    let bodies = Arc::new(Bodies::new(Arc::clone(&buffer), args.idle_timeout));
    let carves = Carves::new(services.clone(), &args.carves, bodies.share());
    let mut router = router(&services, &carves, credentials, access, bodies, connections, &args);
    if let Some(Embedding { routes, started, .. }) = embedding {
        router = router.merge(routes);
        _ = started.send(services.clone());
    }
    let router = reply::with_fallbacks(router);
    let address = listener.address();
    let cache = backend.name();
    let near_cache = args.cache.near_cache;
    tracing::info!(%address, url, role = %args.role, cache, near_cache, "listening");

    let retention = retention::run(services.queries.store().clone(), carves, args.retention);
    let retention = AbortOnDropHandle::new(tokio::spawn(retention));
    listener.metering(buffer).serve(router, tls, args.idle_timeout, stop).await;
    drop((retention, trail_retention, removals, health, metrics));
    services::stop(services).await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// The routes that the credentials open. The API's document describes those of every role.
fn router(
    services: &Services,
    carves: &Carves,
    credentials: Credentials,
    access: Option<Access>,
    bodies: Arc<Bodies>,
    connections: usize,
    args: &Args,
) -> Router {
    let (health, health_document) = health::routes().split_for_parts();
    let (agents, agents_document) = agents::routes().split_for_parts();

    let mut router = health.with_state(services.clone());
    if let Some(secrets) = credentials.enroll_secrets {
        let max_held_reads = args.holds.limit(connections);
        let state = Agents::new(
            services.clone(),
            carves.clone(),
            secrets,
            Arc::clone(&bodies),
            max_held_reads,
        );
        let agents = agents.with_state(Arc::new(state));
        router = router.merge(agents::with_paths_of(&args.agents.agent_paths, agents));
    }
    if let Some(access) = access {
        router = router.merge(page::router());
        let other_routes = agents_document.merge_from(health_document);
        router = router.merge(api::router(
            services.clone(),
            carves.clone(),
            access,
            bodies,
            connections,
            other_routes,
        ));
    }
    router
}

/// Where a client on this machine finds the server.
fn local_url(mut address: SocketAddr, has_tls: bool) -> String {
    if address.ip().is_unspecified() {
        let is_ipv4 = address.is_ipv4();
        address.set_ip(if is_ipv4 {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("{}://{address}", if has_tls { "https" } else { "http" })
}

fn next_steps(args: &Args, address: SocketAddr) -> String {
    let port = address.port();
    let folder = args.data_dir.path().display();
    let mut text = format!(
        "First run: the generated secrets are in {folder}. Back that folder up.\n\
        The commands below find it through --data-dir or QDISPATCH_DATA_DIR.\n\n\
        Write the files for agents:   qdispatch agent-files HOST:{port}\n\
        Or simulate some agents:      qdispatch simulate --url {}\n\
        Then ask them something:      qdispatch query run 'SELECT * FROM uptime' --all --wait\n\n",
        local_url(address, !args.tls.plain_http),
    );
    if address.ip().is_loopback() {
        text += &format!("Only this machine can connect. For others: --listen 0.0.0.0:{port}\n\n");
    }
    text
}
