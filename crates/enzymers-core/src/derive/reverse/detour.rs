//! Sends a loop's additions through a buffer on the stack while they overlap its other additions.
//!
//! Shifted views of one array, as in `u[1:end-2] .+ u[3:end]`, overlap in a way that only shows at run
//! time. With a detour no iteration waits for another. The loop then runs in chunks that fit the buffer, which
//! is added to the shadow after each.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{
    adjoints::sum,
    affine::{Affine, Extent},
    lookup::Lookup,
    touches::Touch,
};
use crate::{
    analysis::Loop,
    derive::{Host, call_helper},
    ir::{Access, AliasClass, Builder, Function, Inst, LoopHint, Op, Value},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

pub const BUFFER_BYTES: i64 = 4096;
/// A chunk has a multiple of this many iterations, so that it is a whole number of vectors.
const GRAIN: i64 = 32;

struct Detour {
    /// What one iteration adds to.
    cell: Extent,
    ty: Type,
    /// Where its floats are in the cell.
    fields: BTreeSet<i64>,
    /// It is taken unless the spans of each pair are apart.
    rivals: Vec<(Extent, Extent)>,
}

/// A detour in the chunk that is being built.
struct Route {
    is_taken: Value,
    /// The lowest cell of the chunk, in the shadow and in the buffer.
    shadow: Value,
    buffer: Value,
    /// Where the iteration whose counter is zero would add, if the chunk went on so far.
    origin: Value,
}

#[derive(Default)]
pub struct Detours {
    all: Vec<Detour>,
    loads: FxHashMap<Inst, Affine>,
    routes: Vec<Route>,
}

impl Detours {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn bytes_per_iteration(&self) -> i64 {
        self.all.iter().map(|detour| detour.cell.start.stride.abs()).sum()
    }

    fn chunk_length(&self) -> i64 {
        BUFFER_BYTES / self.bytes_per_iteration() / GRAIN * GRAIN
    }

    /// Gives the additions of one row a detour, if they can have one.
    pub fn add(&mut self, additions: &[&Touch], rivals: &[(Extent, Extent)]) -> bool {
        let spans = || additions.iter().filter_map(|touch| touch.span.clone());
        let Some(cell) = spans().reduce(|whole, span| whole.joined(&span)).filter(Extent::is_narrow) else {
            return false;
        };
        let (ty, stride) = (additions[0].ty, cell.start.stride.abs());
        let is_aligned =
            spans().all(|span| (span.start.constant - cell.start.constant) % span.size == 0 && stride % span.size == 0);
        // The buffer is added to every cell, so each must be in bounds.
        let fits = additions.iter().all(|touch| touch.is_certain && touch.ty == ty)
            && is_aligned
            && ty.vector_length().is_none()
            && (self.bytes_per_iteration() + stride) * GRAIN <= BUFFER_BYTES;
        if fits {
            self.loads.extend(additions.iter().zip(spans()).map(|(touch, span)| (touch.inst, span.start)));
            let fields = spans().map(|span| span.start.constant - cell.start.constant).collect();
            self.all.push(Detour { cell, ty, fields, rivals: rivals.to_vec() });
        }
        fits
    }

    /// Whether each detour is taken, in a loop whose counter falls from `last`.
    pub fn test(&self, builder: &mut Builder, lookup: &mut Lookup, id: Loop, last: Value) -> Vec<Value> {
        let test = |detour: &Detour| {
            let is_clear = Extent::are_apart(&detour.rivals, builder, lookup, id, last);
            builder.with_constant(LLVMXor, is_clear, 1)
        };
        self.all.iter().map(test).collect()
    }

    /// Starts a chunk whose counter falls from `first`, and gives the counter of its last iteration.
    pub fn start_chunk(
        &mut self,
        builder: &mut Builder,
        lookup: &mut Lookup,
        id: Loop,
        (buffer, taken): (Value, &[Value]),
        first: Value,
    ) -> Value {
        let (length, zero) = (self.chunk_length(), builder.word(0));
        let is_any_taken = taken.iter().copied().reduce(|any, one| builder.binary(LLVMOr, any, one)).expect("a detour");
        let full = builder.with_constant(LLVMSub, first, length - 1);
        let last = builder.intrinsic("llvm.smax", &[builder.word_type()], &[full, zero])[0];
        let last = builder.select(is_any_taken, last, zero);
        let (count, mut used) = (iterations(builder, first, last), 0);
        for (detour, &is_taken) in self.all.iter().zip(taken) {
            let (start, stride) = (&detour.cell.start, detour.cell.start.stride);
            let lowest = if stride < 0 { first } else { last };
            let (shadow, buffer) = (start.at(builder, lookup, id, lowest, 0), builder.field(buffer, used));
            builder.when(is_taken, |builder| {
                let bytes = builder.with_constant(LLVMMul, count, stride.abs());
                builder.clear(buffer, bytes, false);
            });
            let beside_shadow = builder.cast(LLVMAddrSpaceCast, buffer, builder.ty(shadow));
            let chosen = builder.select(is_taken, beside_shadow, shadow);
            let origin = moved(builder, chosen, lowest, -stride, 0);
            self.routes.push(Route { is_taken, shadow, buffer, origin });
            used += (length * stride.abs()) as u64;
        }
        last
    }

    /// Where to add in place of `address`, if that has a detour.
    pub fn address(&self, builder: &mut Builder, address: &Affine, counter: Value) -> Option<Value> {
        let (detour, route) =
            self.all.iter().zip(&self.routes).find(|(detour, _)| detour.cell.start.row() == address.row())?;
        Some(moved(builder, route.origin, counter, address.stride, address.constant - detour.cell.start.constant))
    }

    pub fn address_for_load(&self, builder: &mut Builder, load: Inst, counter: Value) -> Option<Value> {
        self.address(builder, self.loads.get(&load)?, counter)
    }

    /// Adds the buffer to the shadows.
    pub fn end_chunk(&self, builder: &mut Builder, host: &mut dyn Host, first: Value, last: Value) {
        let count = iterations(builder, first, last);
        for (detour, route) in self.all.iter().zip(&self.routes) {
            let (ty, stride) = (detour.ty, detour.cell.start.stride.abs());
            let name = format!("add_{ty}_by_{stride}_in_{}", builder.address_space(route.shadow).unwrap_or(0));
            builder.when(route.is_taken, |builder| {
                for &field in &detour.fields {
                    let [to, from] = [route.shadow, route.buffer].map(|cell| builder.field(cell, field as u64));
                    call_helper(host, builder, Function::new(&name), &[to, from, count], |_, builder, params| {
                        add_floats(builder, ty, stride, params);
                    });
                }
            });
        }
    }
}

fn iterations(builder: &mut Builder, first: Value, last: Value) -> Value {
    let steps = builder.binary(LLVMSub, first, last);
    builder.with_constant(LLVMAdd, steps, 1)
}

/// `pointer + steps * stride + bytes`, which need not be in bounds.
fn moved(builder: &mut Builder, pointer: Value, steps: Value, stride: i64, bytes: i64) -> Value {
    let offset = builder.with_constant(LLVMMul, steps, stride);
    let offset = builder.with_constant(LLVMAdd, offset, bytes);
    builder.value(Op::Offset { in_bounds: false }, &[pointer, offset], builder.ty(pointer))
}

/// The body of a function of `to, from, count`, where the count is positive.
fn add_floats(builder: &mut Builder, ty: Type, stride: i64, params: &[Value]) {
    let (access, zero) = (Access::new(AliasClass::Shadow, 1), builder.word(0));
    let [body, done] = [(); 2].map(|()| builder.function.add_block());
    builder.function.loop_hints.insert(body, LoopHint::Parallel);
    builder.jump(body);
    builder.block = body;
    let index = builder.phi(builder.word_type(), &[(Function::ENTRY, zero)]);
    let offset = builder.with_constant(LLVMMul, index, stride);
    let [to, from] = [params[0], params[1]].map(|start| builder.offset(start, offset));
    let [earlier, increment] = [to, from].map(|address| builder.load(ty, address, access));
    let total = sum(builder, earlier, increment);
    builder.store(total, to, access);
    let next = builder.with_constant(LLVMAdd, index, 1);
    builder.function.add_incoming(index, body, next);
    let is_done = builder.compare_ints(LLVMIntEQ, next, params[2]);
    builder.branch(is_done, done, body);
    builder.block = done;
    builder.ret(&[]);
}
