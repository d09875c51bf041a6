//! Packs the flags that a loop tapes for its branches into words.
//!
//! A record has a place for each value, even on a path that was not taken. An iteration with many branches would so
//! store dozens of bytes, most of them unused, and load them all again. Here each flag is put into a word where it is
//! computed, so a path pays only for its own. Flags that no path has together share their bits.
//!
//! ```text
//! header:  word = 0
//! b1:      word |= a << 0            the reverse sweep reads the word,
//! b2:      word |= b << 1            and takes a flag out where it needs it
//! b3:      word |= c << 1            b2 and b3 are the two sides of a branch
//! latch:   tape word
//! ```
//!
//! A flag is a condition, or a phi that [numbers the edges](super::control) into a join. This is done in innermost loops
//! without calls. In other scopes, [arms](super::arms) have records of their own.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::{Subject, plan::TapePlan};
use crate::{
    analysis::Loop,
    ir::{Access, AliasClass, Block, Builder, Function, Op, Value},
    llvm::{Module, Opcode::*},
};

/// With fewer, a column for each flag is as fast.
const FEWEST_FLAGS: usize = 4;
const WORD_BITS: u32 = 64;

struct Flag {
    value: Value,
    /// Counted through all words of the loop. No flag spans two of them.
    first_bit: u32,
    bits: u32,
}

/// Replaces the flags among the plan's taped values by words.
pub fn pack_flags(subject: &mut Subject, plan: &mut TapePlan, module: &Module) {
    for id in subject.loops.all.keys() {
        let blocks = &subject.loops.all[id].blocks;
        if blocks.iter().any(|&block| subject.loops.of_block[block] != Some(id)) || subject.has_calls(blocks) {
            continue;
        }
        let flags = assign_bits(subject, plan, id);
        if flags.len() < FEWEST_FLAGS {
            continue;
        }
        let words = flags.iter().map(|flag| flag.first_bit / WORD_BITS).max().unwrap_or(0) + 1;
        for word in 0..words {
            let members: Vec<&Flag> = flags.iter().filter(|flag| flag.first_bit / WORD_BITS == word).collect();
            add_word(subject, plan, module, id, &members);
        }
    }
    plan.taped.sort();
}

fn bits_of(function: &Function, value: Value) -> Option<u32> {
    let width = function.ty(value).int_width()?;
    if width == 1 {
        return Some(1);
    }
    let phi = function.definition(value).filter(|data| width == 8 && matches!(data.op, Op::Phi(_)))?;
    let all = phi.args.iter().try_fold(1, |all, &arg| Some(all | u8::try_from(function.as_int(arg)?).ok()?))?;
    Some(u8::BITS - all.leading_zeros())
}

/// Gives each flag the bits after those of the longest path to it.
fn assign_bits(subject: &Subject, plan: &TapePlan, id: Loop) -> Vec<Flag> {
    let (function, mut blocks) = (subject.function(), subject.loops.all[id].blocks.clone());
    blocks.sort_by_key(|&block| subject.cfg.position(block));
    let (mut used_after, mut flags) = (SecondaryMap::<Block, u32>::new(), Vec::new());
    for block in blocks {
        let mut used = subject.cfg.predecessors[block].iter().map(|&from| used_after[from]).max().unwrap_or(0);
        for &value in function.blocks[block].iter().flat_map(|&inst| &function[inst].results) {
            let is_taped = || plan.taped.contains(&value) && plan.tape_scopes.of(value) == Some(id);
            if let Some(bits) = bits_of(function, value).filter(|_| is_taped()) {
                let first_bit =
                    if used % WORD_BITS + bits > WORD_BITS { used.next_multiple_of(WORD_BITS) } else { used };
                flags.push(Flag { value, first_bit, bits });
                used = first_bit + bits;
            }
        }
        used_after[block] = used;
    }
    flags
}

fn add_word(subject: &mut Subject, plan: &mut TapePlan, module: &Module, id: Loop, flags: &[&Flag]) {
    let (data, access) = (&subject.loops.all[id], Access::new(AliasClass::Stack, 8));
    let builder = &mut Builder::new(&mut subject.linearized.function, module);
    let shift = |flag: &Flag| flag.first_bit % WORD_BITS;
    let width = flags.iter().map(|flag| shift(flag) + flag.bits).max().unwrap_or(0).next_power_of_two().max(8);
    let ty = builder.context().int(width);
    let (slot, zero) = (builder.alloca(ty, false), builder.zero(ty));
    builder.within(data.header, |builder| builder.store(zero, slot, access));
    for flag in flags {
        builder.block = builder.block_of(flag.value);
        // A flag that the path does not use may be poison, which must not spoil the others.
        let frozen = builder.value(Op::Freeze, &[flag.value], builder.ty(flag.value));
        let wide = builder.cast(LLVMZExt, frozen, ty);
        let (moved, earlier) =
            (builder.with_constant(LLVMShl, wide, shift(flag).into()), builder.load(ty, slot, access));
        let both = builder.binary(LLVMOr, earlier, moved);
        builder.store(both, slot, access);
    }
    builder.block = data.latch;
    builder.origin = flags.iter().find_map(|flag| builder.definition(flag.value)?.origin);
    let word = builder.load(ty, slot, access);
    let packed: FxHashSet<Value> = flags.iter().map(|flag| flag.value).collect();
    plan.taped.retain(|value| !packed.contains(value));
    plan.taped.push(word);
    plan.tape_scopes.set(word, Some(id));
    for flag in flags {
        let moved = builder.with_constant(LLVMLShr, word, shift(flag).into());
        let alone = builder.with_constant(LLVMAnd, moved, (1 << flag.bits) - 1);
        plan.unpacked.insert(flag.value, builder.cast(LLVMTrunc, alone, builder.ty(flag.value)));
    }
}
