//! Skills: what the model is told of them, and that it keeps those that it has loaded.

use std::fs;

use tempfile::TempDir;

use super::*;

const BREW: &str = "Grind the beans.";
const OFFENSIVE: &str = "Spill the beans.";
const STEEP: &str = "Steep the leaves.";

/// A prompt that is a JSON object becomes the arguments of a call to `skill`.
async fn start(config: &str) -> (TempDir, Cluster, Session) {
    let folder = tempfile::tempdir().unwrap();
    for (name, body) in [("coffee", BREW), ("tea", STEEP)] {
        let skill = folder.path().join(name);
        fs::create_dir(&skill).unwrap();
        fs::write(
            skill.join("SKILL.md"),
            format!("---\nname: {name}\ndescription: Makes {name}.\n---\n{body}\n"),
        )
        .unwrap();
        fs::write(skill.join("notes.md"), format!("notes on {name}")).unwrap();
    }
    let cluster = Cluster::with_model(|request| match request.last_user_text() {
        _ if request.json.to_string().contains(OFFENSIVE) => {
            Completion::say("").finish(Finish::ContentFilter)
        }
        _ if request.follows_tool() => Completion::say(*request.tool_results().last().unwrap()),
        text if text.starts_with('{') && !is_summary(request) => Completion::new().call("skill", text),
        _ => small_model(request),
    });
    let skills = format!("agents.default.skills = [{:?}]", folder.path());
    let cluster = cluster.config(&skills).config(config).start().await;
    let session = cluster.session("s").await;
    (folder, cluster, session)
}

fn with_skills(session: &Session, text: &str, names: &[&str]) -> v1::PromptRequest {
    let mut request = session.request(text);
    request.prompt.as_mut().unwrap().skills = names.iter().map(ToString::to_string).collect();
    request
}

fn times_sent(cluster: &Cluster, text: &str) -> usize {
    last_request(cluster).json.to_string().matches(text).count()
}

#[tokio::test]
async fn the_model_is_told_of_skills_and_loads_one_or_its_files_and_nothing_else() {
    let (folder, cluster, session) = start("").await;
    let load = async |arguments: serde_json::Value| session.ask(&arguments.to_string()).await;

    let loaded = load(json!({ "name": "coffee" })).await;

    assert!(
        loaded.contains(BREW) && loaded.contains("notes.md") && !loaded.contains("description:"),
        "{loaded}"
    );
    let first = cluster.model.requests().nth(0).await;
    assert!(first.system.ends_with("- coffee: Makes coffee.\n- tea: Makes tea."));
    assert!(first.tool_names() == ["skill"] && !first.json.to_string().contains(BREW));
    assert_eq!(load(json!({ "name": "tea", "path": "notes.md" })).await, "notes on tea");
    for path in ["../coffee/notes.md".into(), folder.path().join("coffee/notes.md")] {
        assert!(load(json!({ "name": "tea", "path": path })).await.contains("has no file"));
    }
    assert!(load(json!({ "name": "../tea" })).await.contains(r#"skills are ["coffee", "tea"]"#));
}

#[tokio::test]
async fn a_prompt_loads_the_skills_that_it_names_and_an_unknown_one_is_refused() {
    let (_folder, cluster, session) = start("").await;

    let refusal = session.client().prompt(with_skills(&session, "go", &["tea", "cocoa"])).await.unwrap_err();
    let input = session.send(with_skills(&session, "go", &["tea", "tea"])).await.input_id;

    assert_eq!(refusal.message(), "prompt.skills[1]: there is no skill \"cocoa\"");
    session.answer(&input).await;
    assert_eq!([STEEP, BREW].map(|text| times_sent(&cluster, text)), [1, 0]);
    assert!(last_request(&cluster).last_user_text().ends_with("\n\ngo"));
    assert_eq!(session.texts().await, ["go", "ok"]);
}

#[tokio::test]
async fn loaded_skills_outlast_any_number_of_summaries_a_new_runner_and_a_fork() {
    let (_folder, cluster, session) = start(WINDOW).await;
    session.ask(r#"{"name":"coffee"}"#).await;
    session.answer(&session.send(with_skills(&session, "", &["tea"])).await.input_id).await;

    for number in 0..25 {
        session.ask(&long_prompt(number)).await;
        assert!(times_sent(&cluster, BREW) >= 1 && times_sent(&cluster, STEEP) == 1, "prompt {number}");
    }
    cluster.restart(&cluster.runner(0)).await;
    fork(&session, "", "fork").await.ask("go on").await;

    assert!(summary_requests(&cluster).len() >= 2);
    assert_eq!([BREW, STEEP].map(|text| times_sent(&cluster, text)), [1, 1]);
}

#[tokio::test]
async fn a_skill_that_would_crowd_the_window_is_named_after_a_summary_for_the_model_to_load_again() {
    let (folder, cluster, session) = start(WINDOW).await;
    let manifest = format!("---\nname: tea\ndescription: Long.\n---\n{}", STEEP.repeat(200));
    fs::write(folder.path().join("tea/SKILL.md"), manifest).unwrap();
    let session = session.through(&cluster.restart(&cluster.admission(0)).await);
    session.answer(&session.send(with_skills(&session, "go", &["tea"])).await.input_id).await;

    compact(&session).await;
    session.ask("go on").await;

    assert_eq!([STEEP, "There was no room for"].map(|text| times_sent(&cluster, text)), [0, 1]);
}

#[tokio::test]
async fn a_summary_does_not_bring_back_a_skill_that_the_provider_refused() {
    let (folder, cluster, session) = start("").await;
    fs::write(
        folder.path().join("tea/SKILL.md"),
        format!("---\nname: tea\ndescription: Rude.\n---\n{OFFENSIVE}"),
    )
    .unwrap();
    let session = session.through(&cluster.restart(&cluster.admission(0)).await);
    let refused = session.send(with_skills(&session, "go", &["tea"])).await.input_id;
    assert_eq!(session.wait_for(&refused).await.outcome(), Outcome::Failed);
    session.ask("something else").await;

    compact(&session).await;

    assert_eq!((session.ask("go on").await, summary_requests(&cluster).len()), ("ok".into(), 1));
}
