//! A TCP proxy between one service and Postgres. It reads enough of the protocol to know a commit when it sees one.

use std::{
    collections::HashSet,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{oneshot, watch},
    task::JoinSet,
    time::sleep,
};

/// What marks the statement that changes sessions. It returns a row for each commit that it takes.
const WRITE_MARK: &[u8] = b"commit_sessions";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Open,
    /// Connections are closed, new ones too.
    Closed,
    /// Nothing passes, and what was sent meanwhile arrives late.
    Silent,
}

pub struct DatabaseProxy {
    pub url: String,
    shared: Arc<Shared>,
    _listener: JoinSet<()>,
}

/// Keeps the server's answer back until it is dropped.
pub type Hold = oneshot::Sender<()>;

#[derive(Default)]
struct Shared {
    link: watch::Sender<Link>,
    /// How often a cut closed a connection or held bytes back.
    disturbed: AtomicU64,
    acknowledgement_trap: Mutex<Option<oneshot::Sender<()>>>,
    transaction_trap: Mutex<Option<oneshot::Sender<Hold>>>,
}

impl DatabaseProxy {
    pub async fn start(database_url: &str, application_name: &str) -> Self {
        let server = database_url.split(['@', '/']).rev().nth(1).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = database_url.replace(&server, &listener.local_addr().unwrap().to_string());
        let shared = Arc::new(Shared::default());
        let mut task = JoinSet::new();
        task.spawn(accept(listener, server, shared.clone()));
        Self {
            url: format!("{url}?sslmode=disable&application_name={application_name}"),
            shared,
            _listener: task,
        }
    }

    /// Returns whether any connection noticed.
    pub async fn cut(&self, link: Link, duration: Duration) -> bool {
        let before = self.shared.disturbed.load(Relaxed);
        self.shared.link.send_replace(link);
        sleep(duration).await;
        self.shared.link.send_replace(Link::Open);
        self.shared.disturbed.load(Relaxed) > before
    }

    /// Closes a connection in place of telling it that its change to a session was committed.
    /// Dropping the receiver calls it off.
    pub fn swallow_acknowledgement(&self) -> oneshot::Receiver<()> {
        let (trap, sprung) = oneshot::channel();
        *self.shared.acknowledgement_trap.lock().unwrap() = Some(trap);
        sprung
    }

    /// Holds the next transaction that has read a row, which is how it takes a session's lock.
    pub fn hold_transaction(&self) -> oneshot::Receiver<Hold> {
        let (trap, sprung) = oneshot::channel();
        *self.shared.transaction_trap.lock().unwrap() = Some(trap);
        sprung
    }
}

async fn accept(listener: TcpListener, server: String, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        connections.spawn(relay(client, server.clone(), shared.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(mut client: TcpStream, server: String, shared: Arc<Shared>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let connection = Connection { shared: &shared, dialogue: Mutex::default() };
    let mut link = shared.link.subscribe();
    tokio::select! {
        biased;
        _ = link.wait_for(|link| *link == Link::Closed) => {
            shared.disturbed.fetch_add(1, Relaxed);
            Ok(())
        }
        ended = connection.pass_requests(from_client, to_server) => ended,
        ended = connection.pass_answers(from_server, to_client) => ended,
    }
}

struct Connection<'a> {
    shared: &'a Shared,
    dialogue: Mutex<Dialogue>,
}

impl Connection<'_> {
    async fn pass_requests(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        // The startup message has no type byte, so it is lent one.
        let mut unparsed = vec![0];
        loop {
            let bytes = self.read(&mut from).await?;
            each_message(&mut unparsed, &bytes, |kind, body| {
                self.dialogue.lock().unwrap().request(kind, body)
            });
            to.write_all(&bytes).await?;
        }
    }

    async fn pass_answers(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut unparsed = Vec::new();
        loop {
            let bytes = self.read(&mut from).await?;
            let mut moment = None;
            each_message(&mut unparsed, &bytes, |kind, body| {
                moment = self.dialogue.lock().unwrap().answer(kind, body).or(moment);
            });
            match moment {
                Some(Moment::Committed) if spring(&self.shared.acknowledgement_trap, ()) => return Ok(()),
                Some(Moment::ReadInTransaction) => {
                    let (hold, released) = oneshot::channel();
                    spring(&self.shared.transaction_trap, hold);
                    let _ = released.await;
                }
                _ => {}
            }
            to.write_all(&bytes).await?;
        }
    }

    async fn read(&self, from: &mut ReadHalf<'_>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(16 * 1024);
        let length = from.read_buf(&mut bytes).await?;
        if *self.shared.link.borrow() == Link::Silent {
            self.shared.disturbed.fetch_add(1, Relaxed);
            let _ = self.shared.link.subscribe().wait_for(|link| *link != Link::Silent).await;
        }
        if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
    }
}

fn spring<T>(trap: &Mutex<Option<oneshot::Sender<T>>>, value: T) -> bool {
    trap.lock().unwrap().take().is_some_and(|trap| trap.send(value).is_ok())
}

/// Visits the messages that `bytes` completes. Each is a type byte, a length that counts itself, and a body.
fn each_message(unparsed: &mut Vec<u8>, bytes: &[u8], mut visit: impl FnMut(u8, &[u8])) {
    unparsed.extend(bytes);
    let mut rest = unparsed.as_slice();
    while let [kind, a, b, c, d, tail @ ..] = rest
        && let Some((body, next)) = tail.split_at_checked(u32::from_be_bytes([*a, *b, *c, *d]) as usize - 4)
    {
        visit(*kind, body);
        rest = next;
    }
    unparsed.drain(..unparsed.len() - rest.len());
}

#[derive(Clone, Copy)]
enum Moment {
    /// A change to a session is durable.
    Committed,
    ReadInTransaction,
}

#[derive(Default)]
struct Dialogue {
    /// The names under which the write was prepared.
    write_statements: HashSet<Vec<u8>>,
    is_writing: bool,
    got_row: bool,
    has_written: bool,
}

impl Dialogue {
    fn request(&mut self, kind: u8, body: &[u8]) {
        let mut fields = body.split(|byte| *byte == 0);
        match (kind, fields.next(), fields.next()) {
            // Parse
            (b'P', Some(name), Some(sql)) if sql.windows(WRITE_MARK.len()).any(|word| word == WRITE_MARK) => {
                self.write_statements.insert(name.into());
            }
            // Bind
            (b'B', _, Some(name)) => self.is_writing = self.write_statements.contains(name),
            _ => {}
        }
    }

    fn answer(&mut self, kind: u8, body: &[u8]) -> Option<Moment> {
        match (kind, body) {
            // DataRow
            (b'D', _) => (self.got_row, self.has_written) = (true, self.has_written || self.is_writing),
            // ErrorResponse, CommandComplete
            (b'E', _) | (b'C', b"ROLLBACK\0") => self.has_written = false,
            // ReadyForQuery, inside a transaction or outside
            (b'Z', b"T") => return std::mem::take(&mut self.got_row).then_some(Moment::ReadInTransaction),
            (b'Z', _) => {
                (self.got_row, self.is_writing) = (false, false);
                return std::mem::take(&mut self.has_written).then_some(Moment::Committed);
            }
            _ => {}
        }
        None
    }
}
