//! Finds type punning across function boundaries: raw pointers whose target has one type here and another for the
//! receiver.
//!
//! Types are inferred for one function at a time, from declared signatures. A callee that takes a `Ptr{Float64}` for a
//! `Ptr{Int64}` would move floats as integers, and one that does the opposite would store floats in memory that has no
//! shadow. Such a pointer gets a marker, so that it is refused if its memory is active:
//!
//! ```text
//! call g(p)          =>      untyped(p)      ; p points to f64, and g declares int8
//!                            call g(p)
//! ```

use crate::{
    analysis::Types,
    facts::abi::space,
    ir::{Builder, Inst, Marker, Op, Value},
    llvm,
};

/// Marks the punned pointers of an instruction as untyped. `origins` has the LLVM function of each function of the
/// program.
pub fn mark(builder: &mut Builder, inst: Inst, types: &Types, origins: &[Option<llvm::Function>]) {
    let data = &builder[inst];
    let args = &data.args;
    let is_raw = |value: Value| builder.address_space(value) == Some(space::RAW);
    let is_untyped_integer = |moved: Value, address: Value| {
        builder.ty(moved).scalar().int_width().is_some()
            && builder.params.contains(&builder.base_pointer(address))
            && types.storages(address).all(|storage| storage.is_none())
    };
    let declared = match (&data.op, data.op.defined_callee()) {
        (Op::Return, _) => builder.function.origin.map(|origin| types.result_slots(origin, args)),
        (_, Some(callee)) => origins[callee.as_u32() as usize].map(|origin| types.parameter_slots(origin, args)),
        _ => None,
    };
    let accessed = match data.op {
        Op::Store(_) if is_raw(args[0]) => types.is_punned_in(args[0], args[1]).then_some(args[0]),
        // `Threads.Atomic` uses untyped pointers, but moves its floats as floats.
        Op::Load(access) | Op::Store(access) if access.is_atomic() => None,
        Op::Store(_) => is_untyped_integer(args[0], args[1]).then_some(args[1]),
        Op::Load(_) => is_untyped_integer(data.result(), args[0]).then_some(args[0]),
        _ => None,
    };
    let passed = declared.into_iter().flatten().filter(|&(pointer, slot)| types.is_punned(pointer, slot));
    let punned: Vec<Value> = passed.map(|entry| entry.0).chain(accessed).filter(|&pointer| is_raw(pointer)).collect();
    for pointer in punned {
        builder.marker(Marker::Untyped, builder.context().void(), &[pointer]);
    }
}
