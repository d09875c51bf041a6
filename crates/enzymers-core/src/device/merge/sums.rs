//! The code that adds a group of values to memory, after summing over the lanes that share an address.
//!
//! If all 32 lanes are running, it finds the bits of the lane number on which the address does not depend, and does one
//! step of a butterfly reduction, a *fold*, along each. In a fold the two lanes divide the values between them, as in a
//! reduce-scatter, so `n` values take about `n` shuffles however many bits there are.
//!
//! In any other case it does a segmented reduction over *runs* of neighbouring lanes with one address, by pointer
//! jumping.

use crate::{
    device::warp::{Warp, by_words},
    facts::SHARED,
    ir::{Access, AliasClass, Block, Builder, Function, Op, Value},
    llvm::{IntPredicate::*, Module, Opcode::*, Ordering, Type},
};

/// The bits of a lane's number.
const BITS: [i64; 5] = [1, 2, 4, 8, 16];

/// A group's types, and each value's distance in bytes from the first.
#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    pub pointer: Type,
    pub float: Type,
    pub offsets: Vec<i64>,
}

/// A value that a lane has yet to add.
#[derive(Clone, Copy)]
struct Part {
    value: Value,
    /// It goes this far beyond `start`. LLVM can share starts between parts.
    offset: i64,
    start: Value,
    /// False if another lane holds the same sum, and adds it.
    is_due: Value,
}

struct Adder<'a> {
    builder: Builder<'a>,
    address: Value,
    /// The address as an integer.
    key: Value,
    lane: Value,
}

/// Takes the first value's address, and then the values.
pub fn adding_function(module: &Module, shape: &Shape) -> Function {
    let (mut function, context) = (Function::inlined("add_together"), module.context());
    let address = function.add_param(shape.pointer);
    let mut builder = Builder::new(&mut function, module);
    let (start, is_due) = (builder.word(0), builder.int(context.int(1), 1));
    let part = |&offset: &i64| Part { value: builder.function.add_param(shape.float), offset, start, is_due };
    let parts: Vec<Part> = shape.offsets.iter().map(part).collect();
    let key_type = context.int(if shape.pointer.address_space() == Some(SHARED) { 32 } else { 64 });
    let (key, active) = (builder.cast(LLVMPtrToInt, address, key_type), Warp::active(&mut builder));
    let (lane, whole) = (active.lane(&mut builder), Warp::whole(&mut builder));

    let mut adder = Adder { builder, address, key, lane };
    let (is_whole, irregular) = (adder.is_all(active.members()), adder.builder.function.add_block());
    adder.continue_if(is_whole, irregular);
    adder.add_by_folds(&whole, &parts, irregular);
    adder.builder.block = irregular;
    adder.add_by_runs(&active, &parts);
    function
}

impl Adder<'_> {
    fn continue_if(&mut self, condition: Value, otherwise: Block) {
        let next = self.builder.function.add_block();
        self.builder.branch(condition, next, otherwise);
        self.builder.block = next;
    }

    fn is_all(&mut self, lanes: Value) -> Value {
        let others = self.builder.with_constant(LLVMXor, lanes, -1);
        self.builder.is_zero(others)
    }

    fn ballot(&mut self, warp: &Warp, condition: Value) -> Value {
        let lanes = warp.ballot(&mut self.builder, condition);
        self.builder.resize(LLVMZExt, lanes, self.builder.ty(self.lane))
    }

    fn read(&mut self, warp: &Warp, value: Value, lane: Value) -> Value {
        by_words(&mut self.builder, value, |builder, word| warp.read(builder, word, lane))
    }

    fn has_address_of(&mut self, warp: &Warp, lane: Value) -> Value {
        let other = self.read(warp, self.key, lane);
        self.builder.compare_ints(LLVMIntEQ, self.key, other)
    }

    fn add_and_return(&mut self, parts: &[Part]) {
        for part in parts {
            self.builder.when(part.is_due, |builder| {
                let access = Access::new(AliasClass::Shadow, builder.size_of(builder.ty(part.value)) as u32);
                let access = Access { ordering: Ordering::LLVMAtomicOrderingMonotonic, ..access };
                let start = builder.offset(self.address, part.start);
                let address = builder.field(start, part.offset as u64);
                builder.inst(Op::AtomicAdd(access), &[part.value, address], &[]);
            });
        }
        self.builder.ret(&[]);
    }

    fn add_by_folds(&mut self, warp: &Warp, parts: &[Part], irregular: Block) {
        let int = self.builder.ty(self.lane);
        let zero = self.builder.zero(int);
        let is_like_first = self.has_address_of(warp, zero);
        let like_first = self.ballot(warp, is_like_first);

        // One address for all is the usual case, and is faster with constant bits.
        let (is_uniform, varied) = (self.is_all(like_first), self.builder.function.add_block());
        self.continue_if(is_uniform, varied);
        let folded = BITS.iter().fold(parts.to_vec(), |parts, &bit| {
            let bit = self.builder.int(int, bit);
            self.fold(warp, &parts, bit)
        });
        self.add_and_return(&folded);

        self.builder.block = varied;
        let mut bits = BITS.iter().fold(zero, |bits, &bit| {
            let moved = self.builder.with_constant(LLVMLShr, like_first, bit - i64::from(bit.ilog2()));
            let own = self.builder.with_constant(LLVMAnd, moved, bit);
            self.builder.binary(LLVMOr, bits, own)
        });
        let has_bits = self.builder.compare_ints(LLVMIntNE, bits, zero);
        self.continue_if(has_bits, irregular);
        let last = self.builder.binary(LLVMOr, self.lane, bits);
        let is_like_last = self.has_address_of(warp, last);
        let like_last = self.ballot(warp, is_like_last);
        let is_regular = self.is_all(like_last);
        self.continue_if(is_regular, irregular);

        // With all the bits the warp would be uniform.
        let mut parts = parts.to_vec();
        for _ in 2..BITS.len() {
            let negated = self.builder.binary(LLVMSub, zero, bits);
            let lowest = self.builder.binary(LLVMAnd, bits, negated);
            (parts, bits) = (self.fold(warp, &parts, lowest), self.builder.binary(LLVMXor, bits, lowest));
            let (is_done, more) = (self.builder.is_zero(bits), self.builder.function.add_block());
            self.continue_if(is_done, more);
            self.add_and_return(&parts);
            self.builder.block = more;
        }
        let parts = self.fold(warp, &parts, bits);
        self.add_and_return(&parts);
    }

    /// Of each pair of parts, the lane without `bit` takes the first and its partner the second.
    fn fold(&mut self, warp: &Warp, parts: &[Part], bit: Value) -> Vec<Part> {
        let (own_bit, partner) =
            (self.builder.binary(LLVMAnd, self.lane, bit), self.builder.binary(LLVMXor, self.lane, bit));
        let (is_first, never) = (self.builder.is_zero(own_bit), self.builder.zero(self.builder.ty(parts[0].is_due)));
        let fold_pair = |pair: &[Part]| {
            let (first, second) = (pair[0], pair.get(1).copied().unwrap_or(Part { is_due: never, ..pair[0] }));
            let given = self.builder.select(is_first, second.value, first.value);
            let (received, builder) = (self.read(warp, given, partner), &mut self.builder);
            let kept = builder.select(is_first, first.value, second.value);
            let second_start = builder.with_constant(LLVMAdd, second.start, second.offset.wrapping_sub(first.offset));
            Part {
                value: builder.binary(LLVMFAdd, kept, received),
                offset: first.offset,
                start: builder.select(is_first, first.start, second_start),
                is_due: builder.select(is_first, first.is_due, second.is_due),
            }
        };
        parts.chunks(2).map(fold_pair).collect()
    }

    /// Each lane points to the next of its run, or to itself at the end. A round adds the sum that
    /// it points to, and doubles its reach.
    fn add_by_runs(&mut self, warp: &Warp, parts: &[Part]) {
        let (lane, int, builder) = (self.lane, self.builder.ty(self.lane), &mut self.builder);
        let [after_own, from_own] = [-2, -1].map(|ones| {
            let ones = builder.int(int, ones);
            builder.binary(LLVMShl, ones, lane)
        });
        let (later, is_poison) =
            (builder.binary(LLVMAnd, warp.members(), after_own), builder.int(builder.context().int(1), 0));
        let (is_last, neighbour) =
            (builder.is_zero(later), builder.intrinsic("llvm.cttz", &[int], &[later, is_poison])[0]);
        let neighbour = builder.select(is_last, lane, neighbour);
        let is_like_neighbour = self.has_address_of(warp, neighbour);
        let first_next = self.builder.select(is_like_neighbour, neighbour, lane);
        let goes_on = self.builder.compare_ints(LLVMIntNE, first_next, lane);
        let (linked, builder) = (self.ballot(warp, goes_on), &mut self.builder);

        // Of two disjoint sets of earlier lanes, the one with the nearest is the greater number.
        let (earlier, ends) =
            (builder.with_constant(LLVMXor, from_own, -1), builder.binary(LLVMXor, warp.members(), linked));
        let [linked_earlier, ends_earlier] = [linked, ends].map(|lanes| builder.binary(LLVMAnd, lanes, earlier));
        let is_due = builder.compare_ints(LLVMIntULE, linked_earlier, ends_earlier);

        let (start, [test, round, done]) = (builder.block, [(); 3].map(|()| builder.function.add_block()));
        builder.jump(test);
        builder.block = test;
        let next = builder.phi(int, &[(start, first_next)]);
        let in_loop =
            |part: &Part| Part { value: builder.phi(builder.ty(part.value), &[(start, part.value)]), is_due, ..*part };
        let parts: Vec<Part> = parts.iter().map(in_loop).collect();
        let goes_on = builder.compare_ints(LLVMIntNE, next, lane);
        let pending = self.ballot(warp, goes_on);
        let is_done = self.builder.is_zero(pending);
        self.builder.branch(is_done, done, round);

        self.builder.block = round;
        for part in &parts {
            let received = self.read(warp, part.value, next);
            let sum = self.builder.binary(LLVMFAdd, part.value, received);
            let sum = self.builder.select(goes_on, sum, part.value);
            self.builder.function.add_incoming(part.value, round, sum);
        }
        let (beyond, builder) = (self.read(warp, next, next), &mut self.builder);
        let is_at_end = builder.compare_ints(LLVMIntEQ, beyond, next);
        let further = builder.select(is_at_end, lane, beyond);
        builder.function.add_incoming(next, round, further);
        builder.jump(test);
        builder.block = done;
        self.add_and_return(&parts);
    }
}
