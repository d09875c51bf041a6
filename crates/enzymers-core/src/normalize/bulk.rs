//! Expands `memcpy`, `memmove` and `memset` of memory with floats into typed loads and stores.
//!
//! A short copy is unrolled, and a long one, or one of unknown length, becomes a call of a helper function that loops
//! over the elements. Either is then differentiated like any other code, in every mode.
//!
//! ```text
//! memcpy to, from, 16       =>     a = load double, from
//!   ; {0: f64, 8: int8}            n = load i64, from + 8
//!                                  store a, to
//!                                  store n, to + 8
//! ```
//!
//! If the length turns out not to be a whole number of elements, the helper moves plain bytes and is refused for active
//! memory. Elements that hold Julia objects get no helper.

use rustc_hash::FxHashMap;

use super::typed_access::Span;
use crate::{
    analysis::Byte,
    facts::abi::space,
    ir::{Access, AliasClass, Builder, COPY_HELPER, Function, FunctionId, Marker, Value, Values},
    llvm::{IntPredicate::*, Module, Opcode::*, Type},
};

/// What is written: the bytes at an address, or one byte repeated.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Memory(Span<'a>),
    Byte(Value),
}

/// The type with which a byte is moved. The destination's type wins if it is known.
pub fn deciding_byte(destination: Byte, source: Byte) -> Byte {
    match (destination, source) {
        (Byte::Overlaid, Byte::Float { .. }) => source,
        _ if destination.is_known() => destination,
        _ => destination.join(source),
    }
}

/// Divides bytes into floats, pointers and integers of at most a word. `None` if some have no type.
fn leaves(builder: &Builder, bytes: &[Byte], objects_are_rooted: bool) -> Option<Vec<(usize, Type)>> {
    let context = builder.context();
    let (mut leaves, mut position) = (Vec::new(), 0);
    while let Some(rest @ [first, ..]) = bytes.get(position..) {
        let ty = match *first {
            Byte::Float { kind, index: 0, .. } if kind.size() as usize <= rest.len() => kind.ty(context),
            Byte::Pointer { index: 0, space: own @ 1.., .. }
                if rest.len() as u64 >= builder.size_of(context.pointer(own.into())) =>
            {
                context.pointer(own.into())
            }
            Byte::Pointer { index: 0, object, .. } if rest.len() >= 8 => {
                context.pointer(if object && objects_are_rooted { space::OBJECT } else { space::RAW })
            }
            Byte::Unknown | Byte::Overlaid | Byte::Contradictory | Byte::Pointer { .. } => return None,
            _ => {
                let is_plain = |byte: &&Byte| {
                    matches!(byte, Byte::Integer | Byte::Padding | Byte::Untouched | Byte::Float { index: 1.., .. })
                };
                let run = 1 + rest[1..].iter().take(7).take_while(is_plain).count();
                context.int(8 << run.ilog2().min((position | 8).trailing_zeros()))
            }
        };
        leaves.push((position, ty));
        position += builder.size_of(ty) as usize;
    }
    Some(leaves)
}

/// Writes out a copy or a fill of known length. Does nothing and gives `None` if a byte has no type.
pub fn expand(builder: &mut Builder, destination: Span, source: Source, objects_are_rooted: bool) -> Option<()> {
    let bytes: Vec<Byte> = match source {
        Source::Memory(source) => {
            destination.bytes.iter().zip(source.bytes).map(|(&to, &from)| deciding_byte(to, from)).collect()
        }
        Source::Byte(_) => destination.bytes.to_vec(),
    };
    let leaves = leaves(builder, &bytes, objects_are_rooted)?;
    // All is read before anything is written, since the two may overlap.
    let read = |&(start, ty): &(usize, Type)| match source {
        Source::Memory(source) => source.part(builder, start, builder.size_of(ty) as usize).load(builder, ty),
        Source::Byte(_) if ty.is_pointer() => builder.zero(ty),
        Source::Byte(byte) => {
            let bits = builder.context().int(8 * builder.size_of(ty) as u32);
            let ones = i64::from_ne_bytes([1; 8]);
            match builder.as_int(byte) {
                Some(byte) => builder.int(bits, ones.wrapping_mul(byte & 0xff)),
                None => {
                    let wide = builder.resize(LLVMZExt, byte, bits);
                    builder.with_constant(LLVMMul, wide, ones)
                }
            }
        }
    };
    let values: Vec<Value> = leaves.iter().map(read).collect();
    for (&(start, ty), value) in leaves.iter().zip(values) {
        destination.part(builder, start, builder.size_of(ty) as usize).store(builder, value);
    }
    Some(())
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct LoopShape {
    element: Vec<Byte>,
    destination: Type,
    /// A pointer for a copy, a byte for a fill.
    source: Type,
    may_overlap: bool,
}

/// The helper functions made so far. They get the ids from `first` on, after the program's other functions.
pub struct BulkHelpers {
    pub first: usize,
    pub functions: Vec<Function>,
    known: FxHashMap<LoopShape, FunctionId>,
}

impl BulkHelpers {
    pub fn new(first: usize) -> Self {
        Self { first, functions: Vec::new(), known: FxHashMap::default() }
    }

    /// Calls a loop that copies or fills `bytes` bytes made of repetitions of `element`.
    pub fn call(
        &mut self,
        builder: &mut Builder,
        element: &[Byte],
        args: [Value; 3],
        may_overlap: bool,
    ) -> Option<Values> {
        let has_objects = element.iter().any(|byte| matches!(byte, Byte::Pointer { object: true, .. }));
        let (destination, source) = (builder.ty(args[0]), builder.ty(args[1]));
        leaves(builder, element, false).filter(|_| !has_objects && (!may_overlap || destination == source))?;
        let shape = LoopShape { element: element.to_vec(), destination, source, may_overlap };
        let callee = *self.known.entry(shape).or_insert_with_key(|shape| {
            self.functions.push(shape.build(builder.module));
            FunctionId::from_u32((self.first + self.functions.len() - 1) as u32)
        });
        let bytes = builder.resize(LLVMZExt, args[2], builder.word_type());
        Some(builder.call(callee, &[args[0], args[1], bytes], &[]))
    }
}

impl LoopShape {
    fn build(&self, module: &Module) -> Function {
        let mut function = Function::new(if self.source.is_pointer() { COPY_HELPER } else { "enzymers_fill" });
        let [destination, source, bytes] =
            [self.destination, self.source, module.context().int(64)].map(|ty| function.add_param(ty));
        let builder = &mut Builder::new(&mut function, module);
        let size = self.element.len() as i64;
        let count = builder.with_constant(LLVMUDiv, bytes, size);
        let whole = builder.with_constant(LLVMMul, count, size);
        let is_ragged = builder.compare_ints(LLVMIntNE, whole, bytes);
        let [elements, ragged, done] = [(); 3].map(|()| builder.function.add_block());
        builder.branch(is_ragged, ragged, elements);

        builder.block = ragged;
        for address in
            [destination, source].into_iter().filter(|&value| builder.ty(value).is_pointer()).collect::<Vec<_>>()
        {
            builder.marker(Marker::Untyped, module.context().void(), &[address]);
        }
        if self.source.is_pointer() {
            builder.move_bytes(destination, source, bytes);
        } else {
            let volatile = builder.zero(module.context().int(1));
            builder.intrinsic(
                "llvm.memset",
                &[self.destination, builder.word_type()],
                &[destination, source, bytes, volatile],
            );
        }
        builder.jump(done);

        builder.block = elements;
        let (is_empty, start) = (builder.is_zero(count), builder.function.add_block());
        builder.branch(is_empty, done, start);
        builder.block = start;
        if self.may_overlap {
            let [upwards, downwards] = [(); 2].map(|()| builder.function.add_block());
            let end = builder.offset(source, bytes);
            let (after_start, before_end) = (
                builder.compare_ints(LLVMIntUGT, destination, source),
                builder.compare_ints(LLVMIntULT, destination, end),
            );
            let overwrites_source = builder.binary(LLVMAnd, after_start, before_end);
            builder.branch(overwrites_source, downwards, upwards);
            builder.block = downwards;
            self.build_loop(builder, [destination, source, count], true, done);
            builder.block = upwards;
        }
        self.build_loop(builder, [destination, source, count], false, done);
        builder.block = done;
        builder.ret(&[]);
        function
    }

    fn build_loop(
        &self,
        builder: &mut Builder,
        [destination, source, count]: [Value; 3],
        downwards: bool,
        done: crate::ir::Block,
    ) {
        let (preheader, body) = (builder.block, builder.function.add_block());
        let (zero, last) = (builder.word(0), builder.with_constant(LLVMSub, count, 1));
        builder.jump(body);
        builder.block = body;
        let step = builder.phi(builder.word_type(), &[(preheader, zero)]);
        let index = if downwards { builder.binary(LLVMSub, last, step) } else { step };
        let offset = builder.with_constant(LLVMMul, index, self.element.len() as i64);
        let mut span = |base| Span {
            address: builder.offset(base, offset),
            bytes: &self.element,
            access: Access::new(AliasClass::Unknown, 1),
        };
        let (to, from) = (
            span(destination),
            if self.source.is_pointer() { Source::Memory(span(source)) } else { Source::Byte(source) },
        );
        expand(builder, to, from, false);
        let (next, is_last) = (builder.with_constant(LLVMAdd, step, 1), builder.compare_ints(LLVMIntEQ, step, last));
        builder.function.add_incoming(step, body, next);
        builder.branch(is_last, done, body);
    }
}
