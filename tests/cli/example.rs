use std::process::Command;

use rewake_scripted_model::ScriptedModel;

use super::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/support-agent");

fn agent(request: &ModelRequest) -> Completion {
    let refund =
        |cents: u32| Completion::new().call("refund_order", json!({ "number": 1042, "cents": cents }));
    match request.tool_results()[..] {
        [] => Completion::new().call("find_order", json!({ "number": 1042 })),
        [order] if order.contains(r#""paid_cents": 3500"#) => refund(3500),
        [_, feedback] if feedback.contains("Offer half.") => refund(1750),
        [.., last] => Completion::say(last),
    }
}

async fn announced(process: &Process, words: &str) -> String {
    process.logged(words).await.replace(words, "")
}

#[tokio::test]
async fn the_support_agent_refunds_what_was_approved_after_a_restart() {
    let (folder, db) = (tempfile::tempdir().unwrap(), Database::new().await);
    let model = ScriptedModel::start(agent).await.unwrap();
    let shop =
        Process::spawn("shop", Command::new("python3").args(["shop.py", "--port", "0"]).current_dir(EXAMPLE));
    let config = fs::read_to_string(format!("{EXAMPLE}/rewake.toml")).unwrap();
    let config = config
        .replace("http://127.0.0.1:8080/v1", &model.base_url())
        .replace("http://127.0.0.1:9000", &announced(&shop, "The shop is at ").await);
    assert!(!config.contains(":8080/") && !config.contains(":9000/"), "{config}");
    let config = write(&folder, "rewake.toml", config);
    let start = async || {
        let args = ["dev", "--config", &config, "--listen", "127.0.0.1:0", "--database-url", &db.url];
        let dev = Process::spawn("dev", rewake().args(args));
        let url = announced(&dev, "Rewake is ready at ").await;
        (dev, url)
    };
    let cli = |url: &str, args: &[&str]| Process::spawn("cli", rewake().args(args).env("REWAKE_URL", url));
    let prompt = ["prompt", "--session", "ticket-1", "--id", "1", "The teapot in order 1042 arrived broken."];

    let (dev, url) = start().await;
    let customer = cli(&url, &prompt);
    let request = announced(&customer, "  rewake approve ticket-1 ").await;
    customer.logged(r#"  {"number":1042,"cents":3500}"#).await;
    let declined = cli(&url, &["decline", "--feedback", "Offer half.", "ticket-1", &request]);
    assert_prints(&declined.output().await, "declined\n");
    assert_exits(
        &cli(&url, &["wait", "ticket-1"]).output().await,
        NEEDS_REPLY,
        r#"{"number":1042,"cents":1750}"#,
    );
    customer.kill().await;
    dev.kill().await;

    let (_dev, url) = start().await;
    let open = json_lines(&cli(&url, &["requests", "--json"]).output().await.stdout);
    assert_eq!((open.len(), shop.stdout().as_str()), (1, ""));
    let approved = cli(&url, &["approve", "ticket-1", open[0]["id"].as_str().unwrap()]);
    assert_prints(&approved.output().await, "approved\n");
    let order = r#"{"item": "Teapot", "status": "delivered", "paid_cents": 3500, "refunded_cents": 1750}"#;
    assert_prints(&cli(&url, &prompt).output().await, order);
    shop.printed("\n").await;
    assert_eq!(shop.stdout(), "refunded 1750 cents for the Teapot\n");
}
