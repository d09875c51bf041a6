//! Gives mutants of the file tests to every pass and to every mode of differentiation.
//!
//! A mutant must give a module that verifies, or a diagnostic. `ENZYMERS_MUTANTS=0..30000` runs those seeds in
//! place of the usual few. Each mutant that fails is saved under `target/tmp/mutants`.

#[path = "../common/mod.rs"]
mod common;
mod damage;
mod draft;
mod edits;
mod fragments;
mod jobs;
mod words;

use std::{
    collections::BTreeMap,
    env, fs,
    ops::Range,
    path::PathBuf,
    process::{Command, Stdio},
};

use libtest_mimic::{Arguments, Failed, Trial};

const USUAL_SEEDS: Range<u64> = 0..400;
const COMMAND_SEEDS: Range<u64> = 400..480;
/// Set for the process that runs the jobs, which a mutant may end.
const CHILD_SEEDS: &str = "ENZYMERS_MUTANTS_CHILD";

fn seeds_in(variable: &str) -> Option<Range<u64>> {
    let text = env::var(variable).ok()?;
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Some(range.unwrap_or_else(|| panic!("{variable} must look like 0..1000")))
}

fn main() {
    if let Some(seeds) = seeds_in(CHILD_SEEDS) {
        return jobs::run_all(seeds);
    }
    let trials = vec![
        Trial::test("mutants_give_a_module_or_a_diagnostic", || {
            campaign(seeds_in("ENZYMERS_MUTANTS").unwrap_or(USUAL_SEEDS))
        }),
        Trial::test("the_command_ends_well_on_mutants", through_the_command),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

/// Where the child puts each text before LLVM sees it.
fn scratch_path() -> PathBuf {
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("mutants");
    fs::create_dir_all(&directory).expect("a scratch directory");
    directory.join("current")
}

/// The child prints `start SEED JOB` before each job, and `OUTCOME details` after it.
fn campaign(mut seeds: Range<u64>) -> Result<(), Failed> {
    let (mut counts, mut faults, total) = (BTreeMap::<String, u64>::new(), Vec::new(), seeds.end - seeds.start);
    while !seeds.is_empty() {
        let mut command = Command::new(env::current_exe()?);
        let ended = command.env(CHILD_SEEDS, format!("{seeds:?}")).stderr(Stdio::null()).output()?;
        let (log, mut job) = (String::from_utf8_lossy(&ended.stdout), "");
        let signal = ended.status.code().is_none().then(|| format!("fault {}", ended.status));
        for (kind, details) in log.lines().chain(signal.as_deref()).filter_map(|line| line.split_once(' ')) {
            let kind = match kind {
                "start" => {
                    job = details;
                    continue;
                }
                "error:" if details.starts_with("LLVM cannot read") => "unreadable",
                "error:" => "fault",
                kind => kind,
            };
            *counts.entry(kind.to_owned()).or_default() += 1;
            faults.extend((kind == "fault").then(|| format!("{job}: {details}")));
        }
        let seed: u64 = job.split(' ').next().unwrap_or_default().parse()?;
        if !ended.status.success() && faults.last().is_some_and(|fault| fault.starts_with(job)) {
            fs::copy(scratch_path(), scratch_path().with_file_name(format!("{seed}.ll")))?;
        }
        seeds.start = seed + 1;
    }
    println!("{total} mutants: {counts:?}");
    if !faults.is_empty() {
        return Err(format!("see {}\n{}", scratch_path().with_file_name("").display(), faults.join("\n")).into());
    }
    let reaches = |kind| counts.get(kind).is_some_and(|&count| count > total / 2);
    let is_varied = ["valid", "rewritten", "differentiated", "diagnosed"].into_iter().all(reaches);
    is_varied.then_some(()).ok_or_else(|| "too few mutants get anywhere".into())
}

/// These mutants are not read here first, so they need not be valid.
fn through_the_command() -> Result<(), Failed> {
    let corpus = draft::corpus();
    for seed in COMMAND_SEEDS {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (text, passes) = (draft::choose_case(rng, &corpus), jobs::PIPELINES[rng.usize(..jobs::PIPELINES.len())]);
        let bitcode = rng.bool().then(|| common::opt(&["--emit-bitcode", "-"], text.as_bytes()).output);
        let input = damage::damaged(rng, bitcode.unwrap_or_else(|| text.into()));
        let finished = common::opt(&[&format!("--passes={passes}"), "-"], &input);
        let is_diagnosed = finished.messages.contains("error: ") && !finished.messages.contains("internal error");
        let is_result = || common::opt(&["-"], finished.text().as_bytes()).status == Some(0);
        if !(finished.status == Some(1) && is_diagnosed || finished.status == Some(0) && is_result()) {
            return Err(format!("seed {seed} ends with {:?}: {}", finished.status, finished.messages).into());
        }
    }
    Ok(())
}
