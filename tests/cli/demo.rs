use std::io::Write;

use super::*;

fn start_demo(scratch: &Path) -> Process {
    Process::spawn("demo", rewake().arg("demo").env("TMPDIR", scratch).env("REWAKE_LOG", "off"))
}

#[tokio::test]
async fn the_demo_shows_a_second_runner_finishing_the_turn_and_cleans_up() {
    let scratch = tempfile::tempdir().unwrap();
    let output = start_demo(scratch.path()).output().await;
    assert!(output.status.success(), "{}", output.stderr);
    let story =
        ["scripted", "calls refund", "SIGKILL", "takes the session", "three days", "ran once", "rewake dev"];
    story.into_iter().fold(output.stdout.as_str(), |rest, next| {
        rest.split_once(next).unwrap_or_else(|| panic!("{next:?} is missing or out of order")).1
    });
    let seconds = output.stdout.split_once("took over ").unwrap().1.split_once(' ').unwrap().0;
    assert!(seconds.parse::<f64>().unwrap() < 6.0, "a lease of 10 s may have run out in {seconds} s");
    assert!(output.stdout.contains("runner A") && output.stdout.contains("runner B"));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    eventually("its processes to exit", async || processes_in(scratch.path()).is_empty()).await;
}

#[tokio::test]
async fn a_demo_that_is_killed_leaves_no_process_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let demo = start_demo(scratch.path());
    demo.printed("takes the session").await;
    assert!(!cfg!(target_os = "linux") || !processes_in(scratch.path()).is_empty());
    demo.kill().await;
    eventually("its processes to exit", async || processes_in(scratch.path()).is_empty()).await;
}

#[tokio::test]
async fn the_demo_with_a_console_has_sessions_to_explore_and_a_runner_to_kill() {
    let (scratch, (keys, mut keyboard)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    let mut command = rewake();
    command.args(["demo", "--console", "--listen", "127.0.0.1:0"]).env("TMPDIR", scratch.path());
    let demo = Process::spawn_reading("demo", &mut command, keys.into());
    let word_after = async |text: &str| {
        eventually(text, async || {
            demo.stdout().split_once(text).is_some_and(|(_, rest)| rest.contains('\n'))
        })
        .await;
        demo.stdout().split_once(text).unwrap().1.split_whitespace().next().unwrap().to_owned()
    };
    let (site, url) = (word_after("The console is at ").await, word_after(" --url ").await);
    let cli = async |line: &str| run(&Vec::from_iter(line.split(' ').chain(["--url", &url]))).await;
    for (filter, count) in [
        ("--status quarantined", 1),
        ("--outcome failed", 1),
        ("--waits-for reply", 2),
        ("--waits-for budget", 1),
        ("--of which-tea", 2),
    ] {
        assert_eq!(lines(&cli(&format!("sessions --json {filter}")).await).len(), count, "{filter}");
    }
    assert!(labels(&cli("transcript order-1042").await.stdout).contains(&"summary"));
    assert!(get(&format!("{site}/inbox"), &[]).await.1.contains("$42.00"));
    assert!(cli("prompt --session mine Hello").await.stdout.contains("scripted"));
    assert_prints(&cli("retry invoice").await, "invoice\n");
    assert_prints(&cli("wait invoice").await, "answered\n");

    // Enter kills the runner of any turn, and one schedule starts a turn every quarter of an hour.
    for schedule in ["stock-check", "weekly-sales"] {
        lines(&cli(&format!("schedules pause {schedule}")).await);
    }
    eventually("the scheduled turns to end", async || {
        let sessions = lines(&cli("sessions").await);
        !sessions.iter().any(|row| row.starts_with("due ") || row.starts_with("running "))
    })
    .await;
    keyboard.write_all(b"\n").unwrap();
    let story = word_after(&format!("{site}/sessions/")).await;
    let steps = async || cli(&format!("events {story} --json")).await.stdout.matches("stepStarted").count();
    eventually("the story", async || steps().await == 1).await;
    keyboard.write_all(b"\n").unwrap();
    demo.printed("SIGKILL").await;
    eventually("the takeover", async || steps().await == 2).await;

    drop(keyboard);
    assert_eq!(get(&format!("{site}/sessions/{story}"), &[]).await.0, 200);
    demo.signal(Signal::SIGINT);
    assert!(demo.exit().await.success());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    eventually("its processes to exit", async || processes_in(scratch.path()).is_empty()).await;
}
