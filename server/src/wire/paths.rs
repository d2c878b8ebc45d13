//! The paths at which other servers answer agents.

/// Each route under `/osquery`, and what osctrl and Fleet call it.
pub(crate) const ROUTES: [[&str; 3]; 7] = [
    ["enroll", "enroll", "enroll"],
    ["config", "config", "config"],
    ["log", "log", "log"],
    ["read", "read", "distributed/read"],
    ["write", "write", "distributed/write"],
    ["carve/start", "init", "carve/begin"],
    ["carve/block", "block", "carve/block"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OtherServer {
    Osctrl,
    Fleet,
}

/// Whether an agent's endpoint reaches our `route`, on a server that also answers as these do.
pub(crate) fn leads_to(endpoint: &str, route: &str, servers: &[OtherServer]) -> bool {
    let path = endpoint.split_once('?').map_or(endpoint, |(path, _)| path);
    let Some((first, rest)) = path.strip_prefix('/').and_then(|it| it.split_once('/')) else {
        return false;
    };
    ROUTES.iter().filter(|[ours, ..]| *ours == route).any(|[ours, osctrl, fleet]| {
        let is_fleets = ["/api/osquery/", "/api/v1/osquery/"]
            .iter()
            .any(|it| path.strip_prefix(it) == Some(fleet));
        (first == "osquery" && rest == *ours)
            || (servers.contains(&OtherServer::Osctrl) && !first.is_empty() && rest == *osctrl)
            || (servers.contains(&OtherServer::Fleet) && is_fleets)
    })
}
