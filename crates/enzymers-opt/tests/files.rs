//! Runs each file in `tests/files/<topic>` through `enzymers-opt`. An `.ll` file has LLVM's IR, and an `.eir` file the
//! core's own.
//!
//! | Line | Meaning |
//! |---|---|
//! | `; CASE: name` | Starts a module of its own, which is reported as its own test. |
//! | `; RUN: arguments` | The command succeeds on this module. |
//! | `; RUN-FAIL: arguments` | It exits with status 1 and writes no module. |
//! | `; RUN-STABLE: arguments` | It succeeds, and a second run on its output changes nothing. |
//! | `; RUN-UNCHANGED: arguments` | It succeeds, changes nothing, and says so. |
//! | `; RUN-JACOBIAN: arguments` | The derivatives of `@f` are executed. `jacobian/mod.rs` has its directives. |
//!
//! The directives of the `filecheck` crate (`check:`, `nextln:`, `sameln:`, `not:`, `unordered:` and
//! `regex:`) belong to the `RUN` line above them. They see the messages and then the module, in which
//! each `#0` is replaced by the attributes that it stands for. A warning must be matched by a
//! directive that mentions it.

mod common;
mod jacobian;
mod jit;

use common::{Finished, file_cases, opt};
use filecheck::{CheckerBuilder, NO_VARIABLES};
use libtest_mimic::{Arguments, Failed, Trial};

fn main() {
    let trials = file_cases().into_iter().map(|(name, module)| Trial::test(name, move || test(&module)));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}

fn test(module: &str) -> Result<(), Failed> {
    let runs: Vec<_> = module.split("; RUN").skip(1).collect();
    if runs.is_empty() {
        return Err("there is no RUN line".into());
    }
    for run in runs {
        let (command, directives) = run.split_once('\n').unwrap_or((run, ""));
        let (mode, arguments) = command.split_once(':').ok_or("a RUN line lacks its colon")?;
        let arguments: Vec<_> = arguments.split_whitespace().chain(["-"]).collect();
        if mode == "-JACOBIAN" {
            jacobian::check(&arguments, directives, module).map_err(|why| format!("RUN{command}\n{why}"))?;
            continue;
        }
        let finished = opt(&arguments, module.as_bytes());
        let seen = format!("{}{}", finished.messages, inline_attributes(&finished.text()));
        check_mode(mode, &arguments, module, &finished)
            .and_then(|()| check_directives(directives, &seen, mode == "-UNCHANGED"))
            .map_err(|why| format!("RUN{command}\n{why}\n--- output ---\n{seen}"))?;
    }
    Ok(())
}

fn check_mode(mode: &str, arguments: &[&str], module: &str, finished: &Finished) -> Result<(), String> {
    let expected = i32::from(mode == "-FAIL");
    if finished.status != Some(expected) {
        return Err(format!("the exit status is {:?} and not {expected}", finished.status));
    }
    match mode {
        "" => Ok(()),
        "-FAIL" => finished.output.is_empty().then_some(()).ok_or("a failed run wrote a module".into()),
        "-STABLE" => check_unchanged(arguments, &finished.output),
        "-UNCHANGED" => check_unchanged(arguments, module.as_bytes()),
        _ => Err(format!("RUN{mode} is unknown")),
    }
}

fn check_unchanged(arguments: &[&str], module: &[u8]) -> Result<(), String> {
    let again = opt(&[&["--report-change"], arguments].concat(), module);
    let is_same = again.output == opt(&["-"], module).output && again.messages.contains("is unchanged");
    is_same.then_some(()).ok_or_else(|| format!("the run is not without effect:\n{}{}", again.messages, again.text()))
}

fn check_directives(directives: &str, seen: &str, may_be_empty: bool) -> Result<(), String> {
    let checker = CheckerBuilder::new().text(directives).map_err(|error| error.to_string())?.finish();
    if checker.is_empty() && !may_be_empty {
        return Err("the run checks nothing".into());
    }
    if seen.starts_with("warning:") && !directives.contains("warning:") {
        return Err("there is an unexpected warning".into());
    }
    let (matches, explanation) = checker.explain(seen, NO_VARIABLES).map_err(|error| error.to_string())?;
    if matches { Ok(()) } else { Err(explanation) }
}

fn inline_attributes(module: &str) -> String {
    let groups = module.lines().filter_map(|line| line.strip_prefix("attributes ")?.split_once(" = "));
    let groups: Vec<_> = groups.map(|(name, list)| (name, list[1..list.len() - 1].trim())).collect();
    let expand = |word| groups.iter().find(|(name, _)| *name == word).map_or(word, |(_, list)| *list);
    let lines = module.lines().filter(|line| !line.starts_with("attributes ") && !line.starts_with("; Function Attrs"));
    let pieces = lines.flat_map(|line| line.split_inclusive([' ', ',']).chain(["\n"]));
    pieces
        .flat_map(|piece| {
            let (word, separator) = piece.split_at(piece.trim_end_matches([' ', ',']).len());
            [expand(word), separator]
        })
        .collect()
}
