//! Idiom recognition for increments, `a[i] += t`.
//!
//! Transposing the load and the store separately would clear the adjoint of `a[i]` and then add the same value back.
//! That is two writes for nothing, and they look like a dependence to the vectoriser. The transpose of an increment
//! only reads:
//!
//! ```text
//! old = load dp                                                 its transpose:
//! new = fadd old, dt        =>        add_to dt, dp             adjoint(t) += load dp
//! store new, dp
//! ```
//!
//! A forward scan remembers which loads are still valid, along straight lines of blocks. A store matches if the loaded
//! tangent is a term of its value with a plus sign, and nothing else uses the partial sums.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::Subject;
use crate::{
    ir::{Access, Function, Inst, Op, Value},
    llvm::{DataLayout, Opcode::*},
};

const LONGEST_SUM: u32 = 16;
/// Each store looks at all loads that are remembered.
const MOST_LOADS: usize = 256;

/// Turns each such store of a tangent into an [`Op::AddTo`] of the rest of its sum.
pub fn recognise(subject: &mut Subject, data_layout: DataLayout) {
    let mut uses: SecondaryMap<Value, u32> = SecondaryMap::new();
    for &arg in subject.function().all_insts().flat_map(|inst| &subject.function()[inst].args) {
        uses[arg] += 1;
    }
    // For each address, the tangent that was loaded from it and is still there.
    let mut loaded: FxHashMap<Value, (Value, Access)> = FxHashMap::default();
    let (mut updates, mut previous) = (Vec::new(), None);
    for block in subject.cfg.returning_blocks() {
        if subject.cfg.predecessors[block][..] != *previous.replace(block).as_slice() {
            loaded = FxHashMap::default();
        }
        for &inst in subject.function().blocks[block].iter().filter(|&&inst| subject.is_reversed(inst)) {
            let data = &subject.function()[inst];
            match data.op {
                Op::Load(access) if !access.is_atomic() && loaded.len() < MOST_LOADS => {
                    _ = loaded.insert(data.args[0], (data.result(), access))
                }
                Op::Store(access) => {
                    let old = loaded.get(&data.args[1]).filter(|_| !access.is_atomic());
                    let term = old.and_then(|old| find_term(subject, &uses, (inst, 0), old.0, LONGEST_SUM));
                    updates.extend(term.map(|term| (inst, access, term)));
                    let written = extent(subject.function(), data_layout, data.args[1], data.args[0]);
                    loaded.retain(|&address, &mut (tangent, other)| {
                        let read = extent(subject.function(), data_layout, address, tangent);
                        let is_beside =
                            read.0 == written.0 && (read.1.end <= written.1.start || written.1.end <= read.1.start);
                        is_beside || !other.may_overlap(access)
                    });
                }
                Op::Call(_) | Op::AtomicAdd(_) | Op::ReverseBoxed => loaded = FxHashMap::default(),
                _ => {}
            }
        }
    }
    let function = &mut subject.linearized.function;
    for (store, access, (user, position)) in updates {
        function[user].args[position] = function.constant(function.ty(function[store].args[0]).zero());
        function[store].op = Op::AddTo(access);
    }
    // Delete the loads that are now unused, which would otherwise count as additions to memory.
    function.remove_dead_code(super::is_removable);
}

/// The base of `address` without its constant offsets, and the range of bytes from that base which `value` takes.
fn extent(function: &Function, data_layout: DataLayout, mut address: Value, value: Value) -> (Value, Range<i128>) {
    let mut start = 0;
    while let Some(data) = function.definition(address).filter(|data| matches!(data.op, Op::Offset { .. }))
        && let Some(bytes) = function.as_int(data.args[1])
    {
        (address, start) = (data.args[0], start + i128::from(bytes));
    }
    (address, start..start + i128::from(data_layout.store_size(function.ty(value))))
}

/// The operand at which `wanted` enters the sum at `operand` with a plus sign, if nothing else uses that sum.
fn find_term(
    subject: &Subject,
    uses: &SecondaryMap<Value, u32>,
    operand: (Inst, usize),
    wanted: Value,
    depth: u32,
) -> Option<(Inst, usize)> {
    let function = subject.function();
    let value = function[operand.0].args[operand.1];
    if value == wanted {
        return Some(operand);
    }
    let sum = function.defining_inst(value).filter(|_| uses[value] == 1 && depth > 0)?;
    let added = match function[sum].op {
        Op::Binary(LLVMFAdd, _) => 2,
        Op::Binary(LLVMFSub, _) => 1,
        _ => return None,
    };
    (0..added).find_map(|position| find_term(subject, uses, (sum, position), wanted, depth - 1))
}
