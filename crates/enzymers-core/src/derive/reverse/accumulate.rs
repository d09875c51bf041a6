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
    target: Option<Target>,
    check_nan: bool,
}

impl Accumulator {
    pub fn new(options: &Options, host: &dyn Host) -> Self {
        let target = Target::of(host.module);
        Self { parallel: options.parallel || target.is_some(), target, check_nan: options.check_nan }
    }

    /// Whether every addition is a plain load, sum and store, with no atomics or checks. Only then may additions be
    /// merged or reordered.
    pub fn is_plain(self) -> bool {
        !self.parallel && !self.check_nan
    }

    /// Whether another thread may add to the same element.
    fn is_contended(self, subject: &Subject, shadow: Value) -> bool {
        let (base, marks) = (subject.function().base_pointer(shadow), &subject.linearized.marks);
        self.parallel && !is_private(subject, shadow) && !marks.elementwise && !marks.elementwise_shadows.contains(base)
    }

    fn sanitise(self, builder: &mut Builder, host: &mut dyn Host, value: Value) -> Value {
        if !self.check_nan {
            return value;
        }
        let error = host.error(builder, Refusal::NotANumber);
        builder.value(Op::CheckNan, &[value, error], builder.ty(value))
    }
}

/// The reverse sweep has its own shadows of stack slots and of constant tables.
fn is_private(subject: &Subject, shadow: Value) -> bool {
    let function = subject.function();
    function.definition(function.base_pointer(shadow)).is_some_and(|data| matches!(data.op, Op::Alloca { .. }))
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
    let (adjoint, mut zero) = (builder.load(ty, address, access), builder.zero(ty));
    // NVIDIA's GPUs are several times slower at a store to an element whose load is still under way. A zero that is
    // chosen by the loaded value makes the store wait.
    if subject.accumulator.target == Some(Target::Nvptx) && !is_private(subject, shadow) {
        let is_zero = builder.is_zero(adjoint);
        zero = builder.select(is_zero, adjoint, zero);
    }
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
    if how.target == Some(Target::Amdgcn) && builder.address_space(address) == Some(AMD_CONSTANT) {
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
