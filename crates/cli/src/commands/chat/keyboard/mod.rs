//! What is typed or piped to the chat. Reading stdin cannot be cancelled, so the threads end with the process.

mod editor;
mod plain;
mod relay;

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::{Context, Result};
use nix::sys::termios::{FlushArg, tcflush};
use tokio::sync::mpsc;

use self::editor::LineEditor;
use crate::output;

pub const PROMPT: &str = "> ";

pub enum Typed {
    /// An error is about this line alone.
    Line(Result<String>),
    /// A line was dropped, and its prompt with it.
    Dropped,
    End,
}

pub struct Keyboard {
    typed: mpsc::Receiver<Typed>,
    editor: Option<LineEditor>,
    pub is_terminal: bool,
}

impl Keyboard {
    /// `history` is what the Up key recalls at first, oldest first.
    pub fn open(history: Vec<String>) -> Result<Self> {
        let (sender, typed) = mpsc::channel(1);
        let is_terminal = io::stdin().is_terminal();
        let is_dumb = env::var("TERM").is_ok_and(|name| ["dumb", "emacs", "cons25"].contains(&&*name));
        let editor = if is_terminal && io::stdout().is_terminal() && !is_dumb {
            Some(LineEditor::start(history, sender).context("cannot set up the terminal")?)
        } else {
            plain::start(is_terminal, sender);
            None
        };
        Ok(Self { typed, editor, is_terminal })
    }

    /// Drops what a person has typed so far, so that it cannot reply to something that they have not seen.
    pub fn discard_typing(&mut self) {
        match &self.editor {
            _ if !self.is_terminal => return,
            Some(editor) => editor.discard_typing(),
            None => drop(tcflush(io::stdin(), FlushArg::TCIFLUSH)),
        }
        while self.typed.try_recv().is_ok() {}
    }

    pub fn is_editing(&self) -> bool {
        self.editor.as_ref().is_some_and(LineEditor::is_open)
    }

    pub async fn next(&mut self) -> Typed {
        let typed = self.typed.recv().await.unwrap_or(Typed::End);
        if self.is_terminal && self.editor.is_none() && matches!(typed, Typed::Line(_)) {
            output::enter_was_echoed();
        }
        typed
    }
}
