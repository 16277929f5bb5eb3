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
