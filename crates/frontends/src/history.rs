//! A session's past as a chat shows it: what the user said, each time with all the steps that followed.

use rewake_api::v1::{self, InputState, Message, Source, admission_server::Admission, message::Kind};
use tonic::Status;

use crate::{api::Api, files::Allowance, http::invalid, ids};

/// A page of messages has up to 1 MiB. No further exchange is begun after this many,
const PAGES: usize = 4;
/// and one exchange is cut after this many.
const PAGES_OF_ONE_EXCHANGE: usize = 32;
const MAX_PAGE_SIZE: usize = 1000;
/// How far back a message is looked for.
const SEARCHED_HISTORIES: usize = 16;

pub struct Said {
    pub input_id: String,
    pub prompt: v1::Prompt,
    /// Of its promotion or, while it is pending, of its admission.
    pub seq: i64,
    pub time: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Promoted,
    Armed,
    /// It runs only with something else.
    Held,
    /// Stopped before it ran.
    Disarmed,
}

impl Stage {
    fn is_sure_to_run(self) -> bool {
        matches!(self, Self::Promoted | Self::Armed)
    }
}

pub struct Exchange {
    /// `None` if the exchange is so long that its start is on an earlier page.
    pub said: Option<Said>,
    /// Assistant messages.
    pub steps: Vec<Message>,
}

#[derive(Default)]
pub struct History {
    /// Oldest first.
    pub exchanges: Vec<Exchange>,
    /// How much of the log it shows.
    pub last_seq: i64,
    /// The cursor for what came before.
    pub before: Option<String>,
}

impl History {
    /// Reads up to `count` exchanges. The newest page has the pending prompts too.
    pub async fn read<A: Admission>(
        api: &Api<A>,
        session: &str,
        before: Option<&str>,
        count: usize,
    ) -> Result<Self, Status> {
        // Read first, so that one that is promoted meanwhile is seen twice and not never.
        let pending = if before.is_none() { pending(api, session).await? } else { Vec::new() };
        let mut history = Self::read_messages(api, session, before, count).await?;
        pending.into_iter().for_each(|said| history.add_pending(said));
        Ok(history)
    }

    /// A cursor is the `seq` to stay below, and the token of the page that has it.
    async fn read_messages<A: Admission>(
        api: &Api<A>,
        session: &str,
        before: Option<&str>,
        count: usize,
    ) -> Result<Self, Status> {
        let (below, mut token) = before.map_or(Ok((i64::MAX, String::new())), parse_cursor)?;
        let (mut history, mut steps) = (Self::default(), Vec::new());
        'pages: for number in 1..=PAGES_OF_ONE_EXCHANGE {
            let request = v1::ListMessagesRequest {
                session_id: session.into(),
                newest_first: true,
                page_size: (count * 4).clamp(100, MAX_PAGE_SIZE) as i32,
                page_token: token.clone(),
            };
            let page = api.list_messages(request).await?;
            if number == 1 {
                history.last_seq = page.last_seq;
            }
            for message in page.messages.into_iter().filter(|message| message.seq < below) {
                if message.as_assistant().is_some() {
                    steps.push(message);
                } else if let Some(said) = Said::of_message(message) {
                    if history.exchanges.len() == count {
                        break 'pages;
                    }
                    history.before = Some(format!("{}.{token}", said.seq));
                    history
                        .exchanges
                        .push(Exchange { said: Some(said), steps: steps.drain(..).rev().collect() });
                }
            }
            token = page.next_page_token;
            if token.is_empty() {
                history.before = None;
                break;
            } else if !history.exchanges.is_empty() && (number >= PAGES || history.exchanges.len() == count) {
                break;
            } else if number == PAGES_OF_ONE_EXCHANGE {
                history.before = Some(format!("{below}.{token}"));
                history.exchanges.push(Exchange { said: None, steps: steps.drain(..).rev().collect() });
            }
        }
        history.exchanges.reverse();
        Ok(history)
    }

    fn add_pending(&mut self, said: Said) {
        let others = || self.exchanges.iter().map(|exchange| exchange.said.as_ref());
        if others().flatten().any(|other| other.input_id == said.input_id) {
            return;
        }
        // One that will run does so after all the others.
        let is_later = |other: Option<&Said>| {
            said.stage == Stage::Disarmed && other.is_some_and(|other| other.seq > said.seq)
        };
        let position = others().position(is_later).unwrap_or(self.exchanges.len());
        self.exchanges.insert(position, Exchange { said: Some(said), steps: Vec::new() });
    }

    /// The newest prompt that has run or will.
    pub fn newest(&self) -> Option<&Said> {
        let mut prompts = self.exchanges.iter().filter_map(|exchange| exchange.said.as_ref());
        prompts.rfind(|said| said.stage.is_sure_to_run())
    }

    /// The newest files come first, since the allowance may not last.
    pub async fn load_files<A: Admission>(
        &mut self,
        api: &Api<A>,
        session: &str,
        mut allowance: Allowance,
    ) -> Result<(), Status> {
        let mut files: Vec<&mut v1::File> = Vec::new();
        for Exchange { said, steps } in &mut self.exchanges {
            files.extend(said.iter_mut().flat_map(|said| &mut said.prompt.files));
            files.extend(steps.iter_mut().flat_map(Message::files_mut));
        }
        while let Some(file) = files.pop() {
            allowance.load(api, session, file).await?;
        }
        Ok(())
    }
}

/// The version of a front end's message that the chat has now.
pub struct Current {
    pub said: Said,
    pub is_last: bool,
}

impl Current {
    /// With no `message`, finds the newest.
    pub async fn find<A: Admission>(
        api: &Api<A>,
        session: &str,
        message: Option<&str>,
    ) -> Result<Option<Self>, Status> {
        let (mut before, mut is_last) = (None::<String>, true);
        for round in 0..SEARCHED_HISTORIES {
            // It is nearly always the last.
            let count = if round == 0 { 1 } else { MAX_PAGE_SIZE };
            let history = History::read(api, session, before.as_deref(), count).await?;
            for said in history.exchanges.into_iter().rev().filter_map(|exchange| exchange.said) {
                let runs = said.stage.is_sure_to_run();
                if message.map_or(runs, |id| id == said.message_id() || id == said.input_id) {
                    return Ok(Some(Self { said, is_last }));
                }
                is_last &= !runs;
            }
            before = history.before;
            if before.is_none() {
                break;
            }
        }
        Ok(None)
    }
}

impl Said {
    pub fn message_id(&self) -> &str {
        ids::message_of_input(&self.input_id)
    }

    fn of_message(message: Message) -> Option<Self> {
        let Some(Kind::User(user)) = message.kind else { return None };
        (user.source() == Source::User).then(|| Self {
            input_id: message.id,
            prompt: user.prompt.unwrap_or_default(),
            seq: message.seq,
            time: message.create_time.unwrap_or_default().to_string(),
            stage: Stage::Promoted,
        })
    }
}

async fn pending<A: Admission>(api: &Api<A>, session: &str) -> Result<Vec<Said>, Status> {
    let request =
        v1::ListInputsRequest { session_id: session.into(), pending_only: true, ..Default::default() };
    let inputs = api.list_inputs(request).await?.inputs.into_iter();
    let said = |input: v1::Input| Said {
        stage: match input.state() {
            InputState::Held => Stage::Held,
            InputState::Disarmed => Stage::Disarmed,
            _ => Stage::Armed,
        },
        input_id: input.id,
        prompt: input.prompt.unwrap_or_default(),
        seq: input.admitted_seq,
        time: input.create_time.unwrap_or_default().to_string(),
    };
    Ok(inputs.filter(|input| input.source() == Source::User).map(said).collect())
}

fn parse_cursor(cursor: &str) -> Result<(i64, String), Status> {
    let parsed = cursor.split_once('.').and_then(|(seq, token)| Some((seq.parse().ok()?, token.into())));
    parsed.ok_or_else(|| invalid("before must be the `before` of an earlier response"))
}
