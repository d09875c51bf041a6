//! The transposes of loads and stores of shadow memory.
//!
//! ```text
//! dx = load dp        =>      store (load dp) + adjoint(x), dp
//! store dy, dp        =>      adjoint(y) += load dp; store 0, dp
//! ```
//!
//! A read that threads share becomes a write in reverse, so where several threads may run the derivative the addition
//! is atomic.

use super::{Subject, adjoints::sum};
use crate::{
    Options, Refusal,
    derive::Host,
    facts::Target,
    ir::{Access, Builder, Op, Value},
    llvm::{Ordering, Type},
};

/// AMD's address spaces for memory that is only read, and for the same memory when it is written.
const AMD_CONSTANT: u32 = 4;
const AMD_GLOBAL: u32 = 1;

#[derive(Clone, Copy)]
pub struct Accumulator {
    parallel: bool,
    is_amd: bool,
    check_nan: bool,
}

impl Accumulator {
    pub fn new(options: &Options, host: &dyn Host) -> Self {
        let target = Target::of(host.module);
        let (parallel, is_amd) = (options.parallel || target.is_some(), target == Some(Target::Amdgcn));
        Self { parallel, is_amd, check_nan: options.check_nan }
    }

    /// Whether every addition is a plain load, sum and store, with no atomics or checks. Only then may additions be
    /// merged or reordered.
    pub fn is_plain(self) -> bool {
        !self.parallel && !self.check_nan
    }

    /// Whether another thread may add to the same element.
    fn is_contended(self, subject: &Subject, shadow: Value) -> bool {
        let function = subject.function();
        let base = function.base_pointer(shadow);
        // The reverse sweep has its own shadows of stack slots and of constant tables.
        let is_private = function.definition(base).is_some_and(|data| matches!(data.op, Op::Alloca { .. }));
        let marks = &subject.linearized.marks;
        self.parallel && !is_private && !marks.elementwise && !marks.elementwise_shadows.contains(base)
    }

    fn sanitise(self, builder: &mut Builder, host: &mut dyn Host, value: Value) -> Value {
        if !self.check_nan {
            return value;
        }
        let error = host.error(builder, Refusal::NotANumber);
        builder.value(Op::CheckNan, &[value, error], builder.ty(value))
    }
}

/// The reverse of a store: gives the adjoint in shadow memory, and leaves zero.
pub fn take(
    subject: &Subject,
    builder: &mut Builder,
    host: &mut dyn Host,
    (shadow, address): (Value, Value),
    access: Access,
    ty: Type,
) -> Value {
    if subject.accumulator.is_contended(subject, shadow)
        && let Some(adjoint) = host.take_adjoint(builder, ty, address)
    {
        return adjoint;
    }
    let (adjoint, zero) = (builder.load(ty, address, access), builder.zero(ty));
    builder.store(zero, address, access);
    adjoint
}

/// `shadow` is the address in the linearised function, and `address` the same in the reverse sweep.
pub fn accumulate(
    subject: &Subject,
    builder: &mut Builder,
    host: &mut dyn Host,
    (shadow, mut address): (Value, Value),
    access: Access,
    adjoint: Value,
) {
    let (how, ty) = (subject.accumulator, builder.ty(adjoint));
    if how.is_amd && builder.address_space(address) == Some(AMD_CONSTANT) {
        address = builder.in_space(address, AMD_GLOBAL);
    }
    if !how.is_contended(subject, shadow) {
        let earlier = builder.load(ty, address, access);
        let total = sum(builder, earlier, adjoint);
        let total = how.sanitise(builder, host, total);
        return builder.store(total, address, access);
    }
    let adjoint = how.sanitise(builder, host, adjoint);
    for lane in 0..ty.vector_length().unwrap_or(1) {
        let element = if ty.vector_length().is_some() { builder.extract_lane(adjoint, lane) } else { adjoint };
        let offset = u64::from(lane) * builder.size_of(ty.scalar());
        let access = Access { ordering: Ordering::LLVMAtomicOrderingMonotonic, ..access.part(offset) };
        let address = builder.field(address, offset);
        builder.inst(Op::AtomicAdd(access), &[element, address], &[]);
    }
}
