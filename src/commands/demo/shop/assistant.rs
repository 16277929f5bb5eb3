//! The shop's scripted model. It picks a scene by a word of the newest prompt, and its line by the results since.

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use rewake_scripted_model::{Completion, ModelRequest, Turn, Usage};
use rewake_session::SUMMARY_SYSTEM;
use serde_json::json;

const WORD_PAUSE: Duration = Duration::from_millis(15);
/// Slow enough for someone to go to the terminal and kill its runner.
const STORY_PAUSE: Duration = Duration::from_millis(250);
/// What Rewake says after a crash.
const CONTINUE: &str = "continue";
const BYTES_PER_TOKEN: u64 = 4;

const HELP: &str = "I am a **scripted** model, so I know only a few scenes. Try one of these:

- *Where is order 1042?* calls a tool.
- *Refund order 1042* waits for your approval.
- *I need a gift* asks you a question.
- *Compare two teas* starts two subagents.
- *Tell me a story* is slow, so you can steer it, interrupt it or kill its runner.";
const BREWING: &str = "## Brewing sencha

Bitterness nearly always means that the water was **too hot**.

| Steep | Water | Time |
|---|---|---|
| First | 70 °C | 60 s |
| Second | 75 °C | 20 s |
| Third | 85 °C | 45 s |

1. Use `4 g` of leaf for `150 ml`.
2. Pour boiled water into the cups first. Each pour cools it by about 10 °C.
3. Empty the pot to the last drop, so that the leaves rest.

> The second cup is often the best.";
const SALES: &str = "**Sencha** sells best, and it is the only tea that grew in each month.

```text
sencha  412 tins  +18%
assam   305 tins   -2%
oolong  171 tins   -6%
```

At this rate the sencha in stock lasts about a day, so I would order more now.";
const COMPARISON: &str = "They suit different hours of the day.

| | Sencha | Assam |
|---|---|---|
| Taste | Grassy and sweet | Malty and strong |
| Water | 70 °C | 100 °C |
| With milk | No | Yes |

Take **assam** for breakfast and **sencha** for the afternoon.";
const STORY: &str = "There was once a keeper of a tea house on a mountain pass, who wrote every order in a book before \
she put the kettle on. Travellers laughed at this, since she never had more than three guests.

One winter night the wind threw the door open and blew out the lamp, and the keeper, feeling for the matches, fell \
down the cellar steps and slept there until noon. Her nephew came at dawn and found a guest still waiting. He did not \
have to ask anything. He opened the book, read *one pot of oolong, paid, water not yet boiled*, and lit the fire.

The guest was not charged twice, and did not get two pots. When the keeper woke she asked what she had missed, and the \
nephew said: **nothing that was written down.**";
const SUMMARY: &str = "The customer buys sencha and assam from the shop. Their order has shipped and is due in two days. \
They were told to brew sencha at 70 °C. Nothing is left to do. (This summary is scripted, and always the same.)";

#[derive(Default)]
pub struct Assistant {
    /// The mishaps that have had their turn. Each happens once, so that trying again helps.
    past: Mutex<HashSet<&'static str>>,
}

/// A completion that is being written, and its size so far.
#[derive(Default)]
struct Line {
    completion: Completion,
    bytes: u64,
}

impl Assistant {
    pub fn answer(&self, request: &ModelRequest) -> Completion {
        let is_prompt = |turn: &Turn| matches!(turn, Turn::User(text) if text != CONTINUE);
        let turns = &request.turns[request.turns.iter().rposition(is_prompt).unwrap_or_default()..];
        let prompt =
            if let Some(Turn::User(text)) = turns.first() { text.to_lowercase() } else { String::new() };
        let results = turns
            .iter()
            .filter_map(|turn| if let Turn::Tool(result) = turn { Some(&*result.text) } else { None });
        let line = if request.system == SUMMARY_SYSTEM {
            Line::default().say(SUMMARY)
        } else if let Some(error) = self.mishap(&prompt, &request.model) {
            return error;
        } else {
            scene(&prompt, &results.collect::<Vec<_>>(), request)
        };
        let input = request.json.to_string().len() as u64 / BYTES_PER_TOKEN;
        line.completion.usage(Usage { input, output: line.bytes / BYTES_PER_TOKEN, ..Usage::default() })
    }

    fn mishap(&self, prompt: &str, model: &str) -> Option<Completion> {
        let once = |word| {
            prompt.contains(word) && self.past.lock().unwrap_or_else(PoisonError::into_inner).insert(word)
        };
        if once("invoice") {
            Some(Completion::error(400, "This model is not enabled for your project."))
        } else if once("bitter") {
            Some(Completion::error(429, "Too many requests.").header("retry-after", "1"))
        } else if prompt.contains("wholesale") && model == "large" {
            Some(Completion::error(503, "The model is overloaded."))
        } else {
            None
        }
    }
}

fn scene(prompt: &str, results: &[&str], request: &ModelRequest) -> Line {
    let about = |words: &[&str]| words.iter().any(|word| prompt.contains(word));
    let has = |tool| request.tool_names().contains(&tool);
    let order = prompt
        .split(|it: char| !it.is_ascii_digit())
        .find_map(|digits| digits.parse::<u32>().ok())
        .unwrap_or(1042);
    let line = Line::default();
    match results {
        _ if about(&["story"]) => line.say_at(STORY_PAUSE, STORY),
        _ if about(&["sales"]) => line.think("I will add up the months for each tea, then look at the trend.").say(SALES),
        _ if about(&["brew", "bitter"]) => line.think("Green tea turns bitter above 80 °C. A table will be clearest.").say(BREWING),
        _ if about(&["wholesale"]) => line.say("Yes. Cafés get **30% off** from 5 kg a month, and we deliver on Tuesdays."),
        _ if about(&["invoice"]) => line.say("Of course. It is under **Account → Invoices**, with your VAT number on it."),
        _ if about(&["thank"]) => line.say("You are welcome. Enjoy your tea!"),
        _ if about(&["refund"]) && has("refund") => refund(order, results),

        [] if has("search_notes") => line.call("search_notes", json!({ "query": prompt.trim_end_matches('.').rsplit(' ').next() })),
        _ if has("search_notes") && about(&["assam"]) => line.say("Assam is a malty black tea. It wants boiling water and takes milk well."),
        _ if has("search_notes") => line.say("Sencha is a steamed green tea, grassy and sweet. It wants water at 70 °C."),

        [] if about(&["compare"]) && has("task") => ["sencha", "assam"].into_iter().fold(
            line.think("Each tea can be looked into apart, at the same time.").say("I will have both looked into."),
            |line, tea| line.call("task", json!({ "agent": "researcher", "prompt": format!("Read up on {tea}.") })),
        ),
        _ if about(&["compare"]) => line.say(COMPARISON),

        [] if about(&["gift"]) && has("question") => {
            let choices = ["Green and fresh", "Black and strong", "No caffeine"];
            let question = json!({ "question": "What do they like to drink?", "choices": choices, "free_text": true });
            line.say("Gladly. One question first.").call("question", question)
        }
        _ if about(&["gift"]) => line.say("Then I suggest the **taster box**: three small tins of that kind, wrapped, for $24."),

        [] if about(&["stock"]) && has("check_stock") => {
            ["sencha", "assam"].into_iter().fold(line, |line, tea| line.call("check_stock", json!({ "tea": tea })))
        }
        [_, ..] if about(&["stock"]) => line.say("We have 38 tins of assam, and only **4 of sencha**."),

        [] if about(&["order"]) && has("find_order") => line.say("Let me look.").call("find_order", json!({ "order": order })),
        [_, ..] if about(&["order"]) => line.say(&format!(
            "Order **{order}** has shipped, and should reach you in two days. It has:\n\n- 2 tins of sencha\n- 1 tin of assam"
        )),
        _ => line.say(HELP),
    }
}

fn refund(order: u32, results: &[&str]) -> Line {
    let line = Line::default();
    match results {
        [] => line
            .think("I should see what was paid before I promise anything.")
            .call("find_order", json!({ "order": order })),
        [_] => {
            let arguments = json!({ "order": order, "amount": "$42.00", "reason": "The customer is not happy with the delivery." });
            line.say("I am sorry about that. I will ask a colleague to approve a full refund.")
                .call("refund", arguments)
        }
        [.., last] if last.contains("\"refunded\"") => {
            line.say("Done. **$42.00** should reach your card in three days.")
        }
        _ => line.say("I could not make that refund. A colleague will write to you today."),
    }
}

impl Line {
    fn think(self, text: &str) -> Self {
        self.stream(WORD_PAUSE, text, |completion, word| completion.reasoning(word))
    }

    fn say(self, text: &str) -> Self {
        self.say_at(WORD_PAUSE, text)
    }

    fn say_at(self, pause: Duration, text: &str) -> Self {
        self.stream(pause, text, |completion, word| completion.text(word))
    }

    fn call(self, tool: &str, arguments: serde_json::Value) -> Self {
        let arguments = arguments.to_string();
        Self { bytes: self.bytes + arguments.len() as u64, completion: self.completion.call(tool, arguments) }
    }

    fn stream(self, pause: Duration, text: &str, add: fn(Completion, &str) -> Completion) -> Self {
        let completion = text
            .split_inclusive(' ')
            .fold(self.completion, |completion, word| add(completion.pause(pause), word));
        Self { completion, bytes: self.bytes + text.len() as u64 }
    }
}
