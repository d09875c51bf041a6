//! What is done with each mutant, in a process that it may end.

use std::{fs, io, ops::Range, os::fd::AsFd, panic, ptr};

use enzymers_core::{
    Error, Mode, Options,
    llvm::{self, Context, Module},
    passes::Pipeline,
};
use fastrand::Rng;

use crate::{damage, draft, scratch_path};

pub const PIPELINES: [&str; 8] = [
    "enzyme-fixup-batched-julia",
    "enzyme-fixup-julia",
    "enzyme-fixup-batched-julia,enzyme-fixup-julia-sret",
    "enzyme-fixup-batched-julia,enzyme-fixup-julia,enzyme-fixup-julia",
    "preserve-nvvm",
    "preserve-nvvm-end",
    "preserve-nvvm<no-pin-rules>,preserve-nvvm-end<prelink>",
    "preserve-nvvm,preserve-nvvm-end<prelink>,globaldce,preserve-nvvm-end",
];
const MODES: [Mode; 5] = [Mode::Forward, Mode::RoundingError, Mode::Reverse, Mode::Split, Mode::SplitForward];

/// A job that takes more processor time than this counts as a hang.
const SECONDS_PER_JOB: libc::time_t = 5;

pub fn run_all(seeds: Range<u64>) {
    llvm::report_crashes(io::stdout().as_fd().try_clone_to_owned().expect("standard output"));
    panic::set_hook(Box::new(|panic| fault(&panic.to_string())));
    let corpus = draft::corpus();
    llvm::on_large_stack(|| seeds.for_each(|seed| run(seed, &corpus)));
}

/// Ends the process, so that the mutant is saved.
fn fault(details: &str) -> ! {
    println!("fault {}", details.replace('\n', " ").chars().take(300).collect::<String>());
    std::process::exit(1)
}

fn start(seed: u64, job: &str) {
    println!("start {seed} {job}");
    let time = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(SECONDS_PER_JOB) };
    // SAFETY: the call only reads the timer.
    unsafe { libc::setitimer(libc::ITIMER_VIRTUAL, &timer, ptr::null_mut()) };
}

fn run(seed: u64, corpus: &[String]) {
    start(seed, "reading");
    let (rng, context) = (&mut Rng::with_seed(seed), Context::default());
    let text = draft::mutant(rng, corpus);
    let input = match rng.u8(..16) {
        0 => damage::damaged(rng, text.into_bytes()),
        1 | 2 => damage::damaged(
            rng,
            context.parse_verified(text.as_bytes(), "").map(|m| m.to_bitcode()).unwrap_or_default(),
        ),
        _ => text.into_bytes(),
    };
    fs::write(scratch_path(), &input).expect("a scratch file");
    let Ok(module) = context.parse_verified(&input, "mutant") else { return println!("invalid input") };
    println!("valid input");
    for pipeline in PIPELINES {
        start(seed, &format!("--passes={pipeline}"));
        let copy = module.clone();
        match Pipeline::parse(pipeline).and_then(|pipeline| pipeline.run(&copy)) {
            Ok(outcome) if outcome.changed => check_result(&copy, "rewritten"),
            Ok(_) => println!("unchanged module"),
            Err(error) => println!("diagnosed {}", error.code),
        }
    }
    differentiate(seed, rng, &module);
}

fn check_result(module: &Module, outcome: &str) {
    match module.verify() {
        Ok(()) => println!("{outcome} module"),
        Err(report) => fault(&format!("the result is not valid: {report}")),
    }
}

fn differentiate(seed: u64, rng: &mut Rng, module: &Module) {
    let definitions: Vec<_> = module.functions().into_iter().filter(|function| !function.is_declaration()).collect();
    let usual = definitions.iter().find(|function| function.name() == "f").filter(|_| rng.u8(..8) > 0);
    let Some(root) = usual.or_else(|| rng.choice(&definitions)) else { return };
    let mut sizes = llvm::TypeSizes::default();
    let types =
        root.signature().parameters().into_iter().filter(|&ty| sizes.members(ty) < 1 << 16 && ty.has_fixed_size());
    let leaves: Vec<_> = types.flat_map(|ty| module.data_layout().leaves(ty)).map(|leaf| leaf.1).collect();
    for mode in MODES {
        let is_active = |ty: &llvm::Type| rng.u8(..8) < if ty.is_float() || ty.is_pointer() { 7 } else { 1 };
        let active: Vec<_> = leaves.iter().map(is_active).collect();
        let [strong_zero, check_nan, parallel, is_batch] = [(); 4].map(|()| rng.u8(..5) == 0);
        let (width, levels) = (if is_batch { 3 } else { 1 }, Default::default());
        let options = Options {
            mode,
            width,
            levels,
            strong_zero,
            check_nan,
            parallel,
            called_by_derivative: false,
            measured: false,
        };
        let activities: Vec<_> =
            active.iter().take(12).map(|&active| if active { "active" } else { "const" }).collect();
        let flags = [(strong_zero, " --strong-zero"), (check_nan, " --check-nan"), (parallel, " --parallel")];
        let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
        let (name, activities) = (root.name(), activities.join(","));
        start(seed, &format!("--differentiate={name:?} --activities={activities} --width={width}{flags} in {mode:?}"));
        let copy = module.clone();
        match enzymers_core::differentiate(&copy, &name, &active, &options) {
            Ok(_) => check_result(&copy, "differentiated"),
            Err(error @ Error::Internal(_)) => fault(&error.to_string()),
            Err(_) => println!("diagnosed derivative"),
        }
    }
}
