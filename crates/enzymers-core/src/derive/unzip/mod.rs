//! Split forward mode: unzips a linearised function into two sweeps that both run forwards.
//!
//! The *record sweep* is the original function, and writes a tape. The *push sweep* follows the same path, and does all
//! that involves a tangent or a shadow. It reads the tape from its start as a queue, and changes neither the tape nor
//! the original function's memory. So one record can serve any number of pushes.
//!
//! ```text
//! linearised               record sweep         push sweep
//! x  = load p              x = load p           c  = next
//! dx = load dp             y = sin x            dx = load dp
//! y  = sin x               c = cos x            dy = scale dx, c
//! c  = cos x               push c
//! dy = scale dx, c
//! ```
//!
//! A *segment* is a run of instructions in a block in which nothing else uses the tape. The record sweep writes a
//! segment's values at its end, and the push sweep reads them at its start.

mod plan;
mod push;
mod record;
mod sides;

use rustc_hash::FxHashMap;

use super::{Role, linearize::Linearized};
use crate::{
    Error,
    derive::Host,
    ir::{Function, FunctionId, Value, Values},
};
use plan::RecordPlan;
use sides::Sides;

/// What callers know about the two sweeps of a function.
struct Halves {
    push: FunctionId,
    params: Vec<Role>,
    results: Vec<Role>,
}

type Callees = FxHashMap<FunctionId, Halves>;

/// Returns the push sweep of each function. Its record sweep takes the function's place.
pub(super) fn unzip_all(
    functions: Vec<(FunctionId, Linearized)>,
    host: &mut dyn Host,
) -> Result<FxHashMap<FunctionId, FunctionId>, Error> {
    let roles = |roles: &[(usize, Role)]| roles.iter().map(|role| role.1).collect();
    let describe = |(id, linearized): &(FunctionId, Linearized)| {
        let push = host.program.push(Function::default());
        (*id, Halves { push, params: roles(&linearized.params), results: roles(&linearized.results) })
    };
    let callees: Callees = functions.iter().map(describe).collect();
    for (id, mut linearized) in functions {
        let function = &mut linearized.function;
        function.remove_dead_code(|function, inst| {
            function[inst].op.is_removable() && function[inst].op.as_call().is_none()
        });
        let sides = Sides::assign(&linearized, &callees, host)?;
        let plan = RecordPlan::choose(&linearized.function, &sides, &callees[&id].results, host.module.data_layout())?;
        host.program[callees[&id].push] = push::push_sweep(&linearized, &callees[&id], &sides, &plan, host);
        host.program[id] = record::record_sweep(&linearized.function, &callees[&id], &sides, &plan, host);
    }
    Ok(callees.iter().map(|(&id, halves)| (id, halves.push)).collect())
}

/// The items whose role is, or is not, primal.
fn select<T: Copy, C: FromIterator<T>>(items: &[T], roles: &[Role], primal: bool) -> C {
    items.iter().zip(roles).filter(|(_, role)| (**role == Role::Primal) == primal).map(|(&item, _)| item).collect()
}

/// A copy of the function with the parameters and results of one sweep.
fn with_signature(function: &Function, own: &Halves, primal: bool) -> Function {
    let mut half = function.clone();
    half.params = select(&function.params, &own.params, primal);
    half.result_types = select(&function.result_types, &own.results, primal);
    let params: Values = half.params.iter().copied().collect();
    half.param_attributes.retain(|entry: &(Value, _)| params.contains(&entry.0));
    half
}
