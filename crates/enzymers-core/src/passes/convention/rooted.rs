//! Decides whether a function keeps a value alive by storing it in a root list. The answer is conservative: where it
//! cannot be shown, it is no.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    leaves::{Leaf, gc_count, gc_leaves, is_gc_pointer},
    uses::{UseKind, Uses},
};
use crate::llvm::{DataLayout, Opcode, Value};

/// A longer chain counts as not rooted, which is safe, and does not exhaust the stack.
const LONGEST_CHAIN: u32 = 1 << 17;

pub struct Rooted {
    layout: DataLayout,
    stored: FxHashSet<Value>,
    answers: FxHashMap<Value, bool>,
    depth: u32,
}

impl Rooted {
    pub fn by<'a>(layout: DataLayout, lists: impl IntoIterator<Item = &'a Uses>) -> Self {
        let stores = lists.into_iter().flat_map(|uses| uses.with(UseKind::Store));
        Self {
            layout,
            stored: stores.map(|store| store.user.operand(0)).collect(),
            answers: FxHashMap::default(),
            depth: 0,
        }
    }

    pub fn holds(&mut self, value: Value) -> bool {
        if gc_count(value.ty()) == 0 || value.is_undefined() || self.stored.contains(&value) {
            return true;
        }
        if let Some(&answer) = self.answers.get(&value) {
            return answer;
        }
        // Unreachable code may define a value by itself.
        self.answers.insert(value, false);
        self.depth += 1;
        let answer = self.depth < LONGEST_CHAIN
            && (self.by_construction(value) || self.by_extraction(value) || self.by_cast(value));
        self.depth -= 1;
        self.answers.insert(value, answer);
        answer
    }

    fn by_construction(&mut self, value: Value) -> bool {
        if value.is_zero() {
            return true;
        }
        let is_literal = value.is_constant() && value.operation().is_none() && !value.ty().is_pointer();
        (is_literal || value.operation() == Some(Opcode::LLVMInsertValue))
            && value.operands().into_iter().all(|operand| self.holds(operand))
    }

    fn by_extraction(&mut self, value: Value) -> bool {
        if !value.ty().is_aggregate() {
            return false;
        }
        let users = value.users().into_iter().filter_map(Value::as_instruction);
        let parts = users.filter(|user| user.opcode() == Opcode::LLVMExtractValue);
        let paths: FxHashSet<_> = parts.filter(|part| self.holds(**part)).map(|part| part.indices()).collect();
        let is_inside = |leaf: &Leaf| (1..=leaf.path.len()).any(|depth| paths.contains(&leaf.path[..depth]));
        !paths.is_empty() && gc_leaves(self.layout, value.ty()).iter().all(is_inside)
    }

    fn by_cast(&mut self, value: Value) -> bool {
        let is_gc_cast = |user: Value| user.operation() == Some(Opcode::LLVMAddrSpaceCast) && is_gc_pointer(user.ty());
        value.users().into_iter().any(|user| is_gc_cast(user) && self.holds(user))
    }
}
