//! The flags, the scaled workload and its files, and readings for the summary.

use crate::Result;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, process};
use tokio::runtime::{Builder, Runtime};

const USAGE: &str = "flags: -budget SIZE|auto, -jobs N, -overuse FACTOR (1 to 16), -threads N, -dir FOLDER";

/// A built-in circuit, at 1/256 of its sizes and a hundredth of its times.
pub struct Circuit {
    pub id: &'static str,
    srs_size: u64,
    pce_size: u64,
    pub working_set: u64,
    pub early_release: u64,
    pub synthesis_time: Duration,
    pub gpu_time: Duration,
}

const GIB: u64 = (1 << 30) / 256;

static POREP: Circuit = Circuit {
    id: "porep-32g",
    srs_size: 44 * GIB,
    pce_size: 26 * GIB,
    working_set: 14 * GIB,
    early_release: 13 * GIB,
    synthesis_time: Duration::from_millis(290),
    gpu_time: Duration::from_millis(36),
};

static SNAP: Circuit = Circuit {
    id: "snap-32g",
    srs_size: 33 * GIB,
    pce_size: 17 * GIB,
    working_set: 9 * GIB,
    early_release: 8 * GIB,
    synthesis_time: Duration::from_millis(180),
    gpu_time: Duration::from_millis(22),
};

static WINNING: Circuit = Circuit {
    id: "winning-32g",
    srs_size: 184 * GIB / 1024,
    pce_size: 4 * GIB / 10,
    working_set: GIB / 2,
    early_release: GIB / 4,
    synthesis_time: Duration::from_micros(500),
    gpu_time: Duration::from_millis(7),
};

/// The order in which jobs are submitted.
static MIX: [&Circuit; 12] =
    [&POREP, &SNAP, &POREP, &WINNING, &SNAP, &POREP, &SNAP, &WINNING, &POREP, &SNAP, &POREP, &WINNING];

pub struct Flags {
    /// Each partition really uses this times its estimate.
    pub overuse: f64,
    budget: String,
    jobs: usize,
    threads: usize,
    /// A folder of this run's own, inside `-dir`.
    dir: PathBuf,
}

impl Flags {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Self> {
        let (mut overuse, mut budget, mut jobs, mut threads) = (1.0, "512MiB".into(), MIX.len(), 2);
        let mut dir = env::temp_dir();
        while let Some(flag) = args.next() {
            let value = args.next().ok_or(USAGE)?;
            let bad = || format!("{flag:?} {value:?}: {USAGE}");
            match flag.as_str() {
                "-overuse" => overuse = value.parse().ok().filter(|f| (1.0..=16.0).contains(f)).ok_or_else(bad)?,
                "-jobs" => jobs = value.parse().map_err(|_| bad())?,
                "-threads" => threads = value.parse().ok().filter(|&n| n > 0).ok_or_else(bad)?,
                "-budget" => budget = value,
                "-dir" => dir = value.into(),
                _ => return Err(bad().into()),
            }
        }
        let dir = dir.join(format!("headroom-tokio-{}", process::id()));
        fs::create_dir(&dir).map_err(|e| format!("{dir:?}: {e}"))?;
        Ok(Self { overuse, budget, jobs, threads, dir })
    }

    pub fn runtime(&self) -> Result<Runtime> {
        let mut builder = if self.threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        Ok(builder.worker_threads(self.threads).enable_time().build()?)
    }

    pub fn jobs(&self) -> impl Iterator<Item = (String, &'static Circuit)> {
        (1..=self.jobs).zip(MIX.into_iter().cycle()).map(|(n, circuit)| (format!("{}-{n}", circuit.id), circuit))
    }

    /// Writes the config, and returns its path. The SRS and PCE are holes, which take no disk.
    pub fn write_files(&self) -> Result<PathBuf> {
        let Self { budget, dir, .. } = self;
        // Time runs a hundred times as fast here.
        let mut config = format!(
            "[memory]\ntotal_budget = {budget:?}\neviction_min_idle = '3s'\nmax_bypass = '6s'\n[srs]\nparam_cache = {dir:?}\n"
        );
        for Circuit { id, srs_size, pce_size, working_set, early_release, .. } in [&POREP, &SNAP, &WINNING] {
            writeln!(config, "[circuits.{id}]\nworking_set = {working_set}\nearly_release = {early_release}")?;
            for (kind, size) in [("srs", srs_size), ("pce", pce_size)] {
                writeln!(config, "{kind}_file = '{id}.{kind}'")?;
                fs::File::create(dir.join(format!("{id}.{kind}")))?.set_len(*size)?;
            }
        }
        let path = dir.join("cuzk.toml");
        fs::write(&path, config)?;
        Ok(path)
    }
}

impl Drop for Flags {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// One of the kernel's figures for this process.
pub fn process_kib(name: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).ok_or(name)?;
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse()?)
}

/// Adds up the numbers that have this key. A daemon would use its JSON library.
pub fn sum(json: &str, key: &str) -> u64 {
    let number = |rest: &str| rest.split([',', '}']).next()?.parse::<u64>().ok();
    json.split(&format!("\"{key}\":")).skip(1).filter_map(number).sum()
}
