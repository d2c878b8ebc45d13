use std::time::Duration;

use dispatch_queries::NodeId;
use futures_util::{FutureExt, future::join_all};
use tokio::time::{sleep, timeout};

use super::*;

fn node(id: i64) -> Client {
    Client::Node(NodeId::new(id))
}

/// The second at which each request gets its turn, which then lasts for one.
async fn admissions(requests: &[(Client, usize)]) -> Vec<u64> {
    let lane = Lane::new(100, 100..=100);
    let began = Instant::now();
    let request = async |&(client, size): &(Client, usize)| {
        let _turn = lane.turn_for(client, size).await;
        let second = began.elapsed().as_secs();
        sleep(Duration::from_secs(1)).await;
        second
    };
    join_all(requests.iter().map(request)).await
}

#[tokio::test(start_paused = true)]
async fn a_herd_goes_in_order_and_the_small_do_not_starve_the_large() {
    let sizes = [40, 40, 40, 10, 5_000, 1];
    let herd: Vec<_> = (0..).map(node).zip(sizes).collect();
    assert_eq!(admissions(&herd).await, [0, 0, 1, 1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_client_gets_half_at_most_and_its_small_requests_go_first() {
    let greedy = (node(1), 5_000);
    let requests = [greedy, greedy, greedy, (node(1), 10), (node(2), 50)];
    assert_eq!(admissions(&requests).await, [0, 2, 3, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn strangers_at_many_addresses_do_not_keep_a_node_waiting() {
    let strangers = (0..20).map(|host| (Client::at([192, 0, 2, host].into()), 50));
    let requests: Vec<_> = strangers.chain([(node(1), 50)]).collect();
    assert_eq!(admissions(&requests).await[20], 1);
}

/// Agents send 100 each to a server that does 2,000 a second, in order.
#[tokio::test(start_paused = true)]
async fn the_window_follows_the_servers_speed_from_above_and_from_below() {
    for first_window in [1_000, 16_000] {
        let lane = Lane::new(first_window, 1_000..=100_000);
        let server = tokio::sync::Mutex::new(());
        let agent = async |id| {
            let mut turn = lane.turn_for(node(id), 100).await;
            turn.begin_work();
            let began = Instant::now();
            let _busy = server.lock().await;
            sleep(Duration::from_millis(50)).await;
            began.elapsed().as_secs_f64()
        };
        let times = join_all((0..800).map(agent)).await;
        assert!(times[600..].iter().all(|time| (3.0..5.0).contains(time)), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_window_holds_and_nothing_is_left_whoever_gives_up() {
    let lane = Lane::new(100, 100..=100);
    let mut random = fastrand::Rng::with_seed(1);
    let requests = (0..500).map(|_| {
        let turn = lane.turn_for(node(random.i64(0..9)), random.usize(..80));
        let patience = Duration::from_millis(random.u64(..300));
        let lane = &lane;
        timeout(patience, turn).then(move |turn| async move {
            assert!(lane.state.lock().used() <= 100);
            sleep(Duration::from_millis(3)).await;
            turn.is_ok()
        })
    });
    let admitted = join_all(requests).await;
    assert!(admitted.contains(&true) && admitted.contains(&false));
    let state = lane.state.lock();
    assert_eq!([state.used(), state.accounts.len(), state.weights.len()], [0; 3]);
}
