use std::ops::Range;

use super::{Redis, Transport, redis::host_list, wait_until};

const SLOTS: usize = 16_384;
const PRIMARIES: usize = 3;

/// A Cluster of three primaries.
///
/// It fails over only when told to, so that a busy machine cannot cause a failover.
#[derive(Debug)]
pub struct Cluster {
    primaries: [Redis; PRIMARIES],
    transport: Transport,
    settings: String,
}

impl Cluster {
    /// Starts servers that anyone may use.
    pub fn start() -> Self {
        Self::start_on(Transport::Plain, "")
    }

    /// Starts with these extra lines in each server's settings.
    pub fn start_on(transport: Transport, settings: &str) -> Self {
        let settings = format!("cluster-enabled yes\ncluster-node-timeout 600000\n{settings}");
        let primaries = [(); PRIMARIES].map(|()| Redis::start_on(transport, &settings));
        for (index, primary) in primaries.iter().enumerate() {
            let slots: Vec<_> = slots_of(index).map(|slot| slot.to_string()).collect();
            primary.run::<()>(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            primary.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (index, primary) in primaries.iter().enumerate() {
            introduce(primary, &primaries[..index]);
        }
        primaries.iter().for_each(wait_until_serving);
        Self { primaries, transport, settings }
    }

    /// The Cluster's URL, without credentials.
    pub fn url(&self) -> String {
        format!("{}+cluster://{}", self.transport.scheme(), host_list(&self.primaries))
    }

    /// The servers that started as primaries, in the URL's order and that of their slots.
    pub fn primaries(&self) -> &[Redis] {
        &self.primaries
    }

    /// Adds a primary that has no slots and is not in the URL.
    pub fn add_server(&self) -> Redis {
        let server = Redis::start_on(self.transport, &self.settings);
        introduce(&server, &self.primaries);
        wait_until_serving(&server);
        server
    }

    /// Adds a replica. `CLUSTER FAILOVER TAKEOVER` promotes it.
    pub fn add_replica(&self, primary: &Redis) -> Redis {
        let replica = self.add_server();
        replica.run::<()>(&format!("CLUSTER REPLICATE {}", id(primary)));
        replica.wait_until_replicating();
        replica
    }

    /// Starts to move the slot of this key, from the primary that first had it.
    pub fn start_migration<'a>(&'a self, key: &str, target: &'a Redis) -> Migration<'a> {
        let slot: usize = target.run(&format!("CLUSTER KEYSLOT {key}"));
        let owner = (0..PRIMARIES).find(|index| slots_of(*index).contains(&slot));
        let source = &self.primaries[owner.expect("a slot in range")];
        target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)));
        source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)));
        Migration { slot, source, target }
    }
}

/// A slot on its way from one primary to another.
#[derive(Debug)]
pub struct Migration<'a> {
    slot: usize,
    source: &'a Redis,
    target: &'a Redis,
}

impl Migration<'_> {
    /// The primary that the slot is leaving.
    pub fn source(&self) -> &Redis {
        self.source
    }

    /// Moves at most this many keys, and says whether there were any.
    pub fn move_keys(&self, count: usize) -> bool {
        let list = format!("CLUSTER GETKEYSINSLOT {} {count}", self.slot);
        let keys: Vec<String> = self.source.run(&list);
        if !keys.is_empty() {
            let to = self.target.host_and_port();
            self.source.run::<()>(&format!("MIGRATE {to} \"\" 0 60000 KEYS {}", keys.join(" ")));
        }
        !keys.is_empty()
    }

    /// Moves the slot, and leaves its keys on the source, which therefore pushes none of them.
    pub fn finish_without_keys(&self) {
        let assign = format!("CLUSTER SETSLOT {} NODE {}", self.slot, id(self.target));
        self.source.run::<()>(&format!("CLUSTER DELSLOTS {}", self.slot));
        self.source.run::<()>(&assign);
        self.target.run::<()>(&assign);
        wait_until_serving(self.source);
    }

    /// Moves the other keys, and then the slot.
    pub fn finish(&self) {
        while self.move_keys(1_000) {}
        for server in [self.target, self.source] {
            server.run::<()>(&format!("CLUSTER SETSLOT {} NODE {}", self.slot, id(self.target)));
        }
    }
}

fn slots_of(primary: usize) -> Range<usize> {
    primary * SLOTS / PRIMARIES..(primary + 1) * SLOTS / PRIMARIES
}

fn id(server: &Redis) -> String {
    server.run("CLUSTER MYID")
}

/// Has `server` meet each of the others directly, which is quicker than gossip.
fn introduce(server: &Redis, others: &[Redis]) {
    let knows = |a: &Redis, b: &Redis| a.run::<String>("CLUSTER NODES").contains(&id(b));
    for other in others {
        server.run::<()>(&format!("CLUSTER MEET {}", other.host_and_port()));
    }
    wait_until("the servers of a Cluster to meet", || {
        others.iter().all(|other| knows(server, other) && knows(other, server))
    });
}

fn wait_until_serving(server: &Redis) {
    wait_until("a Cluster server to serve", || {
        server.run::<String>("CLUSTER INFO").contains("cluster_state:ok")
    });
}
