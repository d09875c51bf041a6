//! Differentiates a module for a GPU.

use enzymers_core::{
    Error,
    device::Kernel,
    differentiate_for_device,
    facts::{Slot, TYPE},
    llvm::{Context, Module, Position},
};

use crate::{
    differentiate::options,
    failure::Failure,
    layouts::{JuliaType, LayoutReader, concrete},
    reply::{Data, record},
    request::{LentModule, Record},
};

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

/// Replaces the root by its derivative, and returns the size of the tape if that has a bound.
fn run(module: &Module, request: Record) -> Result<Option<usize>, Failure> {
    let (root, options): (String, _) = (request.get("root")?, options(request.get("options")?)?);
    let kernel = Kernel {
        name: request.get("name")?,
        params: request.get("active_parameters")?,
        results: request.get("active_results")?,
        reverse_sweep: request.get("reverse_sweep")?,
        elementwise: request.get("elementwise")?,
        overlapping: request.get("overlapping")?,
        tape_bytes: request.get::<usize>("tape_bytes")? as u64,
    };
    describe(module, &root, &request.get::<Vec<JuliaType>>("parameter_types")?)
        .ok_or_else(|| Failure::internal(format!("{root} has an unexpected signature")))?;
    let bound = differentiate_for_device(module, &root, &kernel, &options).map_err(|error| match error {
        Error::Input(message) => Failure::new(message, ""),
        Error::Device { message, hint, mut frames } => {
            // Generated code has no line, and the root is not the user's code.
            frames.retain(|frame| frame.line != u32::MAX && frame.function != "DeviceRoot");
            Error::Device { message, hint, frames }.into()
        }
        other => other.into(),
    })?;
    Ok(bound.map(|bytes| bytes as usize))
}

pub fn differentiate(request: Record) -> Result<Data, Failure> {
    if let Ok(module) = request.get::<LentModule>("code") {
        return Ok(record!(KernelDerivative { tape_bound: run(&module, request)?, text: Data::Nothing }));
    }
    let context = Context::default();
    let module = context.parse_verified(request.get("code")?, "<string>").map_err(Failure::internal)?;
    Ok(record!(KernelDerivative { tape_bound: run(&module, request)?, text: module.to_string() }))
}
