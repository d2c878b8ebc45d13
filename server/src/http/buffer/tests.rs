use dispatch_queries::NodeId;
use tokio::time::advance;

use super::*;

fn node(id: i64) -> Client {
    Client::Node(NodeId::new(id))
}

fn stranger(host: u8) -> Client {
    Client::at([192, 0, 2, host].into())
}

/// A body of `expected` bytes, of which `bytes` have come.
fn body(buffer: &Arc<Buffer>, client: Client, bytes: usize, expected: usize) -> Option<Charge> {
    let charge = buffer.arriving(client, expected, CancellationToken::new());
    charge.resize(bytes).ok().map(|()| charge)
}

fn kept<const N: usize>(charges: &[Charge; N]) -> [bool; N] {
    charges.each_ref().map(|charge| charge.advance(0).is_ok())
}

#[tokio::test(start_paused = true)]
async fn no_client_holds_more_than_half() {
    let buffer = Buffer::new(100);
    for client in [Client::Token(1), node(1), stranger(1)] {
        let _held = body(&buffer, client, 50, 50).unwrap();
        assert!(body(&buffer, client, 1, 50).is_none());
        assert!(body(&buffer, node(2), 50, 50).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn strangers_give_way_to_nodes_and_not_nodes_to_strangers() {
    let buffer = Buffer::new(100);
    let held = [node(1), stranger(1)].map(|client| body(&buffer, client, 50, 50).unwrap());
    let _second = body(&buffer, node(2), 50, 5_000).unwrap();
    assert_eq!(kept(&held), [true, false]);
    assert!(body(&buffer, stranger(2), 1, 1).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_client_with_many_gives_way_to_one_with_few() {
    let buffer = Buffer::new(100);
    let held = [(1, 25), (1, 25), (2, 50)].map(|(id, n)| body(&buffer, node(id), n, n).unwrap());
    assert!(body(&buffer, node(3), 10, 5_000).is_some());
    assert_eq!(kept(&held), [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn at_one_address_the_large_gives_way_and_then_the_stalled() {
    let buffer = Buffer::new(100);
    let large = [body(&buffer, stranger(1), 50, 5_000).unwrap()];
    let small = [(); 2].map(|()| body(&buffer, stranger(1), 25, 25).unwrap());
    assert_eq!(kept(&large), [false]);
    assert!(body(&buffer, stranger(1), 25, 25).is_none(), "the older of equals goes on");

    advance(limits::STALL_TIME).await;
    small[0].advance(limits::PROGRESS_BYTES - 1).unwrap();
    small[1].advance(limits::PROGRESS_BYTES).unwrap();
    assert!(body(&buffer, stranger(1), 25, 5_000).is_some());
    assert_eq!(kept(&small), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn none_is_evicted_in_vain_or_once_it_has_arrived() {
    let buffer = Buffer::new(100);
    let mut held =
        [(1, 50), (2, 40), (3, 10)].map(|(id, n)| body(&buffer, node(id), n, n).unwrap());
    held[..2].iter_mut().for_each(|charge| charge.arrive().unwrap());
    advance(limits::STALL_TIME).await;
    assert!(body(&buffer, node(4), 11, 11).is_none());
    assert_eq!(kept(&held), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn room_that_was_set_aside_is_kept_until_its_body_falls_behind() {
    let buffer = Buffer::new(160);
    let mut held = [1, 2].map(|host| buffer.reserve(stranger(host), 70).unwrap());
    advance(limits::STALL_TIME).await;
    assert!(buffer.reserve(node(1), 11).is_none(), "a sixteenth stays free");
    held[0].fall_behind(CancellationToken::new());
    held[0].advance(limits::PROGRESS_BYTES).unwrap();
    assert!(buffer.reserve(stranger(3), 80).is_some());
    assert_eq!(kept(&held), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_written_and_counted_once_and_eviction_frees_it() {
    let buffer = Buffer::new(100);
    let name = || Name::Parts(vec![1]);
    let bytes = Bytes::from(vec![7; 50]);
    let (first, _) = buffer.leaving(node(1), name(), || bytes.clone()).unwrap();
    let (second, length) = buffer.leaving(node(2), name(), || unreachable!()).unwrap();
    drop(first);
    assert_eq!((buffer.ledger.lock().used, length), (50, 50));
    assert_eq!(second.read(0..2).unwrap(), [7, 7][..]);

    advance(limits::STALL_TIME).await;
    let _held = [3, 4].map(|id| body(&buffer, node(id), 50, 50).unwrap());
    assert!(second.read(2..4).is_none() && bytes.is_unique());
}

#[tokio::test(start_paused = true)]
async fn the_limits_hold_and_nothing_is_left_whatever_happens() {
    let buffer = Buffer::new(1_000);
    let mut random = fastrand::Rng::with_seed(1);
    let mut held: Vec<Charge> = Vec::new();
    for _ in 0..5_000 {
        let client = if random.bool() { node(random.i64(0..3)) } else { stranger(random.u8(..3)) };
        let bytes = random.usize(..600);
        let at = random.usize(..=held.len());
        let name = Name::Parts(vec![random.u128(..4)]);
        match (random.u8(..6), held.get(at)) {
            (0, _) => held.extend(body(&buffer, client, bytes / 4, bytes)),
            (1, _) => {
                let reply = buffer.leaving(client, name, || vec![0; bytes].into());
                held.extend(reply.ok().map(|(charge, _)| charge));
            }
            (2, Some(charge)) => _ = charge.resize(bytes),
            (3, _) => advance(limits::STALL_TIME / 2).await,
            (_, Some(_)) => drop(held.swap_remove(at)),
            (_, None) => {}
        }
        let ledger = buffer.ledger.lock();
        assert_eq!(ledger.used, ledger.entries.values().map(|entry| entry.bytes).sum::<usize>());
        assert!(ledger.used <= 1_000 && ledger.clients.values().all(|held| held.bytes <= 500));
    }
    drop(held);
    let Ledger { used, entries, clients, replies, .. } = &*buffer.ledger.lock();
    assert_eq!([*used, entries.len(), clients.len(), replies.len()], [0; 4]);
}
