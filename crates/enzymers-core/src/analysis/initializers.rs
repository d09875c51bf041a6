//! Finds the writes that initialise a new object. Nothing has read the object yet, so they overwrite nothing.
//!
//! [`Effects`](super::Effects) leaves these writes out. Otherwise filling in a new object would count as a write to all
//! objects that share its node, and every earlier load from those would be taped.
//!
//! ```text
//! a = load old         can be repeated, although `old` and `new` share a node
//! new = allocate
//! store a, new         an initialiser
//! ```
//!
//! A forward scan keeps the set of objects that are allocated and not yet read. A load or a call that could read one of
//! them empties the set. Stores are matched within one block, and calls of the copy helper across blocks.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use crate::{
    facts::ObjectKind,
    ir::{Access, AliasClass, Block, COPY_HELPER, Cfg, Function, Inst, Meaning, Op, Program, Value},
};

#[derive(Default, Clone)]
pub struct Initialisers {
    pub stores: FxHashSet<Inst>,
    /// Calls of the copy helper that initialise the floats of a new object. Broadcasting has such a copy for each
    /// operand that may alias the destination, and the copy shares the operand's node.
    pub copies: FxHashSet<Inst>,
    /// Those of them whose destination is the elements of a `Memory`. They initialise its other bytes too.
    pub element_copies: FxHashSet<Inst>,
}

impl Initialisers {
    pub fn find(program: &Program, function: &Function, cfg: &Cfg) -> Self {
        let mut found = Self::default();
        // The new objects whose floats are unread at the end of each block. The source of a back edge has not been
        // visited yet, so no object is taken to be unread in a loop's header.
        let mut unread: SecondaryMap<Block, Vec<Value>> = SecondaryMap::new();
        for block in cfg.returning_blocks() {
            found.add_stores(function, block);
            let predecessors = &cfg.predecessors[block];
            let mut fresh = predecessors.first().map(|&first| unread[first].clone()).unwrap_or_default();
            fresh.retain(|object| predecessors.iter().all(|&from| unread[from].contains(object)));
            for &inst in &function.blocks[block] {
                let data = &function[inst];
                let is_unread = |(from, object): (Block, Value)| {
                    unread[from].contains(&object)
                        || function.as_object(object).is_some_and(|constant| constant.kind == ObjectKind::Inert)
                };
                match (&data.op, data.op.meaning()) {
                    (_, Some(Meaning::Allocate | Meaning::AllocateMemory)) => fresh.push(data.result()),
                    (Op::Phi(_), _) if data.incoming().all(is_unread) => fresh.push(data.result()),
                    (Op::Load(access), _)
                        if function.ty(data.result()).is_float()
                            || may_read_elements(function, access, data.args[0]) =>
                    {
                        fresh.clear()
                    }
                    (Op::Opaque(_), _)
                    | (
                        _,
                        Some(
                            Meaning::Defined
                            | Meaning::Boxed
                            | Meaning::Ruled
                            | Meaning::TypedRule(_)
                            | Meaning::Unknown(_),
                        ),
                    ) => {
                        let is_copy = data
                            .op
                            .defined_callee()
                            .is_some_and(|callee| program[callee].name.starts_with(COPY_HELPER));
                        if is_copy && fresh.contains(&owner(function, data.args[0])) {
                            found.copies.insert(inst);
                            if is_in_elements(function, data.args[0]) {
                                found.element_copies.insert(inst);
                            }
                        }
                        fresh.clear();
                    }
                    _ => {}
                }
            }
            unread[block] = fresh;
        }
        found
    }

    fn add_stores(&mut self, function: &Function, block: Block) {
        let mut fresh = Vec::new();
        for &inst in &function.blocks[block] {
            let data = &function[inst];
            match (&data.op, data.op.meaning()) {
                (_, Some(Meaning::Allocate | Meaning::AllocateMemory)) => fresh.push(data.result()),
                (Op::Store(_), _) if fresh.contains(&function.base_pointer(data.args[1])) => {
                    self.stores.insert(inst);
                }
                (Op::Load(access), _) if !access.class.is_write_once() => fresh.clear(),
                (_, Some(Meaning::Defined | Meaning::Boxed | Meaning::TypedRule(_))) => fresh.clear(),
                _ => {}
            }
        }
    }
}

fn may_read_elements(function: &Function, access: &Access, address: Value) -> bool {
    match access.class {
        AliasClass::Elements | AliasClass::Selectors => true,
        // Julia reads an array's size without a class. Elements are never addressed from an object.
        AliasClass::Unknown => {
            let base = function.base_pointer(address);
            !function.is_object(base) && function.as_object(base).is_none()
        }
        _ => false,
    }
}

fn is_in_elements(function: &Function, address: Value) -> bool {
    function.definition(function.base_pointer(address)).is_some_and(|data| match data.op {
        Op::Load(access) => access.class == AliasClass::MemoryHeader,
        _ => data.op.meaning() == Some(&Meaning::Loaded),
    })
}

/// The object, or the `Memory`, that an address lies in.
pub fn owner(function: &Function, address: Value) -> Value {
    let base = function.base_pointer(address);
    let Some(data) = function.definition(base) else { return base };
    match (&data.op, data.op.meaning()) {
        (Op::Load(access), _) if access.class == AliasClass::MemoryHeader && !function.is_object(base) => {
            owner(function, data.args[0])
        }
        (_, Some(Meaning::Loaded | Meaning::Address)) => owner(function, data.args[0]),
        _ => base,
    }
}
