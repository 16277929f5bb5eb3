//! What Linux says that processes use.

use std::{fmt, fs};

use anyhow::{Context, Result};

/// `/proc` counts CPU time in hundredths of a second.
const MS_PER_TICK: f64 = 10.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Pid(pub u32);

pub struct Memory {
    pub resident_mib: f64,
    pub peak_mib: f64,
}

/// Milliseconds of CPU time, by the name of who used them.
pub struct Cpu(pub Vec<(&'static str, f64)>);

struct Stat {
    parent: Pid,
    own_ticks: u64,
    ended_children_ticks: u64,
}

impl Cpu {
    pub fn since(self, before: &Self) -> Self {
        Self(self.0.iter().zip(&before.0).map(|(&(name, now), (_, then))| (name, now - then)).collect())
    }

    /// Of measurements of the same processes.
    pub fn mean(all: &[&Self]) -> Self {
        let names = all.first().into_iter().flat_map(|first| first.0.iter().map(|&(name, _)| name));
        let sum = |place: usize| all.iter().map(|cpu| cpu.0[place].1).sum::<f64>();
        Self(names.enumerate().map(|(place, name)| (name, sum(place))).collect()).per(all.len() as f64)
    }

    pub fn per(self, units: f64) -> Self {
        Self(self.0.iter().map(|&(name, ms)| (name, ms / units)).collect())
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|(name, ms)| format!("{name} {ms:.2}")).collect();
        write!(formatter, "{:.2} ({})", self.0.iter().map(|(_, ms)| ms).sum::<f64>(), parts.join(", "))
    }
}

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    pub fn parent(self) -> Result<Self> {
        Ok(self.stat()?.parent)
    }

    pub fn cpu_ms(self) -> Result<f64> {
        Ok(self.stat()?.own_ticks as f64 * MS_PER_TICK)
    }

    /// With that of its children, running or ended.
    pub fn family_cpu_ms(self) -> Result<f64> {
        let Stat { own_ticks, ended_children_ticks, .. } = self.stat()?;
        let all = fs::read_dir("/proc")?
            .filter_map(|entry| Self(entry.ok()?.file_name().to_str()?.parse().ok()?).stat().ok());
        let children: u64 = all.filter(|stat| stat.parent == self).map(|stat| stat.own_ticks).sum();
        Ok((own_ticks + ended_children_ticks + children) as f64 * MS_PER_TICK)
    }

    pub fn memory(self) -> Result<Memory> {
        let status = self.read("status")?;
        let mib = |name: &str| {
            let kib = status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
            kib.map(|kib| kib / 1024.0).with_context(|| format!("no {name} in the process's status"))
        };
        Ok(Memory { resident_mib: mib("VmRSS:")?, peak_mib: mib("VmHWM:")? })
    }

    fn stat(self) -> Result<Stat> {
        let stat = self.read("stat")?;
        let (_, after_name) = stat.rsplit_once(") ").context("no name in the process's stat")?;
        let fields: Vec<_> = after_name.split(' ').collect();
        // Numbered as in proc(5).
        let field = |number: usize| {
            fields.get(number - 3).and_then(|field| field.parse::<u64>().ok()).context("a short stat")
        };
        Ok(Stat {
            parent: Self(field(4)?.try_into()?),
            own_ticks: field(14)? + field(15)?,
            ended_children_ticks: field(16)? + field(17)?,
        })
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}
