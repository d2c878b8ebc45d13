//! What was true of a node when it gave a result.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{
    Error, Node, NodeId, NodeRegistry,
    sql::{
        database::Purpose,
        operations::{history::Episode, nodes::StoredNode},
    },
};

impl NodeRegistry {
    /// Each of these nodes with the host name that it had at that time, such as a result's
    /// [`answered_at`](crate::QueryResult::answered_at). It is `None` for an unknown id.
    ///
    /// One is [contested](Node::is_contested) if it was then, or is now, since clones are noticed
    /// only after a while. All else is as [`find`](Self::find) gives it. The past is kept back to
    /// the oldest query.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn find_as_of(
        &self,
        moments: &[(NodeId, SystemTime)],
    ) -> Result<Vec<Option<Node>>, Error> {
        let Some(earliest) = moments.iter().map(|&(_, time)| time).min() else {
            return Ok(Vec::new());
        };
        let ids: Vec<_> = moments.iter().map(|&(node, _)| node).collect();
        // First, so that a rename between the two reads is found in the second.
        let nodes = self.find(&ids).await?;
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let mut episodes = HashMap::<_, Vec<_>>::new();
        for episode in connection.episodes_since(&ids, earliest).await? {
            episodes.entry(episode.node).or_default().push(episode);
        }

        let as_of = |&(id, time): &(NodeId, SystemTime)| {
            let mut node = nodes[nodes.binary_search_by_key(&id, Node::id).ok()?].clone();
            rewind(&mut node, episodes.get(&id).map_or(&[], Vec::as_slice), time);
            Some(node)
        };
        Ok(moments.iter().map(as_of).collect())
    }
}

fn rewind(node: &mut Node, episodes: &[Episode], time: SystemTime) {
    let unended = || episodes.iter().filter(|episode| episode.ended_at >= time);
    let names =
        unended().filter_map(|episode| Some((episode.ended_at, episode.hostname.as_ref()?)));
    if let Some((_, hostname)) = names.min() {
        node.hostname.clone_from(hostname);
    }
    node.contested |= unended().any(|it| it.hostname.is_none() && it.began_at <= time);
}

/// The name to remember of a node that is about to take this one. Clones swap their names without
/// end, so a contested node's are not kept.
pub(super) fn rename(node: &StoredNode, hostname: &str) -> Option<Episode> {
    (node.hostname != hostname && !node.is_contested()).then(|| Episode {
        node: node.id,
        began_at: node.now,
        ended_at: node.now,
        hostname: Some(node.hostname.clone()),
    })
}

/// A contest, whose start is rounded down to a `step`, so that each step takes one row at most.
pub(super) fn contest(
    node: NodeId,
    began_at: SystemTime,
    ended_at: SystemTime,
    step: Duration,
) -> Episode {
    let age = began_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let began_at = UNIX_EPOCH + Duration::from_millis((age - age % step.as_millis()) as u64);
    Episode { node, began_at, ended_at, hostname: None }
}
