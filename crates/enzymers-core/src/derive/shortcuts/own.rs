//! Follows the pointers to the objects that a [speculative copy](super::speculate) has allocated.
//!
//! The array that one side returns shares its node with what the other side returns, so it is not
//! [fresh](super::fresh). But the copy may still fill the one that it has made. Such a pointer is its *own*. It comes from
//! an allocation, through offsets, phis and the headers of arrays. No other pointer may be stored in such a header.

use rustc_hash::FxHashSet;

use crate::{
    facts::ObjectKind,
    ir::{AliasClass, Function, InstData, Meaning, Op, Value},
};

/// Values of the copy.
#[derive(Default)]
pub struct OwnPointers {
    pointers: FxHashSet<Value>,
    /// Those that point to an array. LLVM may drop the alias class of a load from its header.
    arrays: FxHashSet<Value>,
}

impl OwnPointers {
    pub fn is_empty(&self) -> bool {
        self.pointers.is_empty()
    }

    /// An empty `Memory` is a constant, and has nothing to write to.
    pub fn contains(&self, function: &Function, pointer: Value) -> bool {
        let base = function.base_pointer(pointer);
        match function.definition(base).and_then(|data| Some((data.op.meaning()?, &data.args))) {
            Some((Meaning::Loaded, args)) => self.contains(function, args[0]),
            Some((Meaning::Object(object), _)) => object.kind == ObjectKind::Inert,
            _ => self.pointers.contains(&base),
        }
    }

    /// Whether an instruction allocates an object, or accesses one of these.
    pub fn is_target(&self, function: &Function, data: &InstData) -> bool {
        match (&data.op, data.op.meaning()) {
            (Op::Store(access), _) => {
                let may_be_header =
                    access.class.is_header() || matches!(access.class, AliasClass::Unknown | AliasClass::Object);
                let is_foreign = function.ty(data.args[0]).is_pointer() && !self.contains(function, data.args[0]);
                self.contains(function, data.args[1]) && !(may_be_header && is_foreign)
            }
            (Op::Load(_), _) | (_, Some(Meaning::Fill | Meaning::WriteBarrier)) => {
                self.contains(function, data.args[0])
            }
            (_, meaning) => matches!(meaning, Some(Meaning::Allocate | Meaning::AllocateMemory)),
        }
    }

    /// Notes the result of an instruction that has such a target.
    pub fn add_result(&mut self, function: &Function, data: &InstData) {
        let gives_own = match data.op {
            Op::Load(access) => access.class.is_header() || self.arrays.contains(&function.base_pointer(data.args[0])),
            _ => true,
        };
        if matches!(data.op, Op::Store(access) if access.class.is_header()) {
            self.arrays.insert(function.base_pointer(data.args[1]));
        }
        self.pointers.extend(data.results.iter().filter(|&&result| gives_own && function.ty(result).is_pointer()));
    }

    pub fn add_phi(&mut self, function: &Function, phi: Value, incoming: &[Value]) {
        let is_own = |&value: &Value| self.contains(function, value);
        if !self.is_empty() && function.ty(phi).is_pointer() && incoming.iter().all(is_own) {
            self.pointers.insert(phi);
        }
    }
}
