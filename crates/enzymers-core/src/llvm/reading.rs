//! Reading IR that may be malformed.

use std::{borrow::Cow, ffi::c_void, ptr};

use llvm_sys::prelude::LLVMDiagnosticInfoRef;

use super::{Context, ContextRef, Module, TypeSizes, c_string, crashes, owned_text};

const DEBUG_VERSION_FLAG: &str = "!\"Debug Info Version\"";
/// As long as the flag's real name, so that the parser's columns stay right.
const DISGUISED_FLAG: &str = "!\"debug info version\"";

/// How much of a message is kept. LLVM quotes whole lines, and the verifier reports every repetition.
const MOST_LINES: usize = 12;
const LONGEST_LINE: usize = 400;

/// Whether a file starts with the magic number of bitcode or of its wrapper.
fn is_bitcode(source: &[u8]) -> bool {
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

/// The start of a message, without what a terminal would take as a command.
fn abridged(message: &str) -> String {
    let printable = |character: char| if character.is_control() && character != '\t' { '?' } else { character };
    let shorten = |line: &str| line.chars().take(LONGEST_LINE).map(printable).collect::<String>();
    let lines = message.lines().map(|line| shorten(line).trim_end().to_owned()).filter(|line| !line.is_empty());
    lines.take(MOST_LINES).collect::<Vec<_>>().join("\n")
}

/// A context that does not warn of debug information without a version.
fn silent_context() -> Context {
    extern "C" fn ignore(_: LLVMDiagnosticInfoRef, _: *mut c_void) {}
    let context = Context::default();
    ffi!(LLVMContextSetDiagnosticHandler(context.as_raw(), Some(ignore), ptr::null_mut()));
    context
}

impl ContextRef {
    /// Reads text or bitcode that is trusted. The error is the parser's message.
    pub fn parse(self, source: &[u8], name: &str) -> Result<Module, String> {
        let name = c_string(name);
        let buffer =
            ffi!(LLVMCreateMemoryBufferWithMemoryRangeCopy(source.as_ptr().cast(), source.len(), name.as_ptr()));
        let (mut module, mut message) = (ptr::null_mut(), ptr::null_mut());
        match ffi!(ir_reader::LLVMParseIRInContext(self.0, buffer, &mut module, &mut message)) {
            0 => Ok(Module(module)),
            _ => Err(abridged(&owned_text(message).replacen("error: ", "", 1))),
        }
    }

    /// Reads text or bitcode from anywhere, and [validates](Module::validate) it.
    ///
    /// Bad input can still crash LLVM, so a process that takes any should [report crashes](super::report_crashes).
    pub fn parse_verified(self, source: &[u8], name: &str) -> Result<Module, String> {
        crashes::while_reading(source.len(), || {
            let source = without_mark(source);
            if !is_bitcode(&source) {
                return self.read_text(&source, name);
            }
            // The reader of bitcode builds things that the parser would refuse, and that crash later.
            let printed = crashes::quietly(|| Ok(Context::default().parse_valid(&source, name)?.to_string()));
            let as_text = |text: String| self.read_text(text.as_bytes(), name);
            printed
                .and_then(as_text)
                .map_err(|why: String| format!("the bitcode is corrupt, or too new for LLVM 18: {why}"))
        })
    }

    fn read_text(self, source: &[u8], name: &str) -> Result<Module, String> {
        let text = String::from_utf8_lossy(source);
        if text.contains(DEBUG_VERSION_FLAG) {
            // The parser aborts on an invalid module that has this flag, without saying what is wrong.
            let disguised = text.replace(DEBUG_VERSION_FLAG, DISGUISED_FLAG);
            silent_context().parse_valid(disguised.as_bytes(), name)?;
        }
        self.parse_valid(source, name)
    }

    fn parse_valid(self, source: &[u8], name: &str) -> Result<Module, String> {
        let module = self.parse(source, name)?;
        module.validate().map_err(|why| format!("{name} {why}"))?;
        Ok(module)
    }
}

impl Module {
    /// Checks that a module verifies, and that its types can be walked. The error follows the module's name.
    pub fn validate(&self) -> Result<(), String> {
        let mut sizes = TypeSizes::default();
        let problems = self.types_with(&[]).into_iter().filter_map(|ty| sizes.check(ty).err());
        problems.min().map_or(Ok(()), |why| Err(format!("has a type that {why}")))?;
        self.verify().map_err(|report| format!("is not valid IR: {}", abridged(&report)))
    }
}
