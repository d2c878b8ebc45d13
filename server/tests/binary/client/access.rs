//! `qdispatch token` and `qdispatch audit`.

use std::fs;

use super::beside;
use crate::harness::Server;

#[tokio::test]
async fn a_token_is_made_used_audited_and_revoked() {
    let server = Server::start(&[]).await;
    server.enroll("a").await;
    let made = beside(&server, "token create Zoe --role RUN --expires-in 90d").await.exited(0);
    fs::write(server.folder().join("zoe"), &made.stdout).unwrap();
    made.said("The token zoe has the role run until 2");
    let as_zoe = async |line| beside(&server, &format!("{line} --api-token-file zoe")).await;

    assert_eq!(as_zoe("token whoami --format jsonl").await.json()[0]["role"], "run");
    as_zoe("query run \u{1b}[2J --all").await.exited(0);
    assert!(as_zoe("query list --format csv").await.stdout.ends_with(",zoe,,all,no,\n"));
    as_zoe("audit")
        .await
        .exited(1)
        .said("needs the role admin, and the token zoe has the role run");

    let trail = beside(&server, "audit --token-name zoe --all --format jsonl").await.json();
    let outcomes: Vec<_> = trail.iter().map(|entry| &entry["outcome"]).collect();
    assert_eq!(outcomes, ["refused", "done"]);
    let table = beside(&server, "audit --action create_query").await.exited(0).stdout;
    assert!(table.lines().count() == 3 && table.contains(r"\u001b[2J"), "{table}");

    let listed = beside(&server, "token list --format csv").await.stdout;
    assert!(listed.contains("\nzoe,run,server:1,"), "{listed}");
    beside(&server, "token revoke ..").await.exited(1).said("a token's name");
    beside(&server, "token revoke zoe").await.exited(0);
    as_zoe("node list").await.exited(1).said("token is wrong");

    let made = beside(&server, "token create zoe --role admin").await.exited(0);
    fs::write(server.folder().join("zoe"), &made.stdout).unwrap();
    as_zoe("token create ci --role run").await.exited(0);
    let offer = "still work: ci.\nTo end them too: qdispatch token revoke zoe --cascade";
    beside(&server, "token revoke zoe").await.exited(0).said(offer);
    beside(&server, "token revoke zoe --cascade").await.exited(0).said("that it made: ci.");
    assert!(server.list("/tokens").await.is_empty());
}
