//! Differentiation. A function is first [linearised](linearize), which is all of forward mode.
//! [Reverse mode](reverse) then transposes the linear part and plans a tape for what that needs.
//! [Split forward mode](unzip) moves the linear part to a second sweep in the same direction.

mod dependence;
mod linearize;
mod math;
mod reverse;
mod shortcuts;
mod unzip;

pub use dependence::{mark_queried_calls, trace_dependence};
pub use linearize::Role;
pub use shortcuts::correct_shortcuts;

use cranelift_entity::{EntitySet, PrimaryMap};
use rustc_hash::FxHashMap;

use crate::{
    Error, Frame, Mode, Options,
    analysis::{Activity, InstanceId, TieBreak, TypeTable, find_tie_breaks, find_unbounded_products},
    ir::{Builder, Function, FunctionId, Value},
    julia::Runtime,
};
use linearize::Linearized;

/// The derivative of the root.
pub struct Derivative {
    /// The whole derivative in forward mode, and the forward sweep in reverse mode.
    pub forward: FunctionId,
    /// It takes the replayed parameters, the adjoints of the results, and any results that the
    /// forward sweep has beyond its own. It returns the adjoints of the parameters.
    /// In split forward mode this is the push sweep, which takes and returns all that is not primal.
    pub reverse: Option<FunctionId>,
    /// For each parameter of the linearised function: that of the root which it belongs to, and its role.
    pub params: Vec<(usize, Role)>,
}

/// The activity of one derivative of a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Instances {
    all: InstanceId,
    /// For the innermost level alone, if that needs a derivative.
    inner: Option<InstanceId>,
}

/// What the derivatives of all functions share.
struct Engine<'a, 'b> {
    activity: &'a Activity<'a>,
    inner: &'a Activity<'a>,
    table: &'a TypeTable,
    options: &'a Options,
    runtime: &'a mut Runtime<'b>,
    tie_breaks: FxHashMap<(FunctionId, Value), TieBreak>,
    unbounded_products: PrimaryMap<FunctionId, EntitySet<Value>>,
    ids: FxHashMap<(Instances, FunctionId), FunctionId>,
    /// Functions to linearise, each with the source position of a call.
    pending: Vec<(Instances, FunctionId, Vec<Frame>)>,
}

impl Engine<'_, '_> {
    /// Where the linearised function will be.
    fn derivative_of(&mut self, instance: Instances, function: FunctionId, call: Option<&Builder>) -> FunctionId {
        *self.ids.entry((instance, function)).or_insert_with(|| {
            self.pending.push((instance, function, call.map(|call| self.runtime.frames(call)).unwrap_or_default()));
            self.runtime.program.push(Function::default())
        })
    }
}

/// Adds the derivatives of `root` and of its callees to the runtime's program.
pub fn derive(
    activity: &Activity,
    root: FunctionId,
    table: &TypeTable,
    options: &Options,
    runtime: &mut Runtime,
) -> Result<Derivative, Error> {
    derive_nested(activity, activity, root, table, options, runtime)
}

/// The same, where the innermost of several levels finds only what is active in `inner` active.
pub fn derive_nested<'a>(
    activity: &'a Activity<'a>,
    inner: &'a Activity<'a>,
    root: FunctionId,
    table: &TypeTable,
    options: &Options,
    runtime: &mut Runtime,
) -> Result<Derivative, Error> {
    let memory = activity.memory;
    let tie_breaks = find_tie_breaks(memory);
    let unbounded_products = find_unbounded_products(memory);
    let (ids, pending) = Default::default();
    let mut engine = Engine { activity, inner, table, options, runtime, tie_breaks, unbounded_products, ids, pending };
    let forward = engine.derivative_of(Instances { all: Activity::ROOT, inner: Some(Activity::ROOT) }, root, None);
    let mut linearized: Vec<(FunctionId, Linearized)> = Vec::new();
    while let Some((instance, function, callers)) = engine.pending.pop() {
        engine.runtime.callers = callers;
        linearized.push((engine.ids[&(instance, function)], linearize::linearize(&mut engine, instance, function)));
    }
    let params = linearized[0].1.params.clone();
    let mut reverse = None;
    if options.mode.is_reverse() {
        let is_recursive = linearized[0].1.marks.recursive;
        let in_registers = (options.mode == Mode::Reverse && !is_recursive).then_some(forward);
        reverse = Some(reverse::reverse_all(linearized, in_registers, options, runtime)?[&forward]);
    } else if options.mode == Mode::SplitForward {
        reverse = Some(unzip::unzip_all(linearized, runtime)?[&forward]);
    } else {
        linearized.into_iter().for_each(|(id, linearized)| runtime.program[id] = linearized.function);
    }
    Ok(Derivative { forward, reverse, params })
}
