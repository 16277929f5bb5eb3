//! The line editor. It opens at a key and closes at Enter, so between lines a reply streams as it comes.
//! While it is open, the reply's whole lines go above it.

use std::{
    borrow::Cow,
    cell::RefCell,
    io, mem,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rustyline::{
    ColorMode, Config, Context, Editor, ExternalPrinter, Helper,
    completion::Completer,
    error::ReadlineError,
    highlight::Highlighter,
    hint::Hinter,
    history::{History, MemHistory},
    validate::Validator,
};
use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
    sync::mpsc::Sender,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    PROMPT, Typed,
    relay::{Relay, await_keys, editor_reads},
};
use crate::output::{self, neutralise};

const OUTPUT_INTERVAL: Duration = Duration::from_millis(30);
/// Up a row and down again. The editor ends whatever it prints with a new line.
const NOTHING: &str = "\x1b[A\n";

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Open,
    /// Whatever the editor returns is dropped.
    Discarding,
}

pub struct LineEditor {
    relay: Arc<Relay>,
    state: Arc<Mutex<State>>,
    _retaking: AbortOnDropHandle<()>,
}

impl LineEditor {
    pub fn start(earlier: Vec<String>, typed: Sender<Typed>) -> io::Result<Self> {
        let (taken, lines_taken) = mpsc::sync_channel(1);
        let mut continued = signal(SignalKind::from_raw(nix::libc::SIGCONT))?;
        let (relay, state) = (Arc::new(Relay::start(lines_taken)?), Arc::new(Mutex::new(State::Closed)));
        let (runtime, shared) = (Handle::current(), state.clone());
        thread::spawn(move || read_lines(&runtime, &earlier, &shared, &typed, &taken));
        // After Ctrl-Z, the shell has set its own modes.
        let (weak, shared) = (Arc::downgrade(&relay), state.clone());
        let retaking = tokio::spawn(async move {
            while continued.recv().await.is_some() {
                let _ = weak.upgrade().map(|relay| relay.take_terminal());
                if *shared.lock() == State::Open {
                    // Any output has the editor draw its line again.
                    let _ = output::print("\n");
                }
            }
        });
        Ok(Self { relay, state, _retaking: AbortOnDropHandle::new(retaking) })
    }

    pub fn is_open(&self) -> bool {
        *self.state.lock() == State::Open
    }

    pub fn discard_typing(&self) {
        let mut state = self.state.lock();
        // An editor that is being closed must still get its Ctrl-C.
        if *state != State::Discarding {
            self.relay.discard_keys();
        }
        if *state == State::Open {
            *state = State::Discarding;
            drop(state);
            self.relay.close_editor();
        }
    }
}

impl Drop for LineEditor {
    fn drop(&mut self) {
        if *self.state.lock() != State::Closed {
            output::release("\n");
        }
    }
}

fn read_lines(
    runtime: &Handle,
    earlier: &[String],
    state: &Mutex<State>,
    typed: &Sender<Typed>,
    taken: &mpsc::SyncSender<()>,
) {
    let mut history = MemHistory::new();
    earlier.iter().for_each(|line| drop(history.add(line)));
    // Room is reserved first, so that a line is never between the editor and the queue when typing is discarded.
    while let Ok(room) = runtime.block_on(typed.reserve()) {
        await_keys(io::stdin(), None);
        *state.lock() = State::Open;
        let line = edit(&mut history);
        let mut state = state.lock();
        room.send(match (mem::replace(&mut *state, State::Closed), line) {
            (State::Discarding, _) | (_, Err(ReadlineError::Interrupted)) => Typed::Dropped,
            (_, Ok(line)) => Typed::Line(Ok(line)),
            (_, Err(ReadlineError::Io(error))) if error.kind() == io::ErrorKind::InvalidData => {
                Typed::Line(Err(anyhow::anyhow!("the line is not UTF-8 and was not sent")))
            }
            (_, Err(_)) => return,
        });
        let _ = taken.try_send(());
    }
}

/// Each line has an editor of its own, since dropping one is what frees a print that waits for it.
fn edit(history: &mut MemHistory) -> Result<String, ReadlineError> {
    // The relay has pastes marked between lines too.
    let config = Config::builder().bracketed_paste(false).color_mode(ColorMode::Forced).build();
    let mut editor = Editor::with_history(config, mem::take(history))?;
    editor.set_helper(Some(Draft::default()));
    let printer = editor.create_external_printer()?;
    let prompt = output::hold().unwrap_or(PROMPT);
    let (is_open, closed) = mpsc::channel::<()>();
    let courier = thread::spawn(move || print_above(printer, &closed));
    let line = editor.readline(prompt);
    *history = mem::take(editor.history_mut());
    // A line that was dropped can be recalled too.
    let draft = editor.helper_mut().map(|draft| draft.0.take()).unwrap_or_default();
    let _ = history.add(line.as_ref().unwrap_or(&draft));
    drop((editor, is_open));
    output::release(&courier.join().unwrap_or_default());
    line
}

/// Returns the lines that the editor may have closed without showing.
fn print_above(mut printer: impl ExternalPrinter, closed: &mpsc::Receiver<()>) -> String {
    while closed.recv_timeout(OUTPUT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let Some(lines) = editor_reads().then(output::take_held_lines).flatten() else { continue };
        // The editor queues one print, so it has taken the first once it accepts a second.
        let mut print = |text: &str| printer.print(text.into()).is_ok() && editor_reads();
        if !print(&lines) || !print(NOTHING) {
            return lines;
        }
    }
    String::new()
}

/// Keeps the line as it is typed, and shows its control characters as symbols.
#[derive(Default)]
struct Draft(RefCell<String>);

impl Hinter for Draft {
    type Hint = String;

    fn hint(&self, line: &str, _: usize, _: &Context<'_>) -> Option<String> {
        line.clone_into(&mut self.0.borrow_mut());
        None
    }
}

impl Highlighter for Draft {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        neutralise(line)
    }
}

impl Completer for Draft {
    type Candidate = String;
}

impl Validator for Draft {}

impl Helper for Draft {}
