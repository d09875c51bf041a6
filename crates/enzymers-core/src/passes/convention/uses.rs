//! Escape analysis of a pointer parameter: follows its uses through casts and offsets, and lists each access with its
//! distance from the parameter, if that is constant.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{
    encoding::is_storable,
    leaves::{Leaf, gc_leaves},
    paths::unavoidable_blocks,
    pointers::{constant_offset, is_offset, is_pointer_cast},
};
use crate::llvm::{DataLayout, Function, Instruction, Opcode, Position, Type, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UseKind {
    Load,
    Compare,
    Store,
    Fill,
    CopyInto,
    CopyFrom,
    /// The pointer goes on at an offset that is not constant, or as a lane of an array.
    Detour,
    /// It is this argument of a call.
    Argument(usize),
    Escape,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub user: Instruction,
    pub access: UseKind,
    /// The distance from the parameter, if it is constant.
    pub offset: Option<i64>,
}

impl Use {
    /// The bytes that a store or a memory intrinsic touches, if they are known.
    pub fn bytes(&self, layout: DataLayout) -> Option<Range<i64>> {
        let length = match self.access {
            UseKind::Store => layout.store_size(self.user.operand(0).ty()) as i64,
            UseKind::Fill | UseKind::CopyInto | UseKind::CopyFrom => {
                self.user.operand(2).as_int().filter(|&n| n >= 0)?
            }
            _ => return None,
        };
        Some(self.offset?..self.offset?.checked_add(length)?)
    }

    fn promises(&self, index: usize, names: &[&str]) -> bool {
        names.iter().any(|name| argument_has(self.user, index, name))
    }
}

/// Whether a call, or the function it calls, has an attribute on a parameter.
pub fn argument_has(call: Instruction, index: usize, name: &str) -> bool {
    let position = Position::Parameter(index);
    call.has_attribute(position, name) || call.called_function().is_some_and(|f| f.has_attribute(position, name))
}

pub struct Uses {
    layout: DataLayout,
    pub all: Vec<Use>,
}

impl Uses {
    pub fn of(layout: DataLayout, parameter: Value) -> Self {
        let mut all = Vec::new();
        // Each entry is a value, the lane in which it holds the pointer, and the pointer's offset.
        let mut pending = vec![(parameter, None, Some(0))];
        let mut seen = FxHashSet::default();
        while let Some((value, lane, offset)) = pending.pop() {
            let users = value.users().into_iter().rev().filter_map(Value::as_instruction);
            for user in users.filter(|&user| seen.insert((value, lane, user))) {
                let mut record = |access| all.push(Use { user, access, offset });
                match (lane, user.opcode()) {
                    (Some(lane), Opcode::LLVMExtractValue) => {
                        pending.extend((user.indices() == [lane]).then_some((*user, None, offset)));
                    }
                    (Some(lane), Opcode::LLVMInsertValue) if user.operand(0) == value => {
                        pending.extend((user.indices() != [lane]).then_some((*user, Some(lane), offset)));
                    }
                    (Some(_), _) => record(UseKind::Escape),
                    (None, Opcode::LLVMInsertValue) if user.indices().len() == 1 => {
                        record(UseKind::Detour);
                        pending.push((*user, Some(user.indices()[0]), offset));
                    }
                    _ if is_pointer_cast(*user) => pending.push((*user, None, offset)),
                    _ if is_offset(*user) => {
                        let moved = offset.zip(constant_offset(layout, *user)).and_then(|(a, b)| a.checked_add(b));
                        if moved.is_none() {
                            record(UseKind::Detour);
                        }
                        pending.push((*user, None, moved));
                    }
                    _ => {
                        let operands = user.operands().into_iter().enumerate();
                        for (index, _) in operands.filter(|&(_, o)| o == value) {
                            record(access(user, index));
                        }
                    }
                }
            }
        }
        Self { layout, all }
    }

    pub fn with(&self, access: UseKind) -> impl Iterator<Item = &Use> {
        self.all.iter().filter(move |found| found.access == access)
    }

    /// The first use that may move a GC leaf of a buffer out of sight.
    pub fn unknown(&self, buffer: Type) -> Option<Instruction> {
        let leaves = gc_leaves(self.layout, buffer);
        let misses_leaves = |bytes: Range<i64>| {
            let end = |leaf: &Leaf| (leaf.offset + self.layout.size(leaf.ty)) as i64;
            let next = leaves.get(leaves.partition_point(|leaf| end(leaf) <= bytes.start));
            bytes.is_empty() || next.is_none_or(|leaf| bytes.end <= leaf.offset as i64)
        };
        let is_known = |found: &&Use| match found.access {
            UseKind::Load | UseKind::Compare | UseKind::Store | UseKind::Fill => true,
            UseKind::CopyInto | UseKind::CopyFrom => found.bytes(self.layout).is_some_and(misses_leaves),
            UseKind::Detour | UseKind::Argument(_) | UseKind::Escape => false,
        };
        self.all.iter().find(|found| !is_known(found)).map(|found| found.user)
    }

    pub fn may_read(&self) -> bool {
        // A call that only writes still counts, since rewriting it may add a copy in.
        let reads =
            |access| matches!(access, UseKind::Load | UseKind::CopyFrom | UseKind::Argument(_) | UseKind::Escape);
        self.all.iter().any(|found| reads(found.access))
    }

    pub fn may_write(&self) -> bool {
        self.may_capture()
            || self.all.iter().any(|found| match found.access {
                UseKind::Store | UseKind::Fill | UseKind::CopyInto => true,
                UseKind::Argument(index) => !found.promises(index, &["readonly", "readnone"]),
                _ => false,
            })
    }

    pub fn may_capture(&self) -> bool {
        self.all.iter().any(|found| match found.access {
            UseKind::Argument(index) => !found.promises(index, &["nocapture"]),
            access => access == UseKind::Escape,
        })
    }

    /// Whether every run of the function writes every byte of a buffer.
    pub fn fully_write(&self, function: Function, buffer: Type) -> bool {
        let unavoidable = unavoidable_blocks(function);
        let always_runs = |found: &&Use| unavoidable.contains(&found.user.block());
        let writes = self.all.iter().filter(|u| matches!(u.access, UseKind::Store | UseKind::Fill | UseKind::CopyInto));
        let mut ranges: Vec<_> = writes.filter(always_runs).filter_map(|found| found.bytes(self.layout)).collect();
        ranges.sort_by_key(|range| range.start);
        let covered = ranges.iter().fold(0, |end, range| if range.start <= end { end.max(range.end) } else { end });
        covered >= self.layout.size(buffer) as i64
    }
}

fn access(user: Instruction, operand: usize) -> UseKind {
    let callee = user.called_function().map(|callee| callee.name()).unwrap_or_default();
    let is_copy = callee.starts_with("llvm.memcpy.") || callee.starts_with("llvm.memmove.");
    match (user.opcode(), operand) {
        (Opcode::LLVMLoad, _) => UseKind::Load,
        (Opcode::LLVMICmp, _) => UseKind::Compare,
        (Opcode::LLVMStore, 1) if is_storable(user.operand(0).ty()) => UseKind::Store,
        (_, 0) if callee.starts_with("llvm.memset.") => UseKind::Fill,
        (_, 0) if is_copy => UseKind::CopyInto,
        (_, 1) if is_copy => UseKind::CopyFrom,
        (Opcode::LLVMCall, _) if operand < user.arguments().len() => UseKind::Argument(operand),
        _ => UseKind::Escape,
    }
}
