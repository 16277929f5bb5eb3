//! `rewake budgets`, costs, and what the other commands say of a spent budget.

use rewake_scripted_model::Usage;

use super::{credentials::new_key, terminal::Terminal, *};

const PRICE: &str = "providers.local.models.scripted.price = { input = 3.0, output = 15.0 }";
/// It costs 0.00045.
const USED: Usage = Usage { input: 100, output: 10, cached: 0, reasoning: 0 };

/// Each turn makes two requests.
async fn start() -> Cluster {
    let model = |request: &ModelRequest| match request.follows_tool() {
        true => Completion::say("done").usage(USED),
        false => Completion::new().call("look", "{}").usage(USED),
    };
    Cluster::with_model(model).fixed_tool("look", ToolResponse::ok("seen")).config(PRICE).start().await
}

#[tokio::test]
async fn budgets_of_each_scope_are_set_listed_and_deleted() {
    let cluster = start().await;
    assert!(cli(&cluster, "budgets list").await.stderr.contains("no budget matches"));
    assert_prints(&cli(&cluster, "prompt --session s --subject u1 go").await, "done");
    let set = async |flags: &str| lines(&cli(&cluster, &format!("budgets set {flags}")).await).remove(1);
    assert_eq!(set("--subject u1 --tokens 2000").await, "subject in-all 2000 220 - 0.0009 - u1");
    assert_eq!(set("--session s --cost 0.25 --tokens 900").await, "session in-all 900 220 0.25 0.0009 - s");
    assert!(set("--each-subject --cost 1.5 --period day").await.starts_with("each-subject day - - 1.5 - "));
    let tenant = set("--tenant default --tokens 5000 --period month").await;
    assert!(tenant.starts_with("tenant month 5000 ") && tenant.ends_with("-01T00:00:00Z -"), "{tenant}");
    let scopes =
        async |flags: &str| labels(&cli(&cluster, &format!("budgets list{flags}")).await.stdout).join(" ");
    assert_eq!(scopes("").await, "SCOPE each-subject session subject tenant");
    let new = lines(&cli(&cluster, "budgets list --subject u2").await);
    assert!(new.len() == 3 && new.iter().any(|row| row.starts_with("subject day - 0 1.5 0 ")), "{new:?}");
    let binding = json_lines(&cli(&cluster, "budgets list --session s --json").await.stdout);
    assert!(binding.iter().any(|budget| budget["cost"] == "0.25"), "{binding:?}");
    for flags in
        ["--subject u1", "--subject u1", "--session s", "--each-subject --period day", "--tenant default"]
    {
        assert_prints(&cli(&cluster, &format!("budgets delete {flags}")).await, "");
    }
    assert_eq!(scopes("").await, "SCOPE tenant");
}

#[tokio::test]
async fn a_budget_needs_one_holder_and_a_plain_limit() {
    for (flags, explanation) in [
        ("--tokens 5", "--subject"),
        ("--subject u", "--tokens"),
        ("--subject u --session s --tokens 5", "cannot be used with"),
        ("--subject u --tokens -5", "--tokens"),
        ("--subject u --cost $5", "no sign or currency"),
        ("--subject u --cost 1,5", "such as 5 or 0.25"),
        ("--subject u --cost 5 --period week", "day, month"),
    ] {
        let (_socket, url) = dead_address();
        let args: Vec<&str> = ["budgets", "set", "--url", &url].into_iter().chain(flags.split(' ')).collect();
        assert_exits(&run(&args).await, USAGE, explanation);
    }
}

#[tokio::test]
async fn only_an_operator_sets_a_tenants_budget() {
    let cluster = Cluster::builder().config("auth.required = true").runners(0).recoveries(0).start().await;
    let tenant = new_key(&cluster.db, "acme", &["--scope", "manage"]).await;
    let operator = new_key(&cluster.db, "other", &["--scope", "operator"]).await;
    let with = async |key: &str, args: &[&str]| {
        Process::spawn("cli", cluster.command(args).env("REWAKE_API_KEY", key)).output().await
    };
    let set = ["budgets", "set", "--tenant", "acme", "--tokens", "7"];
    assert_fails(&with(&tenant, &set).await, "PERMISSION_DENIED");
    assert!(lines(&with(&operator, &set).await)[1].starts_with("tenant in-all 7 "));
    assert!(lines(&with(&tenant, &["budgets", "list"]).await)[1].starts_with("tenant in-all 7 "));
}

#[tokio::test]
async fn a_spent_budget_is_said_at_once_and_raising_it_lets_every_reader_go_on() {
    let cluster = start().await;
    lines(&cli(&cluster, "budgets set --subject u1 --tokens 100").await);
    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", "--subject", "u1", "go"]);
    assert!(prompt.logged("[waiting for a budget: ").await.contains("u1"));
    let wait = cluster.spawn_cli(&["wait", "s"]);
    wait.logged("[waiting for a budget: ").await;
    let mut chat = Terminal::run(cluster.command(&["chat", "--session", "s"]));
    chat.expect("[waiting for a budget: ").await;
    assert!(lines(&cli(&cluster, "sessions").await)[1].contains(" s go waits for a budget: "));
    let status = lines(&cli(&cluster, &format!("status --recovery-url {}", cluster.recovery(0).url())).await);
    assert!(status.contains(&"over budget 1".into()) && status.contains(&"signals 0".into()), "{status:?}");
    let pass = lines(&cli(&cluster, &format!("recover --recovery-url {}", cluster.recovery(0).url())).await);
    assert!(pass.contains(&"signals 0".into()), "{pass:?}");
    let refused = cli(&cluster, "prompt --session other --subject u1 go").await;
    assert_fails(&refused, "BUDGET_SPENT");
    assert!(!refused.stderr.contains("trying again"), "{}", refused.stderr);

    lines(&cli(&cluster, "budgets set --subject u1 --tokens 1000").await);
    assert_prints(&prompt.output().await, "done");
    assert_prints(&wait.output().await, "answered\n");
    chat.expect("done\n> ").await;
}

#[tokio::test]
async fn usage_has_exact_costs_by_group_and_an_unknown_one_is_not_zero() {
    let cluster = start().await;
    for flags in ["a --subject u1", "b --subject u1", "c --model local/free"] {
        assert_prints(&cli(&cluster, &format!("prompt --session {flags} go")).await, "done");
    }
    let table = lines(&cli(&cluster, "usage a").await);
    assert!(table[1].contains(" 0.00045 step ") && table[3].ends_with(" 0.0009 requests: 2"), "{table:?}");
    let costs = async |by: &str| {
        let table = lines(&cli(&cluster, &format!("usage --by {by}")).await);
        let cost = |line: &String| format!("{}={}", labels(line)[0], line.split(' ').nth(6).unwrap());
        table.iter().map(cost).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(costs("tree").await, "TREE=COST a=0.0009 b=0.0009 c=? total=0.0018+?");
    assert_eq!(costs("subject").await, "SUBJECT=COST ''=? u1=0.0018 total=0.0018+?");
    assert_eq!(costs("agent").await, "AGENT=COST default=0.0018+? total=0.0018+?");
    assert_eq!(costs("model").await, "MODEL=COST local/free=? local/scripted=0.0018 total=0.0018+?");
    assert!(costs("day").await.starts_with("DAY=COST 20"));
    let groups = json_lines(&cli(&cluster, "usage --by model --json").await.stdout);
    assert_eq!(groups[0]["cost"], json!({ "sum": null, "unknownRequests": 2 }));
    assert_eq!([&groups[1]["key"], &groups[1]["cost"]["sum"]], ["local/scripted", "0.0018"]);
}
