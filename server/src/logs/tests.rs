use std::sync::mpsc::{Receiver, Sender, channel};

use futures_util::{FutureExt, future::try_join_all};

use super::{writer::Sink, *};

/// Tells of each write, and then waits to be told how it went.
struct Gated {
    has_reader: bool,
    began: Sender<Vec<u8>>,
    ends: Receiver<io::Result<()>>,
}

impl Sink for Gated {
    fn has_reader(&mut self) -> bool {
        self.has_reader
    }

    fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.began.send(parts.concat()).unwrap();
        self.ends.recv().unwrap()
    }
}

struct Scene {
    logs: AgentLogs,
    writes: Receiver<Vec<u8>>,
    end: Sender<io::Result<()>>,
}

impl Scene {
    fn new(has_reader: bool) -> Self {
        let (began, writes) = channel();
        let (end, ends) = channel();
        let writer = Writer::start(Gated { has_reader, began, ends }).unwrap();
        Self { logs: AgentLogs::mixed(writer, None), writes, end }
    }

    /// A request that has been handed to the writer.
    fn send(&self, node: i64, runs: &[&str]) -> impl Future<Output = Result<()>> + use<'_> {
        let runs = runs.iter().enumerate().map(|(at, &lines)| Run::new(at, lines.into())).collect();
        let delivery = self.logs.begin(NodeId::new(node), LogType::Result);
        let mut request = Box::pin(async move {
            delivery.append(runs).await?;
            delivery.acknowledge();
            Ok(())
        });
        assert!((&mut request).now_or_never().is_none());
        request
    }

    fn expect(&self, lines: &str) {
        assert_eq!(String::from_utf8(self.writes.recv().unwrap()).unwrap(), lines);
    }

    fn pass(&self, lines: &str) {
        self.expect(lines);
        self.end.send(Ok(())).unwrap();
    }
}

#[tokio::test]
async fn requests_that_wait_share_one_sync_and_are_answered_only_after_it() {
    let scene = Scene::new(false);
    let first = scene.send(1, &["a"]);
    scene.expect("a");
    let waiting = [scene.send(2, &["b"]), scene.send(3, &["c"])];
    drop(scene.send(4, &["given up"]));

    scene.end.send(Err(io::ErrorKind::StorageFull.into())).unwrap();
    assert!(first.await.is_err() && scene.logs.failing());
    scene.expect("bc");
    let mut waiting = try_join_all(waiting);
    assert!((&mut waiting).now_or_never().is_none());
    scene.end.send(Ok(())).unwrap();
    waiting.await.unwrap();
    assert!(!scene.logs.failing());
}

/// The agent gives up, and tries again, while the pipe is still stuck on its second run.
#[tokio::test]
async fn a_retry_goes_on_where_the_last_try_ended() {
    let scene = Scene::new(true);
    let first = scene.send(1, &["a", "b", "c"]);
    scene.pass("a");
    scene.expect("b");
    drop(first);
    let second = scene.send(1, &["a", "b+", "c"]);
    scene.end.send(Ok(())).unwrap();
    scene.pass("+");
    scene.pass("c");
    second.await.unwrap();

    let after_the_acknowledgement = scene.send(1, &["a", "b"]);
    scene.pass("a");
    scene.expect("b");
    drop(after_the_acknowledgement);
    let other_lines = scene.send(1, &["x"]);
    scene.end.send(Ok(())).unwrap();
    scene.pass("x");
    other_lines.await.unwrap();
}
