//! What the two sweeps of a function take and return, and the order in which functions are reversed.

use std::cell::{Cell, OnceCell};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    derive::{Role, linearize::Linearized},
    ir::{Function, FunctionId, Value, reverse_postorder},
};

/// What callers know about the two sweeps of a function.
pub struct Sweeps {
    pub reverse: FunctionId,
    pub params: Vec<Role>,
    pub results: Vec<Role>,
    /// The positions of the objects and integers that the reverse sweep takes as parameters in place of taping them,
    /// because a caller can often recompute them for free. The function's own plan sets this, unless it is the root or
    /// a caller in a recursive cycle is planned first. Then the list is empty.
    pub asked_for: OnceCell<Vec<usize>>,
    /// Whether the forward sweep may push on the tape. That is assumed until the function has been planned.
    pub pushes: Cell<bool>,
}

impl Sweeps {
    pub fn new(reverse: FunctionId, params: Vec<Role>, results: Vec<Role>) -> Self {
        Self { reverse, params, results, asked_for: OnceCell::new(), pushes: Cell::new(true) }
    }

    /// Those of a call's arguments, or of the function's parameters, that the reverse sweep takes.
    pub fn replayed<'a>(&'a self, values: &'a [Value]) -> impl Iterator<Item = Value> + 'a {
        let is_asked_for = |position| self.asked_for.get().is_some_and(|all| all.contains(&position));
        let positions = 0..self.params.len();
        positions.filter(move |&at| self.params[at].is_replayed() || is_asked_for(at)).map(|at| values[at])
    }
}

pub fn with_role<'a>(
    values: &'a [Value],
    roles: &'a [Role],
    wanted: fn(Role) -> bool,
) -> impl Iterator<Item = Value> + 'a {
    values.iter().zip(roles).filter(move |(_, role)| wanted(**role)).map(|(&value, _)| value)
}

pub fn callees(function: &Function) -> impl Iterator<Item = FunctionId> + '_ {
    function.all_insts().filter_map(|inst| function[inst].op.defined_callee())
}

/// Sorts the functions so that each comes before its callers, except in a cycle.
pub fn callees_first(functions: &mut [(FunctionId, Linearized)]) {
    let bodies: FxHashMap<FunctionId, &Function> = functions.iter().map(|(id, it)| (*id, &it.function)).collect();
    let called = |id| {
        let mut seen = FxHashSet::default();
        callees(bodies[&id]).filter(|callee| bodies.contains_key(callee) && seen.insert(*callee)).collect()
    };
    let order: FxHashMap<FunctionId, usize> = reverse_postorder(functions[0].0, called).into_iter().zip(0..).collect();
    functions.sort_by_key(|function| std::cmp::Reverse(order.get(&function.0).copied()));
}
