//! Runs the tutorial's commands, and compares what they print with the page.

use std::{env, process::Command};

use rewake_scripted_model::ScriptedModel;

use super::*;

const PAGE: &str = include_str!("../../docs/tutorial.md");
const INSTALL: &str = "cargo install --locked --path .\n";
const READY: &str = "Rewake is ready at ";
const SHOP_READY: &str = "The shop is on port ";

fn model(request: &ModelRequest) -> Completion {
    match (&request.user_texts()[..], &request.tool_results()[..]) {
        (["My name is Ada."], []) => Completion::say("Hello, Ada."),
        (["My name is Ada.", "What is my name?"], []) => Completion::say("Your name is Ada."),
        (["How much sencha is left?"], []) => Completion::new().call("count", json!({ "item": "sencha" })),
        (["Order 10 tins of sencha."], []) => {
            Completion::new().call("order", json!({ "item": "sencha", "tins": 10 }))
        }
        (_, [result]) => Completion::say(format!("We have {result}.")),
        _ => Completion::error(400, "the tutorial has no such prompt"),
    }
}

/// The reader's three terminals. Only addresses differ from the page, so that tests can run side by side.
struct Reader {
    dev: Option<Process>,
    shop: Option<Process>,
    model_url: String,
    rewake_url: String,
    shop_port: String,
    request: String,
    folder: tempfile::TempDir,
}

impl Reader {
    /// The shell gives way to the last command, so that a signal reaches it.
    fn type_in(&self, commands: &str) -> Process {
        let commands = commands.replace("9000", &self.shop_port).replace("REQUEST", &self.request);
        // Last, since the model's port may contain 9000.
        let commands = commands.replace("http://127.0.0.1:8080/v1", &self.model_url);
        let (first, last) = commands.trim_end().rsplit_once('\n').unwrap_or(("", commands.trim_end()));
        let installed = Path::new(rewake().get_program()).parent().unwrap().display().to_string();
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{first}\nexec {last}")]).current_dir(&self.folder).env_clear();
        shell.env("PATH", format!("{installed}:{}", env::var("PATH").unwrap()));
        Process::spawn("tutorial", shell.env("REWAKE_URL", &self.rewake_url))
    }

    async fn stop_dev(&mut self) {
        if let Some(dev) = self.dev.take() {
            dev.signal(Signal::SIGINT);
            assert!(dev.exit().await.success());
        }
    }

    async fn start_dev(&mut self, commands: &str) {
        self.stop_dev().await;
        let dev = self.type_in(&format!("{} --listen 127.0.0.1:0", commands.trim_end()));
        self.rewake_url = dev.logged(READY).await.replace(READY, "");
        self.dev = Some(dev);
    }

    async fn start_shop(&mut self, commands: &str) {
        let shop = self.type_in(commands);
        shop.printed("\n").await;
        self.shop_port = shop.stdout().trim_end().strip_prefix(SHOP_READY).unwrap().into();
        self.shop = Some(shop);
    }

    /// What the terminal shows, with `REQUEST` for the request's id.
    async fn run(&mut self, commands: &str) -> String {
        let output = self.type_in(&format!("exec 2>&1\n{commands}")).output().await;
        let expected_code = if output.stdout.contains("needs-reply") { NEEDS_REPLY } else { 0 };
        assert_eq!(output.status.code(), Some(expected_code), "{commands}{}", output.stdout);
        match output.stdout.split_whitespace().find(|word| word.starts_with("req_")) {
            Some(id) => {
                self.request = id.into();
                output.stdout.replace(id, "REQUEST")
            }
            None => output.stdout,
        }
    }
}

#[tokio::test]
async fn the_tutorial_works_as_it_is_written() {
    let model = ScriptedModel::start(model).await.unwrap();
    let mut reader = Reader {
        dev: None,
        shop: None,
        model_url: model.base_url(),
        rewake_url: String::new(),
        shop_port: "0".into(),
        request: String::new(),
        folder: tempfile::tempdir().unwrap(),
    };
    let mut blocks = PAGE.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    assert_eq!(blocks.next(), Some(("sh", INSTALL)));

    while let Some((language, commands)) = blocks.next() {
        assert_eq!(language, "sh", "{commands}");
        match commands.lines().last().unwrap() {
            last if last.starts_with("rewake dev ") => reader.start_dev(commands).await,
            last if last.starts_with("python3 ") => reader.start_shop(commands).await,
            _ => {
                let shown = blocks.next().expect("the page shows what each command prints").1;
                assert_eq!(reader.run(commands).await.trim_end(), shown.trim_end(), "{commands}");
            }
        }
    }

    assert_eq!(reader.shop.as_ref().unwrap().log().matches("POST /order").count(), 1);
    assert_eq!(model.violations(), [""; 0]);
    reader.stop_dev().await;
}
