//! Splits phis of derived pointers into phis of a base and an offset.
//!
//! The reverse sweep cannot compute a phi again, so it must tape it. But an address inside an object cannot be taped,
//! because the collector would not keep the object alive for it, and an address on the stack is gone when the reverse
//! sweep runs. The object and the offset can be taped, and the pointer is computed again from those:
//!
//! ```text
//! p = phi [offset(a, 8), offset(b, 16)]    =>    object = phi [a, b]
//!                                                bytes  = phi [8, 16]
//!                                                p = offset(object, bytes)
//! ```
//!
//! If the bases are of different kinds, or are different stack slots, one more phi numbers them and selects choose
//! among them. Afterwards each pointer phi in a block that can return holds a whole object, or a raw address that is
//! not derived from a stack slot or a parameter.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Error,
    facts::abi::{Symbol, space},
    ir::{Builder, Cfg, Definition, Function, Meaning, Op, Value},
    llvm::{IntPredicate, Module, Opcode::*},
};

/// What a pointer is an offset from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    /// A stack slot, a parameter or a constant, which is available everywhere.
    Fixed(Value),
    Object,
    /// The elements of a `Memory`.
    Elements,
    Raw,
}

/// The parts of a split pointer: the number of its base, the base's object, the base's raw address, and the offset.
type Parts = [Value; 4];

fn base_of(function: &Function, value: Value) -> Base {
    match function.definition(value) {
        _ if function.is_object(value) => Base::Object,
        Some(data) if data.op.meaning() == Some(&Meaning::Loaded) => Base::Elements,
        Some(data) if !matches!(data.op, Op::Alloca { .. }) && function.address_space(value) == Some(space::RAW) => {
            Base::Raw
        }
        _ => Base::Fixed(value),
    }
}

/// The pointers that a derived pointer is computed from, unless it is a base.
fn sources(function: &Function, value: Value) -> Option<&[Value]> {
    let data = function.definition(value).filter(|_| !function.is_object(value))?;
    match data.op {
        Op::Offset { .. } | Op::Cast(LLVMAddrSpaceCast) | Op::Freeze => Some(&data.args[..1]),
        Op::Select(_) => Some(&data.args[1..]),
        Op::Phi(_) => Some(&data.args),
        _ => None,
    }
}

/// The bases that a pointer may have, and whether it may be at an offset from them. The search goes
/// through a phi only if `is_split` holds for it.
fn survey(function: &Function, value: Value, is_split: impl Fn(Value) -> bool) -> (Vec<Base>, bool) {
    let (mut bases, mut has_offset) = (Vec::new(), false);
    let (mut pending, mut seen) = (vec![value], FxHashSet::default());
    while let Some(value) = pending.pop() {
        let op = function.definition(value).map(|data| &data.op);
        has_offset |= matches!(op, Some(Op::Offset { .. }));
        match sources(function, value).filter(|_| !matches!(op, Some(Op::Phi(_))) || is_split(value)) {
            Some(sources) => pending.extend(sources.iter().filter(|&&source| seen.insert(source))),
            None => bases.extend(Some(base_of(function, value)).filter(|base| !bases.contains(base))),
        }
    }
    (bases, has_offset)
}

fn needs_splitting(function: &Function, phi: Value) -> bool {
    let may_be_stack = |base: &Base| matches!(base, Base::Fixed(value) if !matches!(function.values[*value].definition, Definition::Constant(_)));
    match function.address_space(phi) {
        None | Some(space::OBJECT) => false,
        Some(space::RAW) => survey(function, phi, |_| true).0.iter().any(may_be_stack),
        Some(address_space) => address_space > space::OBJECT,
    }
}

pub fn split_pointer_phis(function: &mut Function, module: &Module) -> Result<(), Error> {
    let cfg = Cfg::new(function);
    let phis = cfg.returning_blocks().flat_map(|block| function.phis(block));
    let phis: Vec<_> = phis.filter(|&phi| needs_splitting(function, function[phi].result())).collect();
    let mut splitter =
        Splitter { builder: Builder::new(function, module), numbers: Vec::new(), phis: FxHashMap::default() };
    let types = splitter.empty_parts().map(|part| splitter.builder.ty(part));
    for &phi in &phis {
        splitter.builder.block = splitter.builder[phi].block;
        let parts = types.map(|ty| splitter.builder.phi(ty, &[]));
        splitter.phis.insert(splitter.builder[phi].result(), parts);
    }
    for &phi in &phis {
        let data = splitter.builder[phi].clone();
        for (from, value) in data.incoming() {
            splitter.builder.block = from;
            for (phi, part) in splitter.phis[&data.result()].into_iter().zip(splitter.parts(value)) {
                splitter.builder.function.add_incoming(phi, from, part);
            }
        }
    }
    let mut replacements = FxHashMap::default();
    for &phi in &phis {
        let (block, pointer) = (splitter.builder[phi].block, splitter.builder[phi].result());
        let first = splitter.builder.phis(block).len();
        let rest = splitter.builder.function.blocks[block].split_off(first);
        splitter.builder.block = block;
        replacements.insert(pointer, splitter.rebuild(pointer, &cfg)?);
        splitter.builder.function.blocks[block].extend(rest);
    }
    function.replace_values(&replacements);
    function
        .remove_dead_code(|function, inst| function[inst].op.is_removable() && function[inst].op.as_call().is_none());
    Ok(())
}

struct Splitter<'a> {
    builder: Builder<'a>,
    /// Bases are numbered by their position here.
    numbers: Vec<Base>,
    phis: FxHashMap<Value, Parts>,
}

impl Splitter<'_> {
    fn empty_parts(&mut self) -> Parts {
        let context = self.builder.context();
        [context.int(32), context.pointer(space::OBJECT), context.pointer(space::RAW), context.int(64)]
            .map(|ty| self.builder.zero(ty))
    }

    fn number(&mut self, base: Base) -> Value {
        self.numbers.extend((!self.numbers.contains(&base)).then_some(base));
        let position = self.numbers.iter().position(|&known| known == base).unwrap_or_default();
        self.builder.int(self.builder.context().int(32), position as i64)
    }

    fn parts(&mut self, value: Value) -> Parts {
        if let Some(&parts) = self.phis.get(&value) {
            return parts;
        }
        let mut parts = self.empty_parts();
        let data = self.builder.definition(value).filter(|_| sources(&self.builder, value).is_some()).cloned();
        match data.as_ref().map(|data| (&data.op, &data.args)) {
            Some((Op::Select(_), args)) => {
                let (then, otherwise) = (self.parts(args[1]), self.parts(args[2]));
                return std::array::from_fn(|part| self.builder.select(args[0], then[part], otherwise[part]));
            }
            Some((Op::Offset { .. }, args)) => {
                parts = self.parts(args[0]);
                parts[3] = self.builder.binary(LLVMAdd, parts[3], args[1]);
                return parts;
            }
            Some((Op::Cast(_) | Op::Freeze, args)) => return self.parts(args[0]),
            // A phi that is not split holds a raw address.
            _ => {}
        }
        let base = base_of(&self.builder, value);
        parts[0] = self.number(base);
        match base {
            Base::Fixed(_) => {}
            Base::Object => parts[1] = value,
            Base::Raw => parts[2] = value,
            Base::Elements => parts[1..3].copy_from_slice(&self.builder.definition(value).expect("a call").args),
        }
        parts
    }

    fn rebuild(&mut self, phi: Value, cfg: &Cfg) -> Result<Value, Error> {
        let [number, object, raw, offset] = self.phis[&phi];
        let (ty, address_space) = (self.builder.ty(phi), self.builder.address_space(phi).unwrap_or(space::RAW));
        let (bases, has_offset) = survey(&self.builder, phi, |phi| self.phis.contains_key(&phi));
        let is_available = |base, builder: &Builder| {
            let is_phi = builder.definition(base).is_some_and(|data| matches!(data.op, Op::Phi(_)));
            (is_phi || builder.block_of(base) != builder.block) && cfg.dominates(builder.block_of(base), builder.block)
        };
        let mut pointer = None;
        for base in bases {
            let candidate = match base {
                Base::Fixed(value) if is_available(value, &self.builder) => value,
                Base::Fixed(_) => {
                    let what = format!("a choice of pointers into unknown objects in {}", self.builder.source_name());
                    return Err(Error::Unsupported { what, frames: Vec::new() });
                }
                Base::Object => object,
                Base::Raw => raw,
                Base::Elements => self.builder.call_runtime(
                    Symbol::Loaded,
                    self.builder.context().pointer(space::LOADED),
                    &[object, raw],
                )[0],
            };
            let (candidate, own_number) = (self.builder.in_space(candidate, address_space), self.number(base));
            let is_chosen = self.builder.compare_ints(IntPredicate::LLVMIntEQ, number, own_number);
            pointer = Some(pointer.map_or(candidate, |other| self.builder.select(is_chosen, candidate, other)));
        }
        let pointer = pointer.unwrap_or_else(|| self.builder.zero(ty));
        Ok(if has_offset {
            self.builder.value(Op::Offset { in_bounds: false }, &[pointer, offset], ty)
        } else {
            pointer
        })
    }
}
