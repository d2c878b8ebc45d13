//! Sends each key's command to the primary that owns it, in one pipeline for each primary.
//!
//! The client's own Cluster connection does not suit us. It retries commands that may have run,
//! which can bring back a deleted lease, and its multi-slot `DEL` can skip a shard and succeed.
//! Here a command is sent again only when a server has redirected it, and so has not run it.
//!
//! Each command has one key. A page of nodes is spread too thinly over the 16,384 slots to gain
//! from sharing commands, and a slot that is migrating refuses those that have several.

mod seeds;

use std::{collections::HashMap, slice, sync::Arc};

use dispatch_cache_core::CacheError;
use futures_util::future::try_join_all;
use parking_lot::{Mutex, MutexGuard};
use redis::{Pipeline, RedisError, Value, cluster_routing::Slot};

use self::seeds::Layout;
pub(crate) use self::seeds::Seeds;
use crate::{
    address::Address,
    connection::{Connection, Dialler},
    error::unavailable,
    key::Prefix,
    request::Request,
    tracking::Tracker,
};

/// Servers can disagree for a moment about a slot, and each point at the other.
const MAX_HOPS: usize = 8;

pub(crate) struct Cluster {
    dialler: Dialler,
    tracker: Option<Tracker>,
    map: Mutex<Map>,
}

/// A server's position in [`Map::servers`].
type ServerIndex = usize;

struct Map {
    /// Never empty, and never shrinks.
    servers: Vec<Arc<Connection>>,
    owners: HashMap<Slot, ServerIndex>,
}

impl Map {
    /// Any server can say where a slot is, or that it is nowhere.
    fn owner(&self, slot: Slot) -> ServerIndex {
        self.owners.get(&slot).copied().unwrap_or_default()
    }
}

/// One request on its way to one server.
struct Hop {
    request: usize,
    slot: Slot,
    server: ServerIndex,
    /// The slot is migrating, and its owner has sent us to where it is going.
    asking: bool,
}

impl Cluster {
    /// Asks for the layout, and connects to each primary in it.
    pub(crate) async fn connect(
        seeds: &mut Seeds,
        dialler: &Dialler,
        tracker: Option<&Tracker>,
    ) -> Result<Self, CacheError> {
        let Layout { primaries, owners } = seeds.layout(dialler).await?;
        let servers = primaries.iter().map(|primary| dial(dialler, tracker, primary));
        let servers = try_join_all(servers).await?.into_iter().map(Arc::new).collect();
        let map = Mutex::new(Map { servers, owners });
        Ok(Self { dialler: dialler.clone(), tracker: tracker.cloned(), map })
    }

    pub(crate) fn connections(&self) -> Vec<Arc<Connection>> {
        self.map().servers.clone()
    }

    pub(crate) async fn send<R: Request>(
        &self,
        prefix: &Prefix,
        requests: &[R],
    ) -> Result<Vec<R::Reply>, CacheError> {
        let mut replies: Vec<_> = requests.iter().map(|_| None).collect();
        let mut hops = self.first_hops(prefix, requests);
        for _ in 0..MAX_HOPS {
            hops.sort_by_key(|hop| hop.server);
            let mut exchanges = Vec::new();
            for hops in hops.chunk_by(|a, b| a.server == b.server) {
                exchanges.push(exchange(self.server(&hops[0]), prefix, requests, hops));
            }
            let answers = try_join_all(exchanges).await?;

            let mut redirected = Vec::new();
            for (hop, answer) in hops.iter().zip(answers.into_iter().flatten()) {
                match answer {
                    Ok(reply) => replies[hop.request] = Some(reply),
                    Err(refusal) => redirected.push(self.redirect(hop, refusal).await?),
                }
            }
            if redirected.is_empty() {
                return Ok(replies.into_iter().flatten().collect());
            }
            hops = redirected;
        }
        Err(unavailable("the Cluster's servers disagree about which of them owns a slot"))
    }

    fn first_hops(&self, prefix: &Prefix, requests: &[impl Request]) -> Vec<Hop> {
        let keys = requests.iter().map(|request| prefix.key(request.node()).to_string());
        let slots: Vec<_> = keys.map(Slot::for_key).collect();
        let map = self.map();
        let hop = |(request, slot)| Hop { request, slot, server: map.owner(slot), asking: false };
        slots.into_iter().enumerate().map(hop).collect()
    }

    /// The hop that a refusal asks for, or else the error that it is.
    async fn redirect(&self, hop: &Hop, refusal: RedisError) -> Result<Hop, CacheError> {
        let sender = self.server(hop);
        let target = refusal.redirect_node().and_then(|(address, _)| {
            let (host, port) = address.rsplit_once(':')?;
            Some(sender.address().announced(host, port.parse().ok()?))
        });
        let Some(target) = target else { return Err(sender.error(refusal)) };

        let asking = refusal.code() == Some("ASK");
        // The old owner may push the slot's keys only a second later. Picking them out would take a
        // hash of every key in the copy, for each slot that moves, so all of its keys go.
        let is_first_move = !asking && self.map().owner(hop.slot) == hop.server;
        if is_first_move && let Some(tracker) = &self.tracker {
            tracker.forget_read_on(&sender);
        }
        let server = self.find_or_dial(&target).await?;
        if !asking {
            self.map().owners.insert(hop.slot, server);
        }
        Ok(Hop { server, asking, ..*hop })
    }

    async fn find_or_dial(&self, address: &Address) -> Result<ServerIndex, CacheError> {
        let find = |map: &Map| map.servers.iter().position(|server| server.address() == address);
        if let Some(known) = find(&self.map()) {
            return Ok(known);
        }
        let connection = dial(&self.dialler, self.tracker.as_ref(), address).await?;
        let mut map = self.map();
        // Another call may have dialled it meanwhile.
        Ok(find(&map).unwrap_or_else(|| {
            map.servers.push(connection.into());
            map.servers.len() - 1
        }))
    }

    fn server(&self, hop: &Hop) -> Arc<Connection> {
        Arc::clone(&self.map().servers[hop.server])
    }

    fn map(&self) -> MutexGuard<'_, Map> {
        self.map.lock()
    }
}

async fn dial(
    dialler: &Dialler,
    tracker: Option<&Tracker>,
    primary: &Address,
) -> Result<Connection, CacheError> {
    let plain = dialler.dial(primary).await?;
    match tracker {
        Some(tracker) => tracker.upgrade(dialler, plain, true).await,
        None => Ok(plain),
    }
}

/// Makes the hops that lead to one server, and returns a reply or a refusal for each.
async fn exchange<R: Request>(
    server: Arc<Connection>,
    prefix: &Prefix,
    requests: &[R],
    hops: &[Hop],
) -> Result<Vec<Result<R::Reply, RedisError>>, CacheError> {
    let mut commands = Pipeline::with_capacity(hops.len());
    for hop in hops {
        if hop.asking {
            commands.cmd("ASKING");
        }
        commands.add_command(R::command(prefix, slice::from_ref(&requests[hop.request]), &server));
    }
    let mut replies = server.send_all(&commands).await?.into_iter();
    let mut answers = Vec::with_capacity(hops.len());
    for hop in hops {
        if hop.asking
            && let Some(Value::ServerError(refusal)) = replies.next()
        {
            return Err(server.error(refusal));
        }
        answers.push(match replies.next().unwrap_or(Value::Nil) {
            Value::ServerError(refusal) => Err(refusal.into()),
            reply => Ok(R::reply(&server.parts_of(reply)?.pop().unwrap_or(Value::Nil), &server)),
        });
    }
    Ok(answers)
}
