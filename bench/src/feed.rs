//! How soon a notice reaches a reader, and what writing and reading notices cost a turn.

use std::{
    num::NonZero,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use rewake_api::v1::{self, admission_client::AdmissionClient};
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

use crate::{
    client::USERS,
    measure::{patiently, percentile_ms},
    process::Cpu,
    rewake::Rewake,
    seconds,
    stack::{Service, Stack},
    system::{Phase, System, phase},
};

const WRITER: &str = "SELECT pg_get_functiondef('add_notices'::regproc)";
const EMPTY_WRITER: &str = "CREATE OR REPLACE FUNCTION add_notices(taken bigint[], rows notice_row[])
                            RETURNS void LANGUAGE plpgsql STRICT AS $$ BEGIN END $$";
/// Between the turns of a user who is alone, so that they end anywhere between two looks at the feed.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Sizes {
    #[arg(long, default_value_t = USERS as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    users: u16,
    /// Each has the three set-ups, in another order.
    #[arg(long, default_value = "6")]
    rounds: NonZero<u16>,
    /// For each set-up in each round. The user who is alone gets three times as long.
    #[arg(long, default_value = "4")]
    seconds: NonZero<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Setup {
    NoNotices,
    NoReader,
    OneReader,
}

const SETUPS: [(Setup, &str); 3] =
    [(Setup::NoNotices, "no notices"), (Setup::NoReader, "no reader"), (Setup::OneReader, "one reader")];

/// Follows the feed until it is dropped.
struct Reader {
    delays: mpsc::UnboundedReceiver<Duration>,
    task: JoinSet<Result<()>>,
}

pub async fn run(sizes: &Sizes) -> Result<()> {
    let (users, duration) = (sizes.users.into(), seconds(sizes.seconds));
    let stack = Stack::start("").await?;
    let (mut rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    print_delays("idle", &mut delays_when_idle(&mut rewake, duration * 3).await?);

    let writer: String = sqlx::query_scalar(WRITER).fetch_one(&mut db).await?;
    let mut turns = phase(&stack, &mut rewake, users, duration / 2).await?.turns.len();
    let (mut phases, mut delays) = (Vec::new(), Vec::new());
    for round in 0..sizes.rounds.get().into() {
        for (setup, name) in SETUPS.into_iter().cycle().skip(round).take(SETUPS.len()) {
            db.execute(AssertSqlSafe(if setup == Setup::NoNotices { EMPTY_WRITER } else { &writer })).await?;
            let reader = match setup {
                Setup::OneReader => Some(Reader::start(&rewake.admission).await?),
                Setup::NoNotices | Setup::NoReader => None,
            };
            let before = count_notices(&mut db).await?;
            let phase = phase(&stack, &mut rewake, users, duration).await?;
            if let Some(reader) = reader {
                delays.extend(reader.take(phase.turns.len()).await?);
            }
            let written = count_notices(&mut db).await? - before;
            let due = if setup == Setup::NoNotices { 0 } else { phase.turns.len() };
            ensure!(written == due, "{written} notices were written in place of {due}");
            println!(
                "round {}, {name:<10} {:>7.1} turns/s, CPU ms {}",
                round + 1,
                phase.turns_per_second(),
                phase.cpu
            );
            turns += phase.turns.len();
            phases.push((setup, phase));
        }
    }
    ensure!(rewake.count_stored().await? == turns, "not every turn is stored whole");
    print_delays(&format!("{users} users"), &mut delays);
    print_means(&phases);
    Ok(())
}

async fn delays_when_idle(rewake: &mut Rewake, duration: Duration) -> Result<Vec<Duration>> {
    let (reader, started, mut turns) = (Reader::start(&rewake.admission).await?, Instant::now(), 0);
    while started.elapsed() < duration {
        patiently("a turn", rewake.client.first_turn()).await?;
        turns += 1;
        sleep(LONGEST_PAUSE.mul_f64(rand::random())).await;
    }
    reader.take(turns).await
}

async fn count_notices(db: &mut PgConnection) -> Result<usize> {
    Ok(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM notices").fetch_one(db).await?.try_into()?)
}

fn print_delays(load: &str, delays: &mut [Duration]) {
    let (p50, p99, count) = (percentile_ms(delays, 50), percentile_ms(delays, 99), delays.len());
    println!("{load}: from commit to reader in {p50:.1} ms (p50), {p99:.1} ms (p99), of {count} notices");
}

fn print_means(phases: &[(Setup, Phase)]) {
    let of = |setup| phases.iter().filter(move |(its, _)| *its == setup).map(|(_, phase)| phase);
    let rate = |setup| of(setup).map(Phase::turns_per_second).sum::<f64>() / of(setup).count() as f64;
    for (setup, name) in SETUPS {
        let cpu = Cpu::mean(&of(setup).map(|phase| &phase.cpu).collect::<Vec<_>>());
        let change = (rate(setup) / rate(Setup::NoNotices) - 1.0) * 100.0;
        println!("mean,    {name:<10} {:>7.1} turns/s ({change:+.1}%), CPU ms {cpu}", rate(setup));
    }
}

impl Reader {
    async fn start(admission: &Service) -> Result<Self> {
        let (started, query) = (SystemTime::now(), v1::FeedQuery { from_now: true, ..Default::default() });
        let mut client = AdmissionClient::new(admission.channel().await?);
        let mut stream = client.follow_feed(v1::FollowFeedRequest { query: Some(query) }).await?.into_inner();
        // The first response says that the reader has its place.
        stream.message().await?;
        let ((sender, delays), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        task.spawn(async move {
            while let Some(response) = stream.message().await? {
                let now = SystemTime::now();
                for notice in response.notices {
                    let created = SystemTime::try_from(notice.create_time.context("a notice has no time")?)?;
                    // The last turns of the set-up before may come too.
                    if created >= started {
                        sender.send(now.duration_since(created)?)?;
                    }
                }
            }
            Ok(())
        });
        Ok(Self { delays, task })
    }

    /// Waits for the one notice of each turn, and returns how long each took.
    async fn take(mut self, turns: usize) -> Result<Vec<Duration>> {
        let mut delays = Vec::new();
        while delays.len() < turns {
            if patiently("a notice", async { Ok(self.delays.recv_many(&mut delays, turns).await) }).await?
                == 0
            {
                self.task.join_next().await.transpose()?.transpose()?;
                break;
            }
        }
        ensure!(delays.len() == turns, "the reader got {} notices of {turns} turns", delays.len());
        Ok(delays)
    }
}
