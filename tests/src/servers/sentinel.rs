use super::{
    Redis, Transport,
    redis::{ADMIN, Mode, host_list},
    wait_until,
};

const SERVICE: &str = "dispatch";

/// A primary, its replica and two Sentinels.
///
/// They fail over only when told to, so that a busy machine cannot cause a failover.
#[derive(Debug)]
pub struct Sentinel {
    sentinels: [Redis; 2],
    primary: Redis,
    replica: Redis,
    transport: Transport,
}

impl Sentinel {
    /// Starts servers that anyone may use.
    pub fn start() -> Self {
        Self::start_on(Transport::Plain, "", "")
    }

    /// Starts with extra lines in the settings of the two servers, and in those of the Sentinels.
    pub fn start_on(transport: Transport, settings: &str, sentinel_settings: &str) -> Self {
        let primary = Redis::start_on(transport, settings);
        let at = primary.host_and_port();
        let replica = Redis::start_on(transport, &format!("replicaof {at}\n{settings}"));
        // A Sentinel looks for replicas when it starts, and then only every 10 s.
        replica.wait_until_replicating();
        let settings = format!(
            "sentinel monitor {SERVICE} {at} 2
            sentinel down-after-milliseconds {SERVICE} 600000
            sentinel auth-user {SERVICE} {ADMIN}
            sentinel auth-pass {SERVICE} {ADMIN}
            sentinel sentinel-user {ADMIN}
            sentinel sentinel-pass {ADMIN}
            {sentinel_settings}"
        );
        let sentinels = [(); 2].map(|()| Redis::start_as(Mode::Sentinel, transport, &settings));
        let started = Self { sentinels, primary, replica, transport };
        started.wait_for_sentinels("to find the replica", |sentinel| {
            let replicas: Vec<Vec<String>> = sentinel.run(&format!("SENTINEL REPLICAS {SERVICE}"));
            replicas.concat().windows(2).any(|field| field == ["master-link-status", "ok"])
        });
        started
    }

    /// The URL of the service, without credentials.
    pub fn url(&self) -> String {
        format!("{}+sentinel://{}/{SERVICE}", self.transport.scheme(), host_list(&self.sentinels))
    }

    /// The Sentinels, in the URL's order.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The server that started as the primary.
    pub fn primary(&self) -> &Redis {
        &self.primary
    }

    /// The server that started as the replica.
    pub fn replica(&self) -> &Redis {
        &self.replica
    }

    /// Has a Sentinel promote the replica, and waits until every Sentinel names it.
    pub fn fail_over(&self) {
        self.sentinels[0].run::<()>(&format!("SENTINEL FAILOVER {SERVICE}"));
        self.wait_for_sentinels("to name the new primary", |sentinel| {
            let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
            sentinel.run::<Vec<String>>(&question).join(" ") == self.replica.host_and_port()
        });
    }

    fn wait_for_sentinels(&self, what: &str, condition: impl Fn(&Redis) -> bool) {
        wait_until(&format!("the Sentinels {what}"), || self.sentinels.iter().all(&condition));
    }
}
