//! Finds the addresses that lie in objects which a function has allocated itself.
//!
//! The points-to graph cannot tell them from older objects in the same node. But a write to one changes no constant and
//! no argument, which [`Effects`](super::Effects) must know.
//!
//! ```text
//! memory = allocate
//! array = allocate
//! store memory, array
//! p = load array         new as well, since nothing else is stored in `array`
//! ```

use rustc_hash::FxHashSet;

use super::{Memory, initializers::owner};
use crate::{
    facts::ObjectKind,
    ir::{COPY_HELPER, Function, FunctionId, Meaning, Op, Value},
};

/// The allocations that an address may lie in, or `None` if it may lie elsewhere. Null and empty constants do not
/// count, since nothing is written there.
fn allocations(function: &Function, address: Value) -> Option<Vec<Value>> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![address], FxHashSet::default());
    while let Some(object) = pending.pop().map(|address| owner(function, address)) {
        if function.as_constant(object).is_some_and(|constant| constant.is_zero() || constant.is_undefined()) {
            continue;
        }
        let data = function.definition(object)?;
        match (&data.op, data.op.meaning()) {
            _ if !seen.insert(object) => {}
            (_, Some(Meaning::Allocate | Meaning::AllocateMemory)) => found.push(object),
            (Op::Phi(_), _) => pending.extend(&data.args),
            (Op::Select(_), _) => pending.extend(&data.args[1..]),
            _ if function.as_object(object).is_some_and(|constant| constant.kind == ObjectKind::Inert) => {}
            _ => return None,
        }
    }
    Some(found)
}

/// Whether an address is computed from the function's own allocations.
pub fn is_new(function: &Function, address: Value) -> bool {
    allocations(function, address).is_some()
}

/// The allocations in which the function stores no pointers but those to new objects.
#[derive(Clone, Default)]
pub struct NewObjects(FxHashSet<Value>);

impl NewObjects {
    /// `is_restructured` says whether pointers may be stored in a node through an address that is not new.
    pub fn find(memory: &Memory, id: FunctionId, is_restructured: impl Fn(usize) -> bool) -> Self {
        let function = &memory.program[id];
        let mut holders = FxHashSet::default();
        for data in memory.cfgs[id].returning_insts(function).map(|inst| &function[inst]) {
            let target = match (&data.op, data.op.meaning()) {
                (_, Some(Meaning::Allocate)) => {
                    if memory.node(id, data.result()).is_some_and(|node| !is_restructured(node)) {
                        holders.insert(data.result());
                    }
                    continue;
                }
                (Op::Store(_), _) if function.ty(data.args[0]).is_pointer() && !is_new(function, data.args[0]) => {
                    data.args[1]
                }
                (_, Some(Meaning::Copy { .. })) => data.args[0],
                (op, _)
                    if op
                        .defined_callee()
                        .is_some_and(|callee| memory.program[callee].name.starts_with(COPY_HELPER)) =>
                {
                    data.args[0]
                }
                _ => continue,
            };
            for object in allocations(function, target).unwrap_or_default() {
                holders.remove(&object);
            }
        }
        Self(holders)
    }

    /// Whether an address is new, or is loaded from one of these allocations.
    pub fn contain(&self, function: &Function, address: Value) -> bool {
        let loaded = function.definition(owner(function, address)).filter(|data| matches!(data.op, Op::Load(_)));
        loaded.is_some_and(|load| self.0.contains(&function.base_pointer(load.args[0]))) || is_new(function, address)
    }
}
