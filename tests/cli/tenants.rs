//! One key for many tenants.

use super::{credentials::new_key, *};

#[tokio::test]
async fn a_key_for_any_tenant_acts_in_the_one_that_is_named_and_no_other_key_does() {
    let cluster = Cluster::builder().config("auth.required = true").start().await;
    let staff = new_key(&cluster.db, "staff", &["--scope", "read,prompt,manage,any-tenant"]).await;
    let operator = new_key(&cluster.db, "staff", &["--scope", "read,operator"]).await;
    let customer = new_key(&cluster.db, "åcme", &["--scope", "read,manage"]).await;
    let with = async |key: &str, tenant: &str, line: &str| {
        let mut command = cluster.command(&Vec::from_iter(line.split(' ')));
        command.env("REWAKE_API_KEY", key).env("REWAKE_TENANT", tenant);
        Process::spawn("cli", command.env("REWAKE_RECOVERY_URL", cluster.recovery(0).url())).output().await
    };

    assert_prints(&with(&staff, "other", "prompt --tenant åcme --session s hi").await, "re: hi");
    assert_prints(&with(&customer, "åcme", "wait s").await, "answered\n");
    assert_prints(&with(&staff, "åcme", "wait s").await, "answered\n");
    assert_fails(&with(&staff, "", "wait s").await, "SESSION_NOT_FOUND");
    assert_exits(&with(&staff, "åcme", "delete s --tenant ").await, USAGE, "--tenant");
    assert_prints(&with(&staff, "", "tenants").await, "staff\nåcme\n");
    let identity = lines(&with(&staff, "åcme", "whoami").await);
    assert_eq!([&identity[0], &identity[2]], ["tenant åcme", "scopes read,prompt,manage,any-tenant"]);
    assert!(identity[1].starts_with("key key_") && identity[1].ends_with(" my app"), "{identity:?}");
    for line in ["wait s --tenant åcme", "tenants"] {
        assert_fails(&with(&operator, "", line).await, "any-tenant");
    }
    // Recovery spans all tenants, so the variable is not in its way.
    assert!(with(&operator, "åcme", "status").await.status.success());
    assert_fails(&with(&operator, "åcme", "quarantine discard s").await, "not quarantined");

    lines(&with(&staff, "", "budgets set --tenant åcme --subject ada --tokens 7").await);
    assert!(lines(&with(&customer, "", "budgets list").await)[1].starts_with("subject in-all 7 "));
    // The variable alone never sets a limit for a whole tenant.
    assert_exits(&with(&staff, "åcme", "budgets set --tokens 7").await, USAGE, "--subject");
}

#[tokio::test]
async fn a_suggested_command_keeps_the_tenant() {
    let cluster =
        Cluster::with_completions([Completion::new().call("question", json!({ "question": "Why?" }))]);
    let cluster = cluster.config("agents.default.tools = ['question']").start().await;
    lines(&cli(&cluster, "prompt --tenant acme --session s --detach hi").await);
    assert_exits(&cli(&cluster, "wait --tenant acme s").await, NEEDS_REPLY, "rewake answer --tenant acme ");
    assert_eq!(lines(&cli(&cluster, "whoami").await)[..2], ["tenant default", "key none is required"]);
}
