//! The entry point that differentiates a module for a GPU. `julia/src/device/compile.jl` is the other half.

use std::{ffi::c_void, slice};

use enzymers_core::{
    Error, Mode, Options,
    device::{Kernel, differentiate_for_device},
    facts::{Slot, TYPE},
    llvm::{Context, Module, Position},
};
use jlrs::data::managed::string::JuliaString;

use crate::{
    layouts::{JuliaType, LayoutReader, concrete},
    reply::{Failure, Reply, guard, text},
};

/// `KernelRecord` there.
#[repr(C)]
pub struct KernelRecord<'scope> {
    /// If this is null, `source` has the module as text.
    module: *mut c_void,
    source: JuliaString<'scope>,
    root: JuliaString<'scope>,
    name: JuliaString<'scope>,
    sweep: JuliaString<'scope>,
    /// A digit for each scalar: whether it is active.
    params: JuliaString<'scope>,
    results: JuliaString<'scope>,
    width: usize,
    tape_bytes: u64,
    strong_zero: bool,
    check_nan: bool,
    elementwise: bool,
    overlapping: bool,
}

/// Gives the root's pointers the layouts of their elements.
fn describe(module: &Module, root: &str, types: &[JuliaType]) -> Option<()> {
    let (root, mut reader) = (module.function(root)?, LayoutReader::new(None));
    let first = root.parameters().len().checked_sub(types.len())?;
    for (index, &ty) in (first..).zip(types) {
        let layout = reader.inline(concrete(ty)?);
        // Bytes may stand for anything.
        let is_typed = |id| reader.table.0[id].size > 1;
        if matches!(layout.fields.first()?.slot, Slot::Data(Some(id)) if is_typed(id)) {
            root.set_attribute_text(Position::Parameter(index), TYPE, &layout.to_string());
        }
    }
    reader.table.write(module);
    Some(())
}

fn run(module: &Module, record: &KernelRecord, types: &[JuliaType]) -> Result<String, Failure> {
    let (root, sweep) = (text(record.root), text(record.sweep));
    let flags = |digits| text(digits).chars().map(|digit| digit == '1').collect();
    let kernel = Kernel {
        name: text(record.name),
        params: flags(record.params),
        results: flags(record.results),
        reverse_sweep: sweep == "pullback",
        elementwise: record.elementwise,
        overlapping: record.overlapping,
        tape_bytes: record.tape_bytes,
    };
    let mode = match sweep.as_str() {
        "forward" => Mode::Forward,
        "reverse" => Mode::Reverse,
        _ => Mode::Split,
    };
    let (width, strong_zero, check_nan) = (record.width, record.strong_zero, record.check_nan);
    let options = Options {
        mode,
        width,
        strong_zero,
        check_nan,
        nested: false,
        parallel: true,
        measured: false,
        levels: Default::default(),
    };
    describe(module, &root, types).ok_or_else(|| Failure::internal(format!("{root} has an unexpected signature")))?;
    let bound = differentiate_for_device(module, &root, &kernel, &options).map_err(|error| match error {
        Error::Input(message) => Failure { message, ..Failure::default() },
        Error::Device { message, hint, mut frames } => {
            // Generated code has no line, and the root is none of the user's business.
            frames.retain(|frame| frame.line != u32::MAX && frame.function != "DeviceRoot");
            Error::Device { message, hint, frames }.into()
        }
        other => other.into(),
    })?;
    Ok(bound.map(|bytes| bytes.to_string()).unwrap_or_default())
}

/// Replies with the size of the tape, if it has a bound. A live module is changed in place, and
/// the derivative of text follows on the next line.
///
/// # Safety
/// Julia calls this through `ccall`, with a record whose module is live or null, and with the Julia
/// types of the root's parameters and their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn enzymers_differentiate_for_device(
    record: *const KernelRecord,
    types: *const JuliaType,
    count: usize,
) -> Reply {
    // SAFETY: the caller is `ccall`, and lends the record, its module and the array.
    unsafe {
        let (record, types) = (&*record, slice::from_raw_parts(types, count));
        if !record.module.is_null() {
            return guard(|| run(&Module::borrow_raw(record.module.cast()), record, types));
        }
        guard(|| {
            let context = Context::default();
            let module = context.parse_verified(record.source.as_bytes(), "<string>").map_err(Failure::internal)?;
            Ok(format!("{}\n{module}", run(&module, record, types)?))
        })
    }
}
