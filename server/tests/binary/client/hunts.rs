//! Names, reruns, history, counts, standing queries and the reasons for failures.

use dispatch_tests::eventually;
use serde_json::json;

use super::beside;
use crate::harness::Server;

#[tokio::test]
async fn a_hunt_says_what_it_is_what_it_found_and_what_it_missed() {
    let server = Server::start(&["--max-staleness", "500ms"]).await;
    let command = async |line: &str| beside(&server, line).await;
    command("query run SQL --all --standing --dry-run").await.exited(0).said("matches 0 nodes");
    let created = command("query run SQL --platform linux --standing --name Log4j").await;
    let id = created.exited(0).said("for 0 nodes, and for any that come to match").stdout;
    let id = id.trim();
    let results = async |flags: &str| command(&format!("query results {id} {flags}")).await;
    results("--format csv").await.exited(3).said("The query is standing");

    let mut agents = Vec::new();
    for name in ["a", "b", "c", "d", "e", "f"] {
        agents.push(server.enroll(name).await);
    }
    eventually("the query", async || !agents[5].offered(&server).await.is_empty()).await;
    let rows = json!([{"v": "1", "rows": "x"}, {"v": "1", "rows": "x"}]);
    agents[0].answer(&server, id, rows).await;
    let rows = json!([{"v": "1", "rows": "x"}, {"v": "-\u{1b}", "rows": "y", "w": "z"}]);
    agents[1].answer(&server, id, rows).await;
    agents[2].answer(&server, id, json!([])).await;
    for agent in &agents[3..5] {
        agent.write(&server, json!({"statuses": {id: 1}, "messages": {id: "no\u{1b}table"}})).await;
    }

    let reason = r"Failed on d.example and 1 other node: no\u{1b}table";
    let coverage = "Counted 2 distinct values on 2 of 6 nodes. \
        Not covered: 1 with no answer, 2 with an error, 1 with no rows.";
    let counts = results("--count-by v,rows --order rare --format csv --timeout 1ms").await;
    let counts = counts.exited(3).said(coverage).said(reason).said("No answer from node 6");
    assert_eq!(counts.stdout, "nodes,rows,v,rows_2,node_ids\n1,1,'-\\u{1b},y,2\n2,3,1,x,1 2\n");
    let holders = results("--count-by v --value 1 --format csv").await.exited(3).stdout;
    assert_eq!(holders, "node_id,node_host,node_rows\n1,a.example,2\n2,b.example,1\n");
    for (flags, status, said) in [
        (
            "--count-by V",
            1,
            r#"no row has the columns ["V"]: the first result's are ["rows", "v"]"#,
        ),
        ("--count-by v,w", 3, "2 with rows that lack a column. That leaves out 3 rows."),
        ("--count-by V --value 1", 1, "no row has the columns"),
        ("--count-by v --count-by rows --value 1", 1, "one --value for each"),
        ("--value 1", 2, "--count-by"),
        ("--only rows", 3, reason),
        ("--format jsonl", 3, reason),
    ] {
        results(flags).await.exited(status).said(said);
    }
    command("query run SQL --all --count-by v").await.exited(1).said("needs --wait");

    let whose = format!("This is a rerun of query {id}, for only its failed nodes.");
    let again = command(&format!("query rerun {id} --on failed")).await.exited(0).said(&whose);
    let again = again.stdout.trim();
    for agent in &agents[3..5] {
        agent.answer(&server, again, json!([])).await;
    }
    command(&format!("query results {again}")).await.exited(0).said("2 of 2").said(&whose);
    results("--only rows").await.said(&format!("run again, last as query {again}"));
    let shown = command(&format!("query show {id}")).await.exited(0).said(reason).stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("name Log4j target platform linux standing yes"), "{shown}");
    assert!(
        words.contains("Reruns:") && words.contains(&format!("{again} completed 2")),
        "{shown}"
    );

    for (filter, found) in
        [("--search LOG4", 2), ("--search %", 0), (&format!("--rerun-of {id}"), 1)]
    {
        let listed = command(&format!("query list --format jsonl {filter}")).await;
        assert_eq!(listed.exited(0).json().len(), found, "{filter}");
    }
    let history = command("node queries d.example --format csv").await.exited(0).stdout;
    let outcomes: Vec<_> = history.lines().filter_map(|line| line.split_once("Log4j,")).collect();
    assert_eq!([outcomes[0].1, outcomes[1].1], ["succeeded,0,,SQL", r"failed,,no\u{1b}table,SQL"]);
}

#[tokio::test]
async fn neither_a_lost_column_nor_one_teams_nodes_pass_for_the_whole_answer() {
    let server = Server::start(&[]).await;
    let command = async |line: &str| beside(&server, line).await;
    let agent = server.enroll("a").await;
    server.enroll("b").await;

    command("query run SELECT(p.name),u.name --all").await.exited(1).said(r#"called "name""#);
    let beside_star = command("query run SELECT[p].*,u.name --all --dry-run").await;
    beside_star.exited(0).said(r#"* may bring another column called "name""#);
    let stars = "* takes the columns of several tables";
    command("query run SELECT*FROM[a],b --all --dry-run").await.exited(0).said(stars);
    let id = command("query run SELECT*FROM[a],b --all").await.exited(0).said(stars).stdout;
    let id = id.trim();
    command(&format!("query results {id}")).await.said(stars);

    command("node tag a.example tills").await.exited(0);
    let token = command("token create team --role run --tag tills").await.exited(0).stdout;
    let as_team = async |line: &str| command(&format!("{line} --api-token {}", token.trim())).await;
    let team = "only for its maker's team: tag tills";
    let again = as_team(&format!("query rerun {id}")).await.exited(0).said(team);
    again.said("those of its nodes that are the team's");

    let id = as_team("query run SQL --all").await.exited(0).said(team).stdout;
    let id = id.trim();
    agent.answer(&server, id, json!([])).await;
    command(&format!("query results {id}")).await.exited(0).said("1 of 1").said(team);
    let shown = command(&format!("query show {id}")).await.exited(0).stdout;
    assert!(shown.contains("all, team tills"), "{shown}");
    command(&format!("query rerun {id}")).await.exited(0).said(team);
}
