//! Refuses a nested derivative at the tip of a *cone*: where the root of a [magnitude](super::magnitudes) is zero.
//!
//! The slope there is zero by convention, which is right for the gradient of `norm(x)^2` or `cos(norm(x))`, but not for their
//! second derivatives. Those lose nothing in a direction that leaves the components at zero, as for the distance of a point from
//! itself. So only the tangents of the [witness](super::witnesses) are tested, since adjoints could not show that.
//!
//! ```text
//! n = sqrt s      =>      n = sqrt s;    if s == 0: tip(witness of s)
//! ```

use std::collections::BTreeMap;

use super::{is_scalar_float, magnitudes::Survey, witnesses::Witnesses};
use crate::{
    analysis::{Memory, is_positive},
    ir::{Builder, Cfg, FunctionId, Inst, Marker, Math, Program, Value},
    llvm::{Module, Opcode::LLVMFPExt},
};

/// The roots of magnitudes that may be zero, each with the instruction after it.
fn find_roots(program: &Program, id: FunctionId) -> Vec<(Value, Inst)> {
    let function = &program[id];
    let root = |pair: &[Inst]| {
        let data = &function[pair[0]];
        matches!(Math::of_op(&data.op)?, Math::Sqrt | Math::Hypot).then_some(())?;
        let may_be_zero = is_scalar_float(function, data.result()) && !is_positive(function, data.result());
        (may_be_zero && Survey::of(program, id, &data.results).has_components).then(|| (data.result(), pair[1]))
    };
    Cfg::new(function).returning_blocks().flat_map(|block| function.blocks[block].windows(2)).filter_map(root).collect()
}

pub fn refuse_cones(program: &mut Program, module: &Module, root: FunctionId) {
    let found: Vec<_> = program.keys().map(|id| (id, find_roots(program, id))).filter(|it| !it.1.is_empty()).collect();
    if found.is_empty() {
        return;
    }
    let mut witnesses = Witnesses::new(&Memory::analyse(program, root), module);
    for (id, roots) in found {
        let known = witnesses.add(program, id, &Vec::from_iter(roots.iter().map(|it| it.0)));
        let steps: BTreeMap<_, _> =
            roots.into_iter().filter_map(|(root, next)| Some((next, vec![(root, *known.get(&root)?)]))).collect();
        Builder::new(&mut program[id], module).insert_before(steps, |builder, (root, witness)| {
            let is_tip = builder.is_zero(root);
            builder.when(is_tip, |builder| {
                let wide = builder.cast(LLVMFPExt, witness, builder.context().double());
                builder.marker(Marker::Tip, builder.context().void(), &[wide]);
            });
        });
    }
}
