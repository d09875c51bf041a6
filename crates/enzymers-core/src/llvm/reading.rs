//! Reading IR that may be malformed.

use std::{
    borrow::Cow,
    ffi::{CStr, c_char, c_void},
    ptr,
};

use llvm_sys::prelude::LLVMDiagnosticInfoRef;

use super::{Context, ContextRef, Module};

const DEBUG_VERSION_FLAG: &str = "!\"Debug Info Version\"";
/// As long as the flag's real name, so that the parser's columns stay right.
const DISGUISED_FLAG: &str = "!\"debug info version\"";

/// Whether a file starts with the magic number of bitcode or of its wrapper.
pub fn is_bitcode(source: &[u8]) -> bool {
    source.starts_with(b"BC\xC0\xDE") || source.starts_with(b"\xDE\xC0\x17\x0B")
}

/// Text as UTF-8 without a byte-order mark.
fn without_mark(source: &[u8]) -> Cow<'_, [u8]> {
    let from_utf16 = |text: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = text.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    match source {
        [0xEF, 0xBB, 0xBF, text @ ..] => text.into(),
        [0xFF, 0xFE, text @ ..] => from_utf16(text, u16::from_le_bytes),
        [0xFE, 0xFF, text @ ..] => from_utf16(text, u16::from_be_bytes),
        _ => source.into(),
    }
}

fn verified(module: Module, name: &str) -> Result<Module, String> {
    module.verify().map_err(|report| format!("{name} is not valid IR: {}", report.trim_end()))?;
    Ok(module)
}

impl ContextRef {
    /// Reads text or bitcode and verifies it. The error is the parser's or the verifier's message.
    ///
    /// LLVM's reader trusts bitcode, so corrupt bitcode can still end the process.
    pub fn parse_verified(self, source: &[u8], name: &str) -> Result<Module, String> {
        let source = without_mark(source);
        let text = String::from_utf8_lossy(&source);
        if !is_bitcode(&source) && text.contains(DEBUG_VERSION_FLAG) {
            // The parser aborts on an invalid module that has this flag, and otherwise only drops the
            // debug information with a warning.
            extern "C" fn ignore(_: LLVMDiagnosticInfoRef, _: *mut c_void) {}
            let scratch = Context::default();
            ffi!(LLVMContextSetDiagnosticHandler(scratch.as_raw(), Some(ignore), ptr::null_mut()));
            verified(scratch.parse(text.replace(DEBUG_VERSION_FLAG, DISGUISED_FLAG).as_bytes(), name)?, name)?;
        }
        verified(self.parse(&source, name)?, name)
    }
}

/// Makes LLVM's fatal errors end the process with status 1 and not abort it. Only for commands.
pub fn exit_on_fatal_error() {
    extern "C" fn report(reason: *const c_char) {
        // SAFETY: LLVM passes a string that ends in a zero byte.
        eprintln!("error: LLVM gave up: {}", unsafe { CStr::from_ptr(reason) }.to_string_lossy());
        std::process::exit(1);
    }
    ffi!(error_handling::LLVMInstallFatalErrorHandler(Some(report)));
}
