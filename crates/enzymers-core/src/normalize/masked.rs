//! Scalarises masked loads, stores, gathers and scatters into one conditional access for each element.
//!
//! ```text
//! v = masked.load p, mask, old    =>    if mask[0] { v[0] = load p }; if mask[1] { v[1] = load p + 8 }; ...
//! ```
//!
//! LLVM's own pass does the rewriting. Before it, an access to memory that mixes floats with other data is marked, so
//! that it is refused if that memory is active.

use crate::{
    Error,
    analysis::{Byte, TypeTable, Types},
    facts::FloatKind,
    ir::{self, Builder, Cfg, Inst, Marker, Meaning},
    llvm::{Function, Module},
};

pub fn expand_masked_accesses(module: &Module, root: Function, table: &TypeTable) -> Result<(), Error> {
    let declares = |prefix: &str| module.functions().iter().any(|function| function.name().starts_with(prefix));
    if !declares("llvm.masked.") {
        return Ok(());
    }
    if declares("llvm.masked.gather") || declares("llvm.masked.scatter") {
        // The core has no arithmetic on vectors of addresses.
        module.run_passes("function(scalarizer)").map_err(Error::Internal)?;
    }
    let mut program = ir::lift(module, root)?;
    for id in program.keys() {
        let cfg = Cfg::new(&program[id]);
        let types = Types::infer(&program, &program[id], &cfg, table, module.data_layout());
        program[id].rewrite(module, cfg.returning_blocks(), |builder, inst| {
            mark_mixed_access(builder, &types, inst);
            None
        });
    }
    ir::lower_in_place(module, &program);
    module.run_passes("function(scalarize-masked-mem-intrin,instsimplify,dce)").map_err(Error::Internal)
}

/// Marks a masked access to floats of several types, or to floats and other data, as one to refuse.
fn mark_mixed_access(builder: &mut Builder, types: &Types, inst: Inst) {
    let data = &builder[inst];
    let (moved, address, mask) = match data.op.meaning() {
        Some(Meaning::Unknown(name)) if name.starts_with("llvm.masked.load") => {
            (data.result(), data.args[0], data.args[2])
        }
        Some(Meaning::Unknown(name)) if name.starts_with("llvm.masked.store") => {
            (data.args[0], data.args[1], data.args[3])
        }
        _ => return,
    };
    let kind = |byte: Byte| if let Byte::Float { kind, .. } = byte { Some(kind) } else { None };
    let bytes = types.bytes(address, builder.size_of(builder.ty(moved)));
    let mut runs: Vec<Option<FloatKind>> = bytes.into_iter().filter(|byte| byte.is_known()).map(kind).collect();
    runs.dedup();
    if runs.len() > 1 {
        builder.marker(Marker::Untyped, builder.context().void(), &[address, mask]);
    }
}
