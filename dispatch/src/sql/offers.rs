//! Counting the offers that nodes leave unanswered, where every instance sees the count.
//!
//! An offer is kept in memory at first, and forgotten when its result comes. Only those that are
//! still there after a few seconds are written, together. So a query that is answered in time costs
//! no write, and a check-in never waits for one.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{SqlStore, database::Database, operations::links::Link};
use crate::{Error, NodeId, PendingQuery, QueryId};

/// With [`BETWEEN_WRITES`], less than the 5 s after which osqueryd comes back for more.
const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
/// In one transaction, so that other writers get their turn.
const AT_A_TIME: usize = 5_000;

impl SqlStore {
    /// Notes that a node has been given these queries of its check-in, in one reply. It is for
    /// nodes that, like osqueryd, answer a reply or lose it before they check in again.
    ///
    /// An offer with no result after 3 s is [counted](PendingQuery::unanswered_offers) in the
    /// background, and others within that time count with it. From the second, check-ins on every
    /// instance hold that query apart from the node's others and then return it alone, so that a
    /// query which stops the node cannot take the others with it. In the end it
    /// [is hopeless](PendingQuery::is_hopeless).
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn note_offer(&self, node: NodeId, queries: &[PendingQuery]) {
        let at = Instant::now();
        let size = queries.len();
        self.offers.note(|notes| {
            for query in queries {
                let offer = Offer { at, earlier: query.unanswered_offers(), size };
                notes.offers.entry((node, query.id())).or_insert(offer);
            }
        });
    }

    /// Notes that a node tried to answer and was turned away, so that none of its offers so far
    /// counts against it. This too is written in the background.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn excuse(&self, node: NodeId) {
        self.offers.note(|notes| _ = notes.excused.insert(node));
    }

    /// Writes at once what [`note_offer`](Self::note_offer) and [`excuse`](Self::excuse) have noted.
    ///
    /// # Errors
    ///
    /// If the database fails. The offers are then not counted.
    pub async fn flush_offers(&self) -> Result<(), Error> {
        self.offers.write(Duration::ZERO).await
    }
}

pub(super) struct Offers {
    db: Arc<Database>,
    notes: Mutex<Notes>,
}

/// A node, and a query that it was given.
type Asked = (NodeId, QueryId);

#[derive(Default)]
struct Notes {
    offers: HashMap<Asked, Offer>,
    excused: HashSet<NodeId>,
    has_writer: bool,
}

#[derive(Clone, Copy)]
struct Offer {
    at: Instant,
    /// The link's count at the time. Offers that began from the same count, on any instances, are one.
    earlier: u64,
    /// How many queries it held.
    size: usize,
}

impl Offers {
    pub(super) fn new(db: Arc<Database>) -> Arc<Self> {
        Arc::new(Self { db, notes: Mutex::default() })
    }

    pub(super) fn answered(&self, node: NodeId, query: QueryId) {
        self.notes.lock().offers.remove(&(node, query));
    }

    fn note(self: &Arc<Self>, change: impl FnOnce(&mut Notes)) {
        let mut notes = self.notes.lock();
        change(&mut notes);
        if !mem::replace(&mut notes.has_writer, true) {
            tokio::spawn(write_until_idle(Arc::downgrade(self)));
        }
    }

    /// An offer that is lost here only delays a verdict. An excuse is kept until it is stored.
    async fn write(&self, age: Duration) -> Result<(), Error> {
        let (due, excused) = self.take(age);
        for (done, nodes) in excused.chunks(AT_A_TIME).enumerate() {
            if let Err(error) = self.clear(nodes).await {
                if error.is_transient() {
                    self.notes.lock().excused.extend(&excused[done * AT_A_TIME..]);
                }
                return Err(error);
            }
        }
        for offers in due.chunks(AT_A_TIME) {
            self.count(offers).await?;
        }
        Ok(())
    }

    fn take(&self, age: Duration) -> (Vec<(Asked, Offer)>, Vec<NodeId>) {
        let now = Instant::now();
        let mut notes = self.notes.lock();
        let excused = mem::take(&mut notes.excused);
        notes.offers.retain(|(node, _), _| !excused.contains(node));
        let due = notes.offers.extract_if(|_, offer| offer.at + age <= now).collect();
        (due, excused.into_iter().collect())
    }

    /// Here and in `clear`, what belongs to a query that another has locked waits for the next write.
    async fn count(&self, offers: &[(Asked, Offer)]) -> Result<(), Error> {
        let ids = distinct(offers.iter().map(|&((_, query), _)| query));
        let mut transaction = self.db.begin().await?;
        let locked = transaction.try_lock_open_queries(&ids).await?;
        let seqs: HashMap<_, _> = locked.open.iter().map(|query| (query.id, query.seq)).collect();
        let mut by_size = HashMap::<_, Vec<_>>::new();
        for &((node, id), offer) in offers {
            if let Some(&query) = seqs.get(&id) {
                by_size.entry(offer.size).or_default().push((Link { node, query }, offer.earlier));
            }
        }
        for (size, links) in by_size {
            transaction.count_offers(&links, size).await?;
        }
        transaction.commit().await?;
        let waiting = offers.iter().filter(|((_, query), _)| locked.busy.contains(query));
        self.notes.lock().offers.extend(waiting.copied());
        Ok(())
    }

    async fn clear(&self, nodes: &[NodeId]) -> Result<(), Error> {
        let mut transaction = self.db.begin().await?;
        let links = transaction.queries_waiting_for(nodes).await?;
        let ids = distinct(links.iter().map(|&(_, query)| query));
        let locked = transaction.try_lock_open_queries(&ids).await?;
        transaction
            .clear_offers(nodes, locked.open.iter().map(|query| query.seq).collect())
            .await?;
        transaction.commit().await?;
        let waiting = links.iter().filter(|(_, query)| locked.busy.contains(query));
        self.notes.lock().excused.extend(waiting.map(|&(node, _)| node));
        Ok(())
    }
}

fn distinct(queries: impl Iterator<Item = QueryId>) -> Vec<QueryId> {
    queries.collect::<HashSet<_>>().into_iter().collect()
}

/// Ends when nothing is left to write, or with the store's last clone.
async fn write_until_idle(offers: Weak<Offers>) {
    loop {
        sleep(BETWEEN_WRITES).await;
        let Some(offers) = offers.upgrade() else { return };
        if let Err(error) = offers.write(TIME_TO_ANSWER).await {
            tracing::debug!(%error, "cannot count unanswered offers");
        }
        let mut notes = offers.notes.lock();
        if notes.offers.is_empty() && notes.excused.is_empty() {
            *notes = Notes::default();
            return;
        }
    }
}
