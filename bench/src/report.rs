//! The figures of turns, as a table and as JSON.

use serde_json::{Map, Value, json};

use crate::{
    system::{Figures, Load, Phase},
    turns::{Contender, Results},
    workload::Unit,
};

pub fn print_table(load: Load, rows: &[(&str, &Figures)]) {
    println!(
        "{:<18} {:>5} {:>8} {:>8} {:>8} {:>8} {:>8}  CPU ms a turn",
        "", "users", "turns/s", "p50 ms", "p99 ms", "commits", "WAL KB"
    );
    let together = rows.iter().map(|(name, figures)| (name, load.users, &figures.together));
    let alone = rows.iter().map(|(name, figures)| (name, 1, &figures.alone));
    let phases: Vec<_> = together.chain(alone).collect();
    for (name, users, phase) in &phases {
        println!(
            "{name:<18} {users:>5} {:>8.1} {:>8.1} {:>8.1} {:>8.2} {:>8.1}  {}",
            phase.turns_per_second(),
            phase.time_ms(50),
            phase.time_ms(99),
            phase.commits_per_turn(),
            phase.wal_kb_per_turn(),
            phase.cpu,
        );
    }
    for (name, users, phase) in phases {
        let (turns, missed) = (phase.turns.len(), phase.turns_missing_deltas());
        if let Some((p50, p99)) = phase.first_token_ms(50).zip(phase.first_token_ms(99)) {
            println!(
                "{name}, {users} at once: prompt to first token in {p50:.1} ms (p50), {p99:.1} ms (p99)"
            );
        }
        if missed > 0 {
            println!(
                "{name}, {users} at once: {missed} of {turns} turns MISSED DELTAS, and are not in turns/s"
            );
        }
    }
}

pub fn to_json(load: Load, by_unit: &[(Unit, Results)]) -> Value {
    let mut report = json!({ "users": load.users, "seconds": load.duration.as_secs_f64() });
    for (unit, results) in by_unit {
        let prefix = if *unit == Unit::Working { "working_" } else { "" };
        compare(results).into_iter().for_each(|(name, value)| report[format!("{prefix}{name}")] = value);
    }
    report
}

/// Each ratio is against the peer that is best by that measure, of those that stream no tokens.
fn compare(results: &Results) -> Map<String, Value> {
    let mut report = Map::new();
    let rewake = results.iter().find(|(contender, _)| *contender == Contender::Rewake);
    let peers = results.iter().filter(|(peer, _)| matches!(peer, Contender::Dbos | Contender::Langgraph));
    let rates = peers.clone().map(|(peer, figures)| (peer, figures.together.turns_per_second()));
    let fastest = rates.max_by(|(_, one), (_, other)| one.total_cmp(other));
    let least_p50 = peers.map(|(_, figures)| figures.alone.time_ms(50)).min_by(f64::total_cmp);
    if let (Some((_, rewake)), Some((peer, rate)), Some(p50)) = (rewake, fastest, least_p50) {
        report.insert("ratio_vs_best_peer".into(), rounded(rewake.together.turns_per_second() / rate));
        report.insert("best_peer".into(), peer.name().into());
        report.insert("alone_p50_vs_best_peer".into(), rounded(rewake.alone.time_ms(50) / p50));
    }
    for (contender, Figures { together, alone }) in results {
        let phases = json!({ "together": phase_json(together), "alone": phase_json(alone) });
        report.insert(contender.name().into(), phases);
    }
    report
}

fn phase_json(phase: &Phase) -> Value {
    let cpu_ms: Map<_, _> = phase.cpu.0.iter().map(|&(name, ms)| (name.into(), rounded(ms))).collect();
    let mut figures = json!({
        "turns": phase.turns.len(),
        "turns_per_second": rounded(phase.turns_per_second()),
        "p50_ms": rounded(phase.time_ms(50)),
        "p99_ms": rounded(phase.time_ms(99)),
        "write_commits_per_turn": rounded(phase.commits_per_turn()),
        "wal_kb_per_turn": rounded(phase.wal_kb_per_turn()),
        "request_kb_per_turn": rounded(phase.request_kb_per_turn()),
        "cpu_ms_per_turn": cpu_ms,
    });
    if let Some((p50, p99)) = phase.first_token_ms(50).zip(phase.first_token_ms(99)) {
        figures["first_token_p50_ms"] = rounded(p50);
        figures["first_token_p99_ms"] = rounded(p99);
        figures["turns_missing_deltas"] = phase.turns_missing_deltas().into();
    }
    figures
}

fn rounded(value: f64) -> Value {
    ((value * 100.0).round() / 100.0).into()
}
