//! What the shop's customers and staff do before the console opens. All of it goes through the API.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rewake_api::v1::{self, BudgetPeriod, BudgetScope, Outcome, reply, schedule};
use rewake_cli::client::{Connection, Services};
use tokio::time::sleep;

use super::servers::{MAX_CRASHES, Servers};
use crate::commands::demo::stage::Stage;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How far a completion gets before it is cut short.
const FIRST_WORDS: Duration = Duration::from_millis(300);
const SALES: &str = "tea,january,february,march\nsencha,126,137,149\nassam,103,101,101\noolong,59,57,55\n";
/// The revisions of the tenant's own agent, oldest first.
const SOMMELIER: [&str; 3] = [
    "model = \"main/small\"\nsystem = \"You recommend teas.\"\n",
    "model = \"main/small\"\ndescription = \"Recommends teas.\"\nsystem = \"\"\"\nYou recommend teas.\n\
     Ask what the customer likes before you suggest one.\"\"\"\ntools = [\"question\"]\n",
    "model = \"main/large\"\ndescription = \"Recommends teas.\"\nsystem = \"\"\"\nYou recommend teas.\n\
     Ask what the customer likes before you suggest one.\nNever suggest a tea that is sold out.\"\"\"\n\
     tools = [\"question\", \"check_stock\"]\n",
];

pub struct Customers {
    admission: Connection,
    recovery: Connection,
}

/// One session.
struct Chat<'a> {
    connection: &'a Connection,
    id: String,
}

impl Customers {
    pub fn new(services: &Services) -> Result<Self> {
        Ok(Self { admission: services.admission()?, recovery: services.recovery()? })
    }

    pub async fn write(&self, stage: &mut Stage, servers: &Servers) -> Result<()> {
        // First and alone, since a kill strikes every session on its runner.
        tokio::try_join!(self.lose_runners(stage, servers), self.make_agent())?;
        tokio::try_join!(
            self.ask_and_be_summarised(),
            self.get_a_refund(),
            self.wait_for_people(),
            self.attach_a_file(),
            self.meet_mishaps(),
            self.spend_a_budget(),
            self.change_their_mind(),
            self.make_schedules(),
        )?;
        let chat = self.chat("which-tea", "mei", "").await?;
        chat.ask("Could you compare sencha and assam for me?", Outcome::Answered).await?;
        self.until_deliveries_have_failed().await?;
        servers.mend_webhook();
        Ok(())
    }

    /// Returns the session's id.
    pub async fn ask_for_a_story(&self) -> Result<String> {
        let chat = self.chat("", "ada", "").await?;
        chat.send("Tell me a story while my tea steeps.", Vec::new()).await?;
        Ok(chat.id)
    }

    async fn lose_runners(&self, stage: &mut Stage, servers: &Servers) -> Result<()> {
        let scenes = [
            ("bedtime", "jonas", "Tell me a story about a tea house.", MAX_CRASHES, Outcome::Quarantined),
            ("first-pot", "priya", "How should I brew sencha?", 1, Outcome::Answered),
        ];
        for (id, subject, text, kills, outcome) in scenes {
            let (chat, first) = (self.chat(id, subject, "").await?, servers.model.requests().count());
            chat.send(text, Vec::new()).await?;
            for request in first..first + kills {
                servers.model.requests().nth(request).await;
                sleep(FIRST_WORDS).await;
                stage.kill_busy_runner().await?.context("no runner held the session")?;
            }
            chat.expect(outcome).await?;
        }
        Ok(())
    }

    async fn make_agent(&self) -> Result<()> {
        for definition in SOMMELIER {
            let request = v1::PutAgentRequest {
                name: "sommelier".into(),
                definition: definition.into(),
                ..Default::default()
            };
            self.admission.admission().put_agent(request).await?;
        }
        Ok(())
    }

    async fn ask_and_be_summarised(&self) -> Result<()> {
        let chat = self.chat("order-1042", "ada", "").await?;
        chat.ask("Where is my order 1042?", Outcome::Answered).await?;
        chat.ask("Last time the sencha came out bitter. What did I do wrong?", Outcome::Answered).await?;
        self.admission.admission().compact(v1::CompactRequest { session_id: chat.id.clone() }).await?;
        chat.wait().await?;
        chat.ask("That helped, thank you!", Outcome::Answered).await.map(drop)
    }

    async fn get_a_refund(&self) -> Result<()> {
        let chat = self.chat("refund-1017", "noor", "").await?;
        let asked = chat
            .ask("Two tins of order 1017 arrived dented. Can I have a refund?", Outcome::NeedsReply)
            .await?;
        for request in asked.requests {
            let reply = Some(v1::Reply { kind: Some(reply::Kind::Approve(v1::Approve::default())) });
            let request = v1::ReplyRequest {
                session_id: chat.id.clone(),
                request_id: request.id,
                reply,
                ..Default::default()
            };
            self.admission.admission().reply(request).await?;
        }
        chat.expect(Outcome::Answered).await.map(drop)
    }

    async fn wait_for_people(&self) -> Result<()> {
        let chat = self.chat("refund-1088", "jonas", "").await?;
        chat.ask("Order 1088 never came. Please refund it.", Outcome::NeedsReply).await?;
        let chat = self.chat("birthday", "mei", "sommelier").await?;
        chat.ask("I need a gift for my father's birthday.", Outcome::NeedsReply).await.map(drop)
    }

    async fn attach_a_file(&self) -> Result<()> {
        let chat = self.chat("first-quarter", "priya", "").await?;
        let file = v1::File {
            name: "sales.csv".into(),
            mime_type: "text/csv".into(),
            data: SALES.into(),
            ..Default::default()
        };
        chat.send("What do these sales tell you?", vec![file]).await?;
        chat.expect(Outcome::Answered).await?;
        chat.ask("How much is in stock?", Outcome::Answered).await.map(drop)
    }

    /// One turn fails, and one is answered by the fallback model.
    async fn meet_mishaps(&self) -> Result<()> {
        let chat = self.chat("invoice", "noor", "").await?;
        chat.ask("Can I get an invoice for my company?", Outcome::Failed).await?;
        let chat = self.chat("cafe", "lucas", "").await?;
        chat.ask("Do you have wholesale prices for cafés?", Outcome::Answered).await.map(drop)
    }

    async fn spend_a_budget(&self) -> Result<()> {
        let each = v1::Budget {
            scope: BudgetScope::EachSubject.into(),
            period: BudgetPeriod::Day.into(),
            cost: "2.50".into(),
            ..Default::default()
        };
        let trial = v1::Budget {
            scope: BudgetScope::Subject.into(),
            id: "tomas".into(),
            tokens: Some(200),
            ..Default::default()
        };
        for budget in [each, trial] {
            self.admission
                .admission()
                .set_budget(v1::SetBudgetRequest { budget: Some(budget), ..Default::default() })
                .await?;
        }
        let chat = self.chat("order-1101", "tomas", "").await?;
        chat.ask("Has order 1101 shipped yet?", Outcome::OverBudget).await.map(drop)
    }

    async fn change_their_mind(&self) -> Result<()> {
        let chat = self.chat("never-mind", "lucas", "").await?;
        chat.send("Do you know a good story?", Vec::new()).await?;
        sleep(5 * FIRST_WORDS).await;
        self.admission
            .admission()
            .interrupt(v1::InterruptRequest { session_id: chat.id.clone(), ..Default::default() })
            .await?;
        chat.wait().await.map(drop)
    }

    async fn make_schedules(&self) -> Result<()> {
        let schedules = [
            ("weekly-sales", "30 8 * * MON", "Sum up last week's sales."),
            ("stock-check", "*/15 * * * *", "Check the stock of our best sellers."),
        ];
        for (name, cron, text) in schedules {
            let schedule = v1::Schedule {
                name: name.into(),
                when: Some(schedule::When::Cron(cron.into())),
                time_zone: "Europe/Berlin".into(),
                prompt: Some(v1::Prompt { text: text.into(), ..Default::default() }),
                target: Some(schedule::Target::NewSession(v1::SessionTemplate::default())),
                ..Default::default()
            };
            self.admission
                .admission()
                .put_schedule(v1::PutScheduleRequest { schedule: Some(schedule) })
                .await?;
            self.admission
                .admission()
                .run_schedule(v1::RunScheduleRequest { name: name.into(), ..Default::default() })
                .await?;
        }
        Ok(())
    }

    async fn until_deliveries_have_failed(&self) -> Result<()> {
        loop {
            let status = self.recovery.recovery().get_status(v1::GetStatusRequest {}).await?.into_inner();
            if status.webhooks.iter().any(|webhook| webhook.failed > 0) {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// An empty id or agent is left to Rewake.
    async fn chat(&self, id: &str, subject: &str, agent: &str) -> Result<Chat<'_>> {
        let channel = if ["ada", "mei", "tomas"].contains(&subject) { "web" } else { "app" };
        let request = v1::CreateSessionRequest {
            session_id: id.into(),
            subject: subject.into(),
            agent: agent.into(),
            labels: [("channel".into(), channel.into())].into(),
            ..Default::default()
        };
        let id = self.admission.admission().create_session(request).await?.into_inner().id;
        Ok(Chat { connection: &self.admission, id })
    }
}

impl Chat<'_> {
    async fn ask(&self, text: &str, outcome: Outcome) -> Result<v1::WaitResponse> {
        self.send(text, Vec::new()).await?;
        self.expect(outcome).await
    }

    async fn send(&self, text: &str, files: Vec<v1::File>) -> Result<()> {
        let prompt = Some(v1::Prompt { text: text.into(), files, ..Default::default() });
        self.connection
            .admission()
            .prompt(v1::PromptRequest { session_id: self.id.clone(), prompt, ..Default::default() })
            .await?;
        Ok(())
    }

    async fn wait(&self) -> Result<v1::WaitResponse> {
        let request = v1::WaitRequest { session_id: self.id.clone(), ..Default::default() };
        Ok(self.connection.admission().wait(request).await?.into_inner())
    }

    async fn expect(&self, outcome: Outcome) -> Result<v1::WaitResponse> {
        let end = self.wait().await?;
        ensure!(
            end.outcome() == outcome,
            "session {} ended as {:?}, and not as {outcome:?}",
            self.id,
            end.outcome()
        );
        Ok(end)
    }
}
