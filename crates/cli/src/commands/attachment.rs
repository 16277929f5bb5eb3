//! `rewake attachment`.

use std::{
    fs,
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{limits::ATTACHMENT_BYTES, v1::ReadAttachmentRequest};

use crate::{
    client::{Connection, Target},
    exit::Exit,
    output::write_bytes,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The attachment's id, from `transcript`
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// The file to write [default: stdout, unless that is a terminal]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    Exit::Usage.unless(
        args.output.is_some() || !io::stdout().is_terminal(),
        "an attachment is not written to a terminal: give --output FILE, or redirect stdout",
    )?;
    let request = ReadAttachmentRequest { session_id: args.session, attachment_id: args.id, offset: 0 };
    // Read whole first, so that a failed call leaves the file as it was.
    let content = read(&args.target.connection()?, request).await?;
    match args.output {
        Some(path) => fs::write(&path, content).with_context(|| format!("cannot write {}", path.display())),
        None => write_bytes(&content),
    }
}

async fn read(connection: &Connection, mut request: ReadAttachmentRequest) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    loop {
        let chunk =
            connection.call(async || connection.admission().read_attachment(request.clone()).await).await?;
        content.extend_from_slice(&chunk.data);
        request.offset = i64::try_from(content.len())?;
        if request.offset >= chunk.size_bytes {
            return Ok(content);
        }
        ensure!(
            !chunk.data.is_empty() && content.len() < ATTACHMENT_BYTES,
            "the attachment broke off after {} of {} bytes",
            content.len(),
            chunk.size_bytes
        );
    }
}
