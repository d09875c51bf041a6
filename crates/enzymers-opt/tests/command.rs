//! The command's input and output, good and bad.

mod common;

use std::{
    fs, io,
    process::{Command, Stdio},
};

use common::opt;

const MODULE: &str = "source_filename = \"m\"\ndefine void @f(ptr \"enzyme_sret\"=\"double\" %out) {\n  ret void\n}\n";
const FIXUP: [&str; 2] = ["--passes=enzyme-fixup-julia", "-"];

#[test]
fn every_encoding_gives_the_same_result() {
    let expected = opt(&FIXUP, MODULE.as_bytes()).text();
    assert!(expected.contains("sret(double)"));
    let marked = format!("\u{FEFF}{}", MODULE.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let bitcode = opt(&["--emit-bitcode", "-"], MODULE.as_bytes()).output;
    assert!(bitcode.starts_with(b"BC"));
    let header = [0x0B17C0DE, 0, 20, bitcode.len() as u32, 0].map(u32::to_le_bytes).concat();
    let wrapped = [header, bitcode.clone(), vec![0; 12]].concat();
    let path = format!("{}/encoded.ll", env!("CARGO_TARGET_TMPDIR"));
    for input in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), bitcode, wrapped] {
        assert_eq!(opt(&FIXUP, &input).text(), expected);
        fs::write(&path, input).unwrap();
        assert_eq!(opt(&[FIXUP[0], &path], b"").text(), expected.replace("<stdin>", &path));
    }
}

#[test]
fn a_failed_run_leaves_the_output_file_alone() {
    let path = format!("{}/output.ll", env!("CARGO_TARGET_TMPDIR"));
    assert_eq!(opt(&["-o", &path, "-"], MODULE.as_bytes()).status, Some(0));
    let written = fs::read_to_string(&path).unwrap();
    assert!(opt(&["--passes=enzyme-fixup-julia", &path], b"").text().contains("sret(double)"));
    assert_eq!(opt(&["--passes=nonsense", "-o", &path, "-"], MODULE.as_bytes()).status, Some(1));
    assert_eq!(fs::read_to_string(&path).unwrap(), written);
}

#[test]
fn the_output_may_replace_the_input() {
    let path = format!("{}/both.ll", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&path, MODULE).unwrap();
    assert_eq!(opt(&[FIXUP[0], &path, "-o", &path], b"").status, Some(0));
    assert!(fs::read_to_string(&path).unwrap().contains("sret(double)"));
}

#[test]
fn closed_pipes_do_not_change_the_status() {
    let closed = || io::pipe().unwrap().1;
    for (passes, status) in [("--passes=dce", 0), ("--passes=nonsense", 1)] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_enzymers-opt"));
        command.args([passes, "--report-change", "-"]).stdin(Stdio::null()).stdout(closed()).stderr(closed());
        assert_eq!(command.status().unwrap().code(), Some(status));
    }
}

#[test]
fn bad_arguments_give_status_2() {
    let wrong = [
        "",
        "--unknown -",
        "--mode=forward -",
        "--differentiate=f --width=0 -",
        "--differentiate=f --print-ir --emit-bitcode -",
    ];
    for arguments in wrong {
        let finished = opt(&arguments.split_whitespace().collect::<Vec<_>>(), MODULE.as_bytes());
        assert!(finished.status == Some(2) && finished.messages.starts_with("error: "), "{arguments}");
    }
}

#[test]
fn deep_nesting_gives_a_result_or_a_short_message() {
    let chain: String = (0..100_000).map(|node| format!("!{node} = !{{!{}}}\n", node + 1)).collect();
    assert_eq!(opt(&["-"], format!("!all = !{{!0}}\n{chain}!100000 = !{{}}").as_bytes()).status, Some(0));
    for (depth, message) in [(1000, "nested more than 256 deep"), (5_000_000, "nested too deeply")] {
        let finished = opt(&["-"], format!("declare void @f({}{})", "{".repeat(depth), "}".repeat(depth)).as_bytes());
        assert!(finished.status == Some(1) && finished.messages.contains(message), "{}", finished.messages);
    }
    assert!(opt(&["-"], "?".repeat(100_000).as_bytes()).messages.len() < 1000);
}

/// Runs the commands on a page, and gives the number of outputs that it has checked. A command reads the module above
/// it as `in.ll`, and must print the plain block below it, in which a line `...` stands for any text.
fn check_examples(page: &str) -> usize {
    let (mut module, mut printed, mut checked) = ("", String::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("llvm", text) => module = text,
            ("sh", command) if command.starts_with("enzymers-opt") => {
                let command = command.replace("in.ll", "-");
                printed = opt(&command.split_whitespace().skip(1).collect::<Vec<_>>(), module.as_bytes()).text();
            }
            ("", lines) => {
                let mut rest = printed.as_str();
                for part in lines.trim_end().split("\n...\n") {
                    rest = rest.split_once(part).unwrap_or_else(|| panic!("{part}\nis not in\n{printed}")).1;
                }
                checked += 1;
            }
            _ => {}
        }
    }
    checked
}

#[test]
fn the_examples_of_the_manual_run() {
    assert_eq!(check_examples(include_str!("../../../docs/passes.md")), 3);
}

#[test]
fn the_walkthrough_shows_what_each_stage_does() {
    let page = include_str!("../../../docs/walkthrough.md");
    assert_eq!(check_examples(page), 10);
    for (_, stage, _) in enzymers_core::Stage::ALL {
        assert!(page.contains(&format!("`{stage}`")), "the walkthrough lacks the stage {stage}");
    }
}

#[test]
fn unusable_paths_are_named() {
    let missing = format!("{}/no/such/file.ll", env!("CARGO_TARGET_TMPDIR"));
    for (arguments, action) in [(vec![&*missing], "read"), (vec!["-o", &missing, "-"], "write")] {
        let finished = opt(&arguments, MODULE.as_bytes());
        assert_eq!(finished.status, Some(1));
        assert!(finished.messages.contains(&format!("cannot {action} {missing}")), "{}", finished.messages);
    }
}

#[test]
fn damaged_bitcode_never_ends_in_a_signal() {
    let bitcode = opt(&["--emit-bitcode", "-"], MODULE.as_bytes()).output;
    assert_eq!(opt(&FIXUP, &bitcode[..bitcode.len() / 8 * 4]).status, Some(1));
    for position in (4..bitcode.len()).step_by(37) {
        let mut damaged = bitcode.clone();
        damaged[position] ^= 0x5A;
        let finished = opt(&FIXUP, &damaged);
        let is_diagnosed = finished.status == Some(1) && finished.messages.contains("corrupt");
        assert!(finished.status == Some(0) || is_diagnosed, "byte {position}: {}", finished.messages);
    }
}
