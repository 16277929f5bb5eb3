//! The turn that the architecture page walks through.

use crate::harness::*;

const PAGE: &str = include_str!("../../docs/architecture.md");

#[tokio::test]
async fn a_turn_has_the_commits_and_events_that_the_architecture_page_lists() {
    let cluster =
        Cluster::with_completions([Completion::new().call("weather", "{}"), Completion::say("Yes")]);
    let cluster = cluster.fixed_tool("weather", ToolResponse::ok("rain"));
    let cluster = cluster.config("agents.default.system = 'Be brief.'").start().await;
    let session = cluster.session("s").await;

    session.ask("Will it rain?").await;

    let name = |event: v1::Event| format!("{:?}", event.kind.unwrap()).split('(').next().unwrap().to_owned();
    let mut events = session.events().await.into_iter().peekable();
    let mut commits = Vec::<Vec<String>>::new();
    for last_seq in cluster.db.column::<i64>("SELECT last_seq FROM log ORDER BY 1").await {
        commits
            .push(std::iter::from_fn(|| events.next_if(|event| event.seq <= last_seq)).map(name).collect());
    }
    let rows = PAGE.lines().skip_while(|line| !line.starts_with("| Commit |")).skip(2);
    let listed =
        rows.take_while(|row| !row.is_empty()).map(|row| row.split('`').skip(1).step_by(2).collect());
    assert_eq!(commits, listed.collect::<Vec<Vec<&str>>>());
}
