//! Warp aggregation of atomic additions: lanes that add to the same shadow sum their values first, and only one of them
//! adds.
//!
//! A value that all threads read, such as a weight, gets an atomic addition from each of them in the reverse sweep, and
//! the hardware makes those one after the other.
//!
//! ```text
//! atomic_add a, p                 add_together(p, a, b):
//! atomic_add b, p + 4      =>         compare p between the lanes
//!                                     sum a and b over the lanes that share it, by shuffles
//!                                     one lane adds each sum
//! ```
//!
//! Whether lanes share an address is tested at run time ([`sums`]), so the choices made here affect only speed: which
//! additions are worth the test ([`owners`]), and which can share one ([`offsets`]). Loops are unrolled so that more
//! can. This runs on LLVM's IR of the finished derivative, and only for NVPTX.

mod offsets;
mod owners;
mod sums;

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use self::{
    offsets::{Forms, Terms},
    owners::{Owners, is_on_stack},
};
use crate::{
    Error,
    ir::{self, Program},
    llvm::{Block, Builder, Function, Instruction, Module, Opcode::*, Ordering, Position, Type},
};

/// The most additions that share a test. Each holds a register until the last is made.
const LARGEST_GROUP: usize = 16;
/// The most additions, and the most instructions, in an unrolled loop.
const MOST_ADDITIONS: usize = 32;
const LONGEST_LOOP: usize = 1024;

/// Makes each innermost loop without branches one block.
const TIDY: &str =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),simplifycfg)";
/// Unrolls only the loops that ask for it.
const UNROLL: &str =
    "function(loop-unroll<O1;no-partial;no-peeling;no-runtime;no-upperbound;full-unroll-max=0>,simplifycfg)";

/// Additions of one type in straight-line code, whose addresses differ by constants.
struct Group {
    terms: Terms,
    ty: Type,
    /// Each with the constant part of its address, in program order.
    additions: Vec<(Instruction, i64)>,
}

pub fn merge_additions(module: &Module, name: &str) -> Result<(), Error> {
    let groups = || module.function(name).map(|function| groups(module, function)).unwrap_or_default();
    if groups().is_empty() {
        return Ok(());
    }
    module.run_passes(TIDY).map_err(Error::Internal)?;
    ask_for_unrolling(module, &groups());
    module.run_passes(UNROLL).map_err(Error::Internal)?;
    let mut helpers = FxHashMap::default();
    for group in groups() {
        replace(module, group, &mut helpers);
    }
    Ok(())
}

fn is_addition(instruction: Instruction) -> bool {
    instruction.opcode() == LLVMAtomicRMW
        && instruction.subtracts_float() == Some(false)
        && instruction.users().is_empty()
}

/// Whether an addition may be put off until after this instruction. Each access to a shadow that
/// other threads use is atomic, so a plain load does not read one.
fn may_be_passed(instruction: Instruction) -> bool {
    let touches_no_memory = |callee: Function| {
        callee.attribute(Position::Function, "memory").and_then(|effects| effects.number()) == Some(0)
    };
    match instruction.opcode() {
        LLVMLoad => instruction.ordering() == Ordering::LLVMAtomicOrderingNotAtomic,
        LLVMStore => is_on_stack(instruction.operand(1)),
        LLVMCall => instruction.called_function().is_some_and(touches_no_memory),
        LLVMAtomicRMW => is_addition(instruction),
        opcode => !matches!(opcode, LLVMAtomicCmpXchg | LLVMFence),
    }
}

fn groups(module: &Module, function: Function) -> Vec<Group> {
    let (mut owners, mut forms, mut groups) = (Owners::new(function), Forms::new(module), Vec::<Group>::new());
    for block in function.blocks() {
        let mut first_open = groups.len();
        for instruction in block.instructions() {
            if !may_be_passed(instruction) {
                first_open = groups.len();
            }
            let is_adjoint = is_addition(instruction) && ir::AliasClass::of(instruction) == ir::AliasClass::Shadow;
            if !is_adjoint || owners.seems_own(instruction.operand(0)) {
                continue;
            }
            let ((terms, offset), ty) = (forms.of_address(instruction.operand(0)), instruction.ty());
            let fits =
                |group: &&mut Group| (&group.terms, group.ty) == (&terms, ty) && group.additions.len() < LARGEST_GROUP;
            match groups[first_open..].iter_mut().find(fits) {
                Some(group) => group.additions.push((instruction, offset)),
                None => groups.push(Group { terms, ty, additions: vec![(instruction, offset)] }),
            }
        }
    }
    groups
}

/// Marks the loops of one block in which a group's addresses move by a constant step.
fn ask_for_unrolling(module: &Module, groups: &[Group]) {
    let mut sizes = FxHashMap::<Block, Vec<usize>>::default();
    for group in groups {
        let block = group.additions[0].0.block();
        let mut own = group.terms.values().filter_map(|term| term.as_instruction()).filter(|at| at.block() == block);
        if own.all(|term| term.opcode() == LLVMPHI) {
            sizes.entry(block).or_default().push(group.additions.len());
        }
    }
    let context = module.context();
    for (block, sizes) in sizes {
        let (body, largest) = (block.instructions(), sizes.iter().copied().max().unwrap_or(1));
        let count = (LARGEST_GROUP / largest).min(MOST_ADDITIONS / sizes.iter().sum::<usize>());
        let count = count.min(LONGEST_LOOP / body.len());
        let latch = block.terminator().filter(|branch| branch.successors().contains(&block));
        if let Some(latch) = latch.filter(|_| count > 1 && body.into_iter().all(may_be_passed)) {
            let count = context.int(32).const_int(1 << count.ilog2()).as_metadata();
            let hint = context.metadata_node(&[context.metadata_string("llvm.loop.unroll.count"), count]);
            latch.set_metadata("llvm.loop", context.self_referential_node(&[hint]));
        }
    }
}

/// Makes all of a group's additions in the place of the last. `helpers` has the functions that do so.
fn replace(module: &Module, mut group: Group, helpers: &mut FxHashMap<sums::Shape, Function>) {
    let builder = Builder::new(module.context());
    builder.move_before(group.additions[group.additions.len() - 1].0);
    group.additions.sort_by_key(|addition| addition.1);
    let (first, lowest) = group.additions[0];
    let offsets = group.additions.iter().map(|addition| addition.1.wrapping_sub(lowest)).collect();
    let helper = match helpers.entry(sums::Shape { pointer: first.operand(0).ty(), float: group.ty, offsets }) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(place) => {
            let mut program = Program::new();
            let id = program.push(sums::adding_function(module, place.key()));
            *place.insert(ir::lower_program(module, &program, &[id], None)[&id])
        }
    };
    let values = group.additions.iter().map(|addition| addition.0.operand(1));
    let arguments: Vec<_> = [first.operand(0)].into_iter().chain(values).collect();
    builder.call(helper.signature(), *helper, &arguments, &[]);
    for addition in group.additions {
        addition.0.erase();
    }
}
