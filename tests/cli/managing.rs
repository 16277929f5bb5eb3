use rewake_scripted_model::Usage;

use super::*;

const CONFIG: &str = r#"
    agents.poet = { model = "local/verse", system = "Rhyme.", description = "Writes verse." }
    providers.local.models.big = { context_window = 9000, variants.cool.temperature = 0.25 }
"#;

#[tokio::test]
async fn flags_set_up_a_new_session_and_must_agree_with_an_old_one() {
    let cluster = Cluster::builder().config(CONFIG).start().await;
    let first = "prompt --session s --agent poet --model local/big --variant cool --subject u1 hi";
    assert_prints(&cli(&cluster, first).await, "re: hi");
    assert_prints(&cli(&cluster, first).await, "re: hi");
    let request = cluster.model.requests().nth(0).await;
    assert_eq!([&request.model, &request.system], ["big", "Rhyme."]);
    assert_eq!(request.json["temperature"], 0.25);
    assert_eq!(Session::at(&cluster.admission(0), "s").get().await.subject, "u1");
    assert_fails(&cli(&cluster, "prompt --session s --agent default hi").await, "`rewake set`");
    assert_fails(&cli(&cluster, "prompt --session s --model local/big hi").await, "local/big (cool)");
    assert_fails(&cli(&cluster, "prompt --session s --subject u2 hi").await, "SESSION_CONFLICT");
    assert_eq!(cluster.model.requests().count(), 2);
}

#[tokio::test]
async fn set_changes_the_model_the_agent_and_the_instructions() {
    let cluster = Cluster::builder().config(CONFIG).start().await;
    let session = cluster.session("s").await;
    for flags in ["--model local/big --variant cool", "--agent poet --agent-model --instructions Briefly."] {
        assert_prints(&cli(&cluster, &format!("set s {flags}")).await, "");
        session.ask("hi").await;
    }
    let (first, second) = (cluster.model.requests().nth(0).await, cluster.model.requests().nth(1).await);
    assert_eq!([&first.model, &second.model], ["big", "verse"]);
    assert_eq!(first.json["temperature"], 0.25);
    assert!(second.json.to_string().contains("Briefly."));
    assert!(cli(&cluster, "transcript s").await.stdout.contains("system     Rhyme."));
    let events = cli(&cluster, "events s").await.stdout;
    for kind in ["modelSwitched", "agentSwitched", "instructionsSet", "systemChanged"] {
        assert!(events.contains(kind), "{events}");
    }
    assert_fails(&cli(&cluster, "set s --model local/big --variant hot").await, "\"cool\"");
    assert_fails(&cli(&cluster, "set s --agent nobody").await, "\"poet\"");
    for wrong in ["set s", "set s --model big", "set s --variant cool", "set s --model a/b --agent-model"] {
        assert_eq!(cli(&cluster, wrong).await.status.code(), Some(2), "{wrong}");
    }
}

#[tokio::test]
async fn agents_are_listed_with_their_models() {
    let cluster = Cluster::builder().config(CONFIG).runners(0).recoveries(0).start().await;
    let plain = cli(&cluster, "agents").await.stdout;
    assert_eq!(labels(&plain), ["AGENT", "default", "poet"]);
    assert!(plain.contains("local/verse") && plain.ends_with("Writes verse.\n"), "{plain}");
    assert_eq!(json_lines(&cli(&cluster, "agents --json").await.stdout)[1]["model"]["model"], "verse");
}

#[tokio::test]
async fn compact_waits_for_the_summary_and_context_shows_it() {
    let replies = [
        Completion::say("hello"),
        Completion::error(400, "no way"),
        Completion::error(500, "later"),
        Completion::say("They met."),
    ];
    let cluster = Cluster::with_completions(replies).config(CONFIG).start().await;
    assert_prints(&cli(&cluster, "prompt --session s --agent poet --model local/big hi").await, "hello");
    assert_exits(&cli(&cluster, "compact s").await, NO_ANSWER, "no way");
    assert_prints(&cli(&cluster, "compact s").await, "They met.\n");
    let again = cli(&cluster, "compact s").await;
    assert_prints(&again, "");
    assert!(again.stderr.contains("nothing to compact"), "{}", again.stderr);

    let context = cli(&cluster, "context s").await.stdout;
    assert!(context.contains(" of 9000\nsystem     Rhyme.\nsummary    They met.\n"), "{context}");
    let context = &json_lines(&cli(&cluster, "context s --json").await.stdout)[0];
    assert_eq!([&context["system"], &context["messages"][0]["summary"]["text"]], ["Rhyme.", "They met."]);
    assert_eq!(labels(&cli(&cluster, "transcript s").await.stdout), ["user", "assistant", "summary"]);
}

#[tokio::test]
async fn an_interrupt_fails_a_compaction_that_is_waited_for() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("hello"), Completion::new().wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    session.ask("hi").await;
    let compact = cluster.spawn_cli(&["compact", "s"]);
    gate.reached().soon().await;
    session.interrupt().await;
    assert_exits(&compact.output().await, NO_ANSWER, "INTERRUPTED");
}

#[tokio::test]
async fn a_fork_goes_on_from_the_chosen_message() {
    let cluster =
        Cluster::with_model(|request| Completion::say(request.user_texts().join("+"))).start().await;
    let session = cluster.session("s").await;
    session.ask("a").await;
    session.ask("b").await;
    let transcript = cli(&cluster, "transcript s --ids").await.stdout;
    let first_reply = transcript.lines().filter_map(|line| line.strip_prefix("id ")).nth(1).unwrap().trim();
    assert_prints(&cli(&cluster, &format!("fork s --id early --at {first_reply}")).await, "early\n");
    assert_prints(&cli(&cluster, "prompt --session early c").await, "a+c");
    let whole = cli(&cluster, "fork s").await.stdout;
    assert_prints(&cli(&cluster, &format!("prompt --session {} d", whole.trim())).await, "a+b+d");
    assert_fails(&cli(&cluster, "fork s --at nothing").await, "MESSAGE_NOT_FOUND");
    assert!(cli(&cluster, "events early").await.stdout.contains(" forked "));
}

#[tokio::test]
async fn usage_totals_do_not_count_unknown_as_zero() {
    let counted = Completion::say("a").usage(Usage { input: 10, output: 3, cached: 4, reasoning: 0 });
    let cluster = Cluster::with_completions([counted.clone(), counted, Completion::say("b")]).start().await;
    for flags in ["known --subject u1", "mixed", "mixed", "unknown"] {
        assert!(cli(&cluster, &format!("prompt --session {flags} hi")).await.status.success());
    }
    for (filter, total) in [
        ("known", "total 10 3 4 ? 0 ? requests: 1"),
        ("--subject u1", "total 10 3 4 ? 0 ? requests: 1"),
        ("mixed", "total 10+? 3+? 4+? ? 0+? ? requests: 2"),
        ("unknown", "total ? ? ? ? ? ? requests: 1"),
        ("--since 2001-01-01", "total 20+? 6+? 8+? ? 0+? ? requests: 4"),
        ("--until 2001-01-01", "total 0 0 0 0 0 0 requests: 0"),
    ] {
        let table = cli(&cluster, &format!("usage {filter}")).await.stdout;
        assert_eq!(table.lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" "), total);
    }
    let records = json_lines(&cli(&cluster, "usage mixed --json").await.stdout);
    let inputs: Vec<_> = records.iter().map(|record| record["usage"]["inputTokens"].as_str()).collect();
    assert_eq!(inputs, [Some("10"), None]);
    let totals = &json_lines(&cli(&cluster, "usage mixed --total --json").await.stdout)[0];
    assert_eq!(totals["inputTokens"], json!({ "sum": 10, "unknownRequests": 1 }));
    assert_eq!(totals["cacheWriteTokens"], json!({ "sum": null, "unknownRequests": 2 }));
}
