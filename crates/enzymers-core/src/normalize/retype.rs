//! Rewrites memory accesses so that each float is loaded and stored as a float, using [type
//! analysis](crate::analysis::Types).
//!
//! Julia copies structs and unions as untyped bytes, and LLVM's passes would turn those copies into integer loads and
//! stores, which have no derivative. So this runs before LLVM's passes, while Julia's types can still be followed.
//!
//! ```text
//! i = load i64, p            =>      f = load double, p      ; the bytes at p and at q are an f64
//! store i, q                         store f, q
//! ```
//!
//! [`typed_access`](super::typed_access) rewrites single loads and stores, [`bulk`] rewrites copies and fills, and
//! [`float_moves`](super::float_moves) removes the casts that they leave between them. [`slots`] gives stack slots
//! their types. Accesses also get their [`AliasClass`] corrected here, and learn whether their object can reach a
//! float.
//!
//! Afterwards, in every block that can return, a float is moved only as a float and a pointer only as a pointer, or
//! else the access has a [`Marker::Untyped`] before it. That marker becomes a refusal if the memory is active. So
//! memory of unknown type is an error only where it matters.

use rustc_hash::FxHashMap;

use super::{
    bulk::{self, BulkHelpers, Source},
    move_floats_as_floats, puns, reductions, slots, trace_int_pointers,
    typed_access::{Span, reinterpret},
};
use crate::{
    analysis::{Byte, Storage, TypeTable, Types},
    facts::{
        SHARED, Slot,
        abi::{Symbol, space, tbaa},
    },
    ir::{Access, AliasClass, Builder, Callee, Cfg, Inst, InstData, Marker, Meaning, Op, Program, Value, Values},
    llvm::{Module, Opcode::*, Position},
};

/// Copies of one repeated float or of integers are written out up to this many bytes.
const LONGEST_EXPANSION: u64 = 256;
/// Other copies are written out up to this many.
const LONGEST_MIXED_EXPANSION: u64 = 1 << 16;

pub fn retype(program: &mut Program, module: &Module, table: &TypeTable) {
    let mut loops = BulkHelpers::new(program.len());
    let origins: Vec<_> = program.values().map(|function| function.origin).collect();
    for id in program.keys() {
        trace_int_pointers(&mut program[id], module);
        let cfg = Cfg::new(&program[id]);
        let types = Types::infer(program, &program[id], &cfg, table, module.data_layout());
        let mut retyper = Retyper {
            types,
            table,
            loops: &mut loops,
            floats: FxHashMap::default(),
            phis: Vec::new(),
            can_return: true,
        };
        program[id].rewrite(module, cfg.order.iter().copied(), |builder, inst| {
            retyper.can_return = cfg.can_return(builder.block);
            if retyper.can_return {
                puns::mark(builder, inst, &retyper.types, &origins);
            }
            retyper.rewrite(builder, inst)
        });
        retyper.connect_phis(&mut Builder::new(&mut program[id], module));
        move_floats_as_floats(&mut program[id], module);
    }
    for function in loops.functions {
        program.push(function);
    }
}

struct Retyper<'a> {
    types: Types<'a>,
    table: &'a TypeTable,
    loops: &'a mut BulkHelpers,
    /// For an integer that moves the payload of a union: the same bits as a float, with its derivative.
    floats: FxHashMap<Value, Value>,
    /// Phis of such floats, and the edges of the integer phis that they follow.
    phis: Vec<(Value, InstData)>,
    can_return: bool,
}

fn one(value: Value) -> Option<Values> {
    Some([value].into_iter().collect())
}

impl Retyper<'_> {
    fn as_float(&self, builder: &mut Builder, bits: Value, ty: crate::llvm::Type) -> Value {
        self.floats.get(&bits).copied().unwrap_or_else(|| reinterpret(builder, bits, ty))
    }

    fn connect_phis(&mut self, builder: &mut Builder) {
        for (phi, original) in std::mem::take(&mut self.phis) {
            let inst = builder.defining_inst(original.result()).expect("a phi");
            for ((block, before), (_, after)) in original.incoming().zip(builder[inst].clone().incoming()) {
                let bits = if self.floats.contains_key(&before) { before } else { after };
                let float = builder.within(block, |builder| self.as_float(builder, bits, builder.ty(phi)));
                builder.function.add_incoming(phi, block, float);
            }
        }
    }

    /// Corrects the alias information of an access. Julia marks the memory behind a by-reference argument as constant.
    /// That is false once the function is inlined, because the caller has just written it, in a stack slot or in an
    /// object.
    fn refine(&self, builder: &Builder, address: Value, mut access: Access) -> Access {
        if self.types.storages(address).any(|storage| storage == Some(Storage::Stack)) {
            let only_stack = self.types.storages(address).all(|storage| storage == Some(Storage::Stack));
            access.class = match builder.address_space(builder.base_pointer(address)) {
                _ if !only_stack => AliasClass::Unknown,
                Some(space::INTERIOR) => AliasClass::Borrowed,
                _ => AliasClass::Stack,
            };
            access.invariant = false;
        }
        access.float_free = self.types.is_float_free(address);
        if access.class == AliasClass::ArrayHeader
            && let Ok(dimensions @ 1..) = u8::try_from(self.types.float_array_dimensions(address))
        {
            access.class = AliasClass::FloatArrayHeader(dimensions);
        }
        access
    }

    fn rewrite(&mut self, builder: &mut Builder, inst: Inst) -> Option<Values> {
        let data = builder[inst].clone();
        let args = &data.args;
        match (&data.op, data.op.meaning()) {
            (&(Op::Load(access) | Op::Store(access)), _) => {
                let access = self.refine(builder, args[args.len() - 1], access);
                self.access(builder, inst, access)
            }
            (Op::Alloca { .. }, _) => {
                slots::declare_floats(builder, inst, &self.types);
                None
            }
            (_, Some(&Meaning::Copy { may_overlap })) => self.bulk(builder, &data, may_overlap),
            (_, Some(Meaning::Fill)) if !is_fresh(builder, args[0]) => self.bulk(builder, &data, false),
            _ if !self.can_return => None,
            (Op::Cast(LLVMBitCast), _) => one(reinterpret(builder, args[0], builder.ty(data.result()))),
            (Op::Phi(_) | Op::Select(_) | Op::Freeze, _) => {
                let ty = self.types.union_bits(data.result())?.ty(builder.context());
                let float = match data.op {
                    Op::Phi(_) => builder.phi(ty, &[]),
                    Op::Freeze => self.as_float(builder, args[0], ty),
                    _ => {
                        let (then, otherwise) =
                            (self.as_float(builder, args[1], ty), self.as_float(builder, args[2], ty));
                        builder.select(args[0], then, otherwise)
                    }
                };
                self.floats.insert(data.result(), float);
                self.phis.extend(matches!(data.op, Op::Phi(_)).then(|| (float, data.clone())));
                None
            }
            (Op::Return, _) => {
                // A union's payload that is returned as an integer would lose its derivative unnoticed.
                let slots = self.types.result_slots(builder.function.origin?, args);
                for (index, &arg) in args.iter().enumerate().filter(|(_, arg)| {
                    slots.iter().any(|entry| matches!(entry, (leaf, Slot::Either(_)) if leaf == *arg))
                }) {
                    if let Some(&float) = self.floats.get(&arg) {
                        builder.function[inst].args[index] = reinterpret(builder, float, builder.ty(arg));
                    }
                }
                None
            }
            (&Op::AtomicAdd(access), _) => {
                let (ty, access) = (builder.ty(args[0]), self.refine(builder, args[1], access));
                if !(Span { address: args[1], bytes: &self.types.bytes(args[1], builder.size_of(ty)), access })
                    .suits(ty)
                {
                    builder.marker(Marker::Untyped, builder.context().void(), &[args[1]]);
                }
                builder.function[inst].op = Op::AtomicAdd(access);
                None
            }
            (Op::Opaque(_), _) if !args.is_empty() && self.types.bytes(args[0], 1)[0].may_be_float() => {
                builder.marker(Marker::Untyped, builder.context().void(), &[args[0]]);
                None
            }
            (_, Some(Meaning::Unknown(name))) if Symbol::GetNthField.is(name) => {
                one(boxed_getfield(builder, args[0], args[1]))
            }
            (_, Some(Meaning::Unknown(name))) if name.starts_with("llvm.vector.reduce.") => {
                one(reductions::expand(builder, name, args)?)
            }
            (_, Some(Meaning::Wrap { .. })) => {
                if !self.wraps_alike(builder, args[0], args[1]) {
                    builder.marker(Marker::Untyped, builder.context().void(), &[args[1]]);
                }
                None
            }
            (_, Some(Meaning::Unknown(_))) => {
                let is_plain = |&arg: &Value| match builder.ty(arg) {
                    ty if ty.is_pointer() => builder.as_constant(arg).is_some() || self.types.is_float_free(arg),
                    _ => true,
                };
                if data.op.as_call()?.arguments(args).iter().all(is_plain) {
                    data.origin?.add_flag(Position::Function, crate::facts::FLOAT_FREE);
                }
                None
            }
            (_, Some(Meaning::Inactive)) => self.inactive_call(builder, inst),
            _ => None,
        }
    }

    /// Whether a container of type `ty` would have its floats where the memory at `address` does.
    fn wraps_alike(&self, builder: &Builder, ty: Value, address: Value) -> bool {
        // Memory from `malloc` has no type yet.
        if builder.definition(address).is_some_and(|data| matches!(data.op.meaning(), Some(Meaning::Acquire(_)))) {
            return true;
        }
        let container = builder.as_object(ty).and_then(|object| self.table.get(object.instances?));
        let element = container.into_iter().flat_map(|layout| &layout.fields).find_map(|field| match field.slot {
            Slot::Data(element) => self.table.get(element?),
            _ => None,
        });
        let (Some(element), Some(held)) = (element, self.types.pattern(address)) else { return false };
        (0..element.size * held.len() as u64).all(|position| {
            let (wanted, found) = (element.byte(position % element.size), held[position as usize % held.len()]);
            wanted == found || !wanted.may_be_float() && !found.may_be_float()
        })
    }

    fn access(&mut self, builder: &mut Builder, inst: Inst, access: Access) -> Option<Values> {
        let data = builder[inst].clone();
        let (address, moved) = (data.args[data.args.len() - 1], *data.results.first().unwrap_or(&data.args[0]));
        let ty = builder.ty(moved);
        let bytes = self.types.bytes(address, builder.size_of(ty));
        let span = Span { address, bytes: &bytes, access };
        // `Threads.Atomic` uses untyped pointers, but moves its floats as floats.
        let is_unknown = bytes.contains(&Byte::Unknown) && !access.is_atomic();
        if self.can_return && is_unknown && may_hide_floats(builder, &data, ty, address) {
            builder.marker(Marker::Untyped, builder.context().void(), &[address]);
        }
        if !self.can_return || access.class == AliasClass::Selectors || span.suits(ty) {
            builder.function[inst].op = if data.results.is_empty() { Op::Store(access) } else { Op::Load(access) };
            return None;
        }
        if data.results.is_empty() {
            let float = self.floats.get(&moved).filter(|_| span.only_float().is_some());
            span.store(builder, *float.unwrap_or(&moved));
            return Some(Values::new());
        }
        if let Some(kind) = self.types.union_bits(moved) {
            self.floats.insert(moved, builder.load(kind.ty(builder.context()), address, access.part(0)));
        }
        one(span.load(builder, ty))
    }

    fn span<'b>(&self, builder: &Builder, data: &InstData, position: usize, bytes: &'b [Byte]) -> Span<'b> {
        let address = data.args[position];
        let alignment = data.origin.and_then(|call| call.attribute(Position::Parameter(position), "align")?.number());
        let is = |storage| self.types.storages(address).all(|other| other == Some(storage));
        let class = match builder.address_space(address) {
            Some(space::LOADED) if is(Storage::Elements) => AliasClass::Elements,
            Some(space::INTERIOR | space::OBJECT) if is(Storage::Object) => AliasClass::Object,
            _ => AliasClass::Unknown,
        };
        Span {
            address,
            bytes,
            access: self.refine(builder, address, Access::new(class, alignment.unwrap_or(1) as u32)),
        }
    }

    fn bulk(&mut self, builder: &mut Builder, data: &InstData, may_overlap: bool) -> Option<Values> {
        let [destination, source, length] = [data.args[0], data.args[1], data.args[2]];
        let is_copy = builder.ty(source).is_pointer();
        let size = builder.as_int(length).map(|size| size as u64);
        let patterns = (self.types.pattern(destination), self.types.pattern(source).filter(|_| is_copy));
        let element = match patterns {
            (Some(to), Some(from)) => {
                (to == from || !to.iter().chain(&from).any(|byte| byte.may_be_float())).then_some(to)
            }
            (to, from) => to.or(from),
        };
        // A loop cannot copy objects, as those of a long tuple of arrays.
        let is_object = |byte: &Byte| is_copy && matches!(byte, Byte::Pointer { object: true, .. });
        let can_loop = element.as_ref().is_some_and(|element| !element.iter().any(is_object));
        let longest = if can_loop { LONGEST_EXPANSION } else { LONGEST_MIXED_EXPANSION };
        let roots = &data.args[data.args.len() - data.op.as_call()?.roots..];
        let token = (!roots.is_empty()).then(|| builder.preserve(roots));
        let done = if let Some(size) = size.filter(|&size| size <= longest) {
            let (to, from) =
                (self.types.bytes(destination, size), self.types.bytes(source, if is_copy { size } else { 0 }));
            let on_heap = self
                .types
                .storages(destination)
                .all(|storage| matches!(storage, Some(Storage::Object | Storage::Elements)));
            let rooted = on_heap || self.types.is_root_list(destination) || is_copy && self.types.is_root_list(source);
            let from = if is_copy { Source::Memory(self.span(builder, data, 1, &from)) } else { Source::Byte(source) };
            let is_plain_fill = !is_copy && !to.iter().any(|&byte| byte.may_be_float() || byte == Byte::Unknown);
            if is_plain_fill {
                Done::Plain
            } else {
                bulk::expand(builder, self.span(builder, data, 0, &to), from, rooted)
                    .map_or(Done::Untyped, |()| Done::Typed)
            }
        } else {
            match element {
                Some(element)
                    if !element
                        .iter()
                        .any(|byte| byte.may_be_float() || is_copy && matches!(byte, Byte::Pointer { .. })) =>
                {
                    Done::Plain
                }
                Some(element) if self.can_return => self
                    .loops
                    .call(builder, &element, [destination, source, length], may_overlap)
                    .map_or(Done::Untyped, |_| Done::Typed),
                _ => Done::Untyped,
            }
        };
        if done == Done::Untyped && self.can_return {
            for address in [destination, source].into_iter().take(1 + usize::from(is_copy)) {
                builder.marker(Marker::Untyped, builder.context().void(), &[address]);
            }
        }
        if done != Done::Typed {
            builder.inst(
                data.op.clone(),
                &data.args,
                &data.results.iter().map(|&result| builder.ty(result)).collect::<Vec<_>>(),
            );
            if self.types.is_float_free(destination) {
                data.origin?.add_flag(Position::Function, crate::facts::FLOAT_FREE);
            }
        }
        if let Some(token) = token {
            builder.end_preserve(token);
        }
        Some(data.results.iter().map(|_| destination).collect())
    }

    /// Marks the pointers that an inactive callee leaves in its result buffers as foreign, so that they get shadows if
    /// they need them.
    fn inactive_call(&mut self, builder: &mut Builder, inst: Inst) -> Option<Values> {
        let data = builder[inst].clone();
        let Callee::External(callee) = data.op.as_call()?.callee else { return None };
        builder.place(inst);
        let slots = self.types.parameter_slots(callee, &data.args);
        for (index, &buffer) in data.args.iter().enumerate() {
            let is_output = builder.address_space(buffer) == Some(space::RAW)
                && !callee.has_attribute(Position::Parameter(index), "readonly");
            let Some(&(_, Slot::Object(Some(id)))) = slots.iter().find(|entry| entry.0 == buffer && is_output) else {
                continue;
            };
            let is_root_list = self.types.is_root_list(buffer);
            for field in self.table.get(id).map_or(&[][..], |layout| &layout.fields) {
                let ty = match field.slot {
                    Slot::Object(_) if is_root_list => builder.object_type(),
                    Slot::Data(_) => builder.context().pointer(space::RAW),
                    _ => continue,
                };
                let (address, access) = (builder.field(buffer, field.offset), Access::new(AliasClass::Stack, 8));
                let pointer = builder.load(ty, address, access);
                let marker =
                    if self.table.slot_reaches_floats(field.slot) { Marker::Foreign } else { Marker::FloatFree };
                let marked = builder.marker(marker, ty, &[pointer])[0];
                builder.store(marked, address, access);
            }
        }
        Some(data.results)
    }
}

/// Whether an access to bytes of unknown type may move floats as an integer. Julia's own accesses,
/// which have its alias tags or address spaces, use the type that the memory has.
fn may_hide_floats(builder: &Builder, data: &InstData, ty: crate::llvm::Type, address: Value) -> bool {
    let tag = || data.origin?.metadata("tbaa")?.operand(1)?.operand(0)?.text();
    ty.scalar().int_width().is_some()
        && builder.address_space(address) < Some(space::OBJECT)
        && builder
            .as_constant(builder.base_pointer(address))
            .is_none_or(|base| base.ty().address_space() != Some(SHARED))
        && !tag().is_some_and(|tag| tag.starts_with(tbaa::PREFIX) || tag.starts_with("enzymers"))
}

/// The same as the builtin `getfield`, whose calls Julia differentiates. `index` counts from zero.
fn boxed_getfield(builder: &mut Builder, object: Value, index: Value) -> Value {
    let index = builder.with_constant(LLVMAdd, index, 1);
    let index = builder.call_runtime(Symbol::BoxInt64, builder.object_type(), &[index])[0];
    let null = builder.zero(builder.object_type());
    builder.call_boxed(Symbol::GetFieldBuiltin, null, &[object, index])
}

/// How a copy or a fill was dealt with.
#[derive(PartialEq)]
enum Done {
    Typed,
    /// It moves neither floats nor pointers, and stays.
    Plain,
    /// It stays, and is refused if it is active.
    Untyped,
}

/// Whether an address is in an object that this block has just allocated. Julia clears a new object before it is valid,
/// so that fill must not be replaced by a call that may collect. It needs no derivative either, since a new shadow is
/// zero.
fn is_fresh(builder: &Builder, mut address: Value) -> bool {
    while let Some(data) = builder.definition(builder.base_pointer(address)).filter(|data| data.block == builder.block)
    {
        match (&data.op, data.op.meaning()) {
            (_, Some(Meaning::Allocate | Meaning::AllocateMemory)) => {
                let is_allocation = |inst: &&Inst| builder[**inst].results.first() == Some(&data.result());
                let mut since = builder.blocks[builder.block].iter().rev().take_while(|inst| !is_allocation(inst));
                return !since.any(|&inst| {
                    builder[inst].op.defined_callee().is_some()
                        || matches!(builder[inst].op, Op::Store(_)) && builder.ty(builder[inst].args[0]).is_float()
                });
            }
            (Op::Load(access), _) if access.class == AliasClass::MemoryHeader => address = data.args[0],
            (_, Some(Meaning::Address)) => address = data.args[0],
            _ => break,
        }
    }
    false
}
