//! The command's input and output, good and bad.

mod common;

use std::fs;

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
    for input in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), bitcode] {
        assert_eq!(opt(&FIXUP, &input).text(), expected);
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
        assert!(matches!(finished.status, Some(0 | 1)), "byte {position}: {}", finished.messages);
    }
}
