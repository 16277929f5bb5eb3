//! `rewake agents` and its commands.

use std::os::unix::fs::symlink;

use futures::StreamExt;
use tempfile::TempDir;

use super::*;

async fn start() -> Cluster {
    Cluster::with_model(|request| Completion::say(request.system.clone())).start().await
}

fn saying(system: &str) -> String {
    format!("model = 'local/scripted'\nsystem = '{system}'\n")
}

fn add_skill(folder: &TempDir, path: &str, name: &str) {
    fs::create_dir_all(folder.path().join(path)).unwrap();
    let manifest =
        format!("\u{feff}---\r\nname: {name}\r\ndescription: About {name}.\r\n---\r\nDo {name}.\r\n");
    write(folder, &format!("{path}/SKILL.md"), manifest);
}

#[tokio::test]
async fn an_agent_is_put_read_pinned_restored_and_deleted() {
    let (cluster, folder) = (start().await, tempfile::tempdir().unwrap());
    let (one, two) = (write(&folder, "1.toml", saying("One.")), write(&folder, "2.toml", saying("Two.")));
    for _ in 0..2 {
        assert_prints(&cli(&cluster, &format!("agents put poet {one} --actor Zoë")).await, "poet@1\n");
    }
    assert_fails(
        &cli(&cluster, &format!("agents put poet {two} --if-revision 0")).await,
        "REVISION_CONFLICT",
    );
    assert_prints(&cli(&cluster, &format!("agents put poet {two} --if-revision 1")).await, "poet@2\n");
    assert_eq!(
        lines(&cli(&cluster, "agents").await)[1..],
        ["default operator - local/scripted 0", "poet tenant 2 local/scripted 0"]
    );
    assert_prints(&cli(&cluster, "agents get poet").await, &saying("Two."));
    assert_prints(&cli(&cluster, "agents get poet --revision 1").await, &saying("One."));
    assert_prints(&cli(&cluster, "prompt --session new --agent poet hi").await, "Two.");
    assert_prints(&cli(&cluster, "prompt --session pinned --agent poet@1 hi").await, "One.");

    assert_fails(&cli(&cluster, "agents delete poet --if-revision 1").await, "REVISION_CONFLICT");
    assert_prints(&cli(&cluster, "agents delete poet").await, "");
    assert_fails(&cli(&cluster, "agents get poet").await, "AGENT_NOT_FOUND");
    assert_fails(&cli(&cluster, "agents get poet --revision 3").await, "deleted");
    assert_prints(&cli(&cluster, "agents restore poet 1").await, "poet@4\n");
    assert_prints(&cli(&cluster, "agents get poet").await, &saying("One."));
    let table = lines(&cli(&cluster, "agents revisions poet").await);
    assert_eq!(labels(&table.join("\n")), ["REVISION", "4", "3", "2", "1"]);
    assert!(table[2].ends_with(" delete - -") && table[4].ends_with(" put - 'Zoë'"), "{table:?}");
    assert_eq!(json_lines(&cli(&cluster, "agents revisions poet --json").await.stdout)[1]["deleted"], true);
}

#[tokio::test]
async fn a_definition_is_read_as_editors_save_it_and_from_stdin() {
    let (cluster, folder) = (start().await, tempfile::tempdir().unwrap());
    let plain = "model = 'local/scripted'\nsystem = \"\"\"\nÉcris.\nBien.\"\"\"";
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        let file = write(&folder, "my agent.toml", bytes);
        assert_prints(&cluster.cli(&["agents", "put", "poet", &file]).await, "poet@1\n");
    }
    let mut from_stdin = cluster.command(&["agents", "put", "poet", "-"]);
    assert_prints(
        &Process::spawn_with_input("cli", &mut from_stdin, plain.into()).output().await,
        "poet@1\n",
    );
    assert_prints(&cli(&cluster, "prompt --session s --agent poet hi").await, "Écris.\nBien.");
}

#[tokio::test]
async fn skills_are_uploaded_from_beside_the_file_with_nothing_private() {
    let (cluster, folder) = (start().await, tempfile::tempdir().unwrap());
    add_skill(&folder, "skills/poems/haiku", "haiku");
    add_skill(&folder, "skills/node_modules/litter", "litter");
    add_skill(&folder, "more/haiku", "senryu");
    let private = write(&folder, "skills/private.txt", "not a skill's");
    write(&folder, "more/haiku/.env", "KEY=1");
    write(&folder, "more/haiku/big.txt", "x".repeat(5 << 20));
    write(&folder, "more/haiku/logo.png", b"\x89PNG\0");
    symlink(private, folder.path().join("more/haiku/outside.txt")).unwrap();
    symlink("SKILL.md", folder.path().join("more/haiku/README.md")).unwrap();
    let file = write(&folder, "agent.toml", saying("Rhyme.") + "skills = ['skills', 'more/haiku']");

    let put = cluster.cli(&["agents", "put", "poet", &file]).await;
    assert_prints(&put, "poet@1\n");
    assert!(put.stderr.contains("outside.txt: it is no file in the skill's folder"), "{}", put.stderr);
    let got = json_lines(&cli(&cluster, "agents get poet --json").await.stdout).remove(0);
    let mut paths: Vec<String> = serde_json::from_value(got["skillPaths"].clone()).unwrap();
    paths.sort();
    assert_eq!(
        paths.join(" "),
        "haiku-2/README.md haiku-2/SKILL.md haiku-2/big.txt haiku-2/logo.png haiku/SKILL.md"
    );
    let system = cli(&cluster, "prompt --session s --agent poet@1 --skill senryu").await.stdout;
    assert!(system.contains("About haiku.") && system.contains("About senryu."), "{system}");
    assert!(cluster.model.requests().nth(0).await.json.to_string().contains("Do senryu."));
    let mut chat = cluster.command(&["chat", "--session", "s"]);
    let listed = Process::spawn_with_input("cli", &mut chat, "/skill\n".into()).output().await;
    assert_eq!(labels(&listed.stdout), ["haiku", "senryu"]);
}

#[tokio::test]
async fn a_mistake_in_a_definition_is_named_and_nothing_is_put() {
    let (cluster, folder) = (start().await, tempfile::tempdir().unwrap());
    fs::create_dir(folder.path().join("empty")).unwrap();
    fs::create_dir(folder.path().join("misnamed")).unwrap();
    write(&folder, "misnamed/SKILL.md.txt", "");
    add_skill(&folder, "large", "large");
    for index in 0..5 {
        write(&folder, &format!("large/{index}.txt"), "x".repeat(1 << 20));
    }
    for (more, explanation) in [
        (&b"tools = ["[..], "agent.toml:3: invalid TOML"),
        (b"description = '\xe9'", "save it as UTF-8"),
        (b"[agents.poet]", "with no [agents.NAME]"),
        (b"skills = 'skills'", "expected a list of folders"),
        (b"skills = ['nowhere']", "nowhere: No such file"),
        (b"skills = ['empty']", "expected a skill"),
        (b"skills = ['misnamed']", "expected the name SKILL.md"),
        (b"skills = ['large']", "bytes of text in all"),
        (b"colour = 'red'", "colour"),
        (b"tools = ['nothing']", "\"nothing\""),
    ] {
        let file = write(&folder, "agent.toml", [saying("").as_bytes(), more].concat());
        assert_fails(&cluster.cli(&["agents", "put", "poet", &file]).await, explanation);
    }
    assert_fails(&cli(&cluster, "agents put poet nothing.toml").await, "cannot read nothing.toml");
    assert_exits(&cli(&cluster, "agents restore poet 0").await, USAGE, "<N>");
    assert_eq!(labels(&cli(&cluster, "agents").await.stdout), ["AGENT", "default"]);
}

#[tokio::test]
async fn the_list_has_every_page_and_says_why_an_agent_cannot_run() {
    let cluster = Cluster::builder().config("providers.local.models.big.variants.cool.temperature = 0.25");
    let cluster = cluster.runners(0).recoveries(0).start().await;
    let put = async |index: usize| {
        let definition = "model = 'local/big'\nvariant = 'cool'".into();
        let request = v1::PutAgentRequest { name: format!("own{index}"), definition, ..Default::default() };
        cluster.admission(0).admission_client().put_agent(request).await.unwrap();
    };
    // All at once, the last could wait too long for a connection to the database.
    futures::stream::iter(0..101).for_each_concurrent(20, put).await;
    assert_eq!(json_lines(&cli(&cluster, "agents --json").await.stdout).len(), 102);
    let config = fs::read_to_string(cluster.config_path()).unwrap();
    fs::write(cluster.config_path(), config.replace("cool", "warm")).unwrap();
    cluster.restart(&cluster.admission(0)).await;
    let table = lines(&cli(&cluster, "agents").await);
    assert_eq!(table[2], "own0 tenant 1 - -");
    assert!(table[3].starts_with("cannot run: ") && table[3].contains("cool"), "{}", table[3]);
}
