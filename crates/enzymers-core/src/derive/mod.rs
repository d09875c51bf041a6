//! Differentiation, as three transformations: linearise, unzip and transpose.
//!
//! This is the decomposition of Radul, Paszke, Frostig, Johnson and Maclaurin, "You Only Linearize Once" (POPL 2023).
//! [Linearisation](linearize) adds tangents to a function, and is all of forward mode. It is the only step that knows
//! partial derivatives. [Reverse mode](reverse) then separates the linear instructions from the others, plans a tape
//! for the values that pass between the two, and transposes the linear part. [Split forward mode](unzip) separates them
//! too, but does not transpose.
//!
//! ```text
//! function         linearised               forward sweep         reverse sweep
//! y = sin x        y  = sin x               y = sin x             x = pop
//!                  c  = cos x               push x                c = cos x
//!                  dy = scale dx, c                               adjoint(x) += scale adjoint(y), c
//! ```
//!
//! A function is linearised once for each [instance](crate::analysis::Activity) of its activity, starting from the
//! root. Three rewrites of the program itself live here too, because they exist only for the derivative's sake:
//! [`poles`], [`shortcuts`] and [`dependence`].

mod dependence;
mod host;
mod linearize;
mod link;
mod math;
mod poles;
mod reverse;
mod shortcuts;
pub mod tape;
mod unzip;
mod workspace;

pub use dependence::{mark_queried_calls, trace_dependence};
pub use host::{BoxedCallee, CallLeaf, Hook, Host, RuleOperands, RuleSweep, TapeProperties, ThreadAccess, TypedCall};
pub use linearize::{Marks, Referent, Role, allows_pending_elements};
pub use link::link;
pub use poles::{correct_poles, find_watched};
pub use shortcuts::{correct_shortcuts, refuse_cones};
pub use workspace::{Workspace, call_helper, write_barrier};

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::{
    Error, Frame, Mode, Options,
    analysis::{Activity, Guard, InstanceId, TieBreak, TypeTable, find_guards, find_tie_breaks},
    ir::{Builder, Function, FunctionId, Value},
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

impl Derivative {
    pub fn sweeps(&self) -> Vec<FunctionId> {
        [self.forward].into_iter().chain(self.reverse).collect()
    }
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
    root: FunctionId,
    table: &'a TypeTable,
    options: &'a Options,
    host: &'a mut dyn Host<'b>,
    tie_breaks: FxHashMap<(FunctionId, Value), TieBreak>,
    guards: PrimaryMap<FunctionId, SecondaryMap<Value, Guard>>,
    watched: poles::Watched,
    ids: FxHashMap<(Instances, FunctionId), FunctionId>,
    /// Functions to linearise, each with the source position of a call.
    pending: Vec<(Instances, FunctionId, Vec<Frame>)>,
}

impl Engine<'_, '_> {
    /// A bound on rounding errors has no slope to lose.
    fn watches_poles(&self) -> bool {
        self.host.can_watch_poles() && self.options.mode != Mode::RoundingError
    }

    /// Where the linearised function will be.
    fn derivative_of(&mut self, instance: Instances, function: FunctionId, call: Option<&Builder>) -> FunctionId {
        *self.ids.entry((instance, function)).or_insert_with(|| {
            self.pending.push((instance, function, call.map(|call| self.host.frames(call)).unwrap_or_default()));
            self.host.program.push(Function::default())
        })
    }
}

/// The linearised functions, each with its place in the workspace. The first is the root.
pub struct Linearization(Vec<(FunctionId, Linearized)>);

/// Linearises `root` and its callees. The innermost of several levels takes only what is active in `inner` as active.
pub fn linearize_all<'a>(
    activity: &'a Activity<'a>,
    inner: &'a Activity<'a>,
    root: FunctionId,
    table: &TypeTable,
    options: &Options,
    host: &mut dyn Host,
) -> Linearization {
    let memory = activity.memory;
    let tie_breaks = find_tie_breaks(memory);
    let guards = find_guards(memory);
    let (watched, ids, pending) = Default::default();
    let mut engine = Engine { activity, inner, root, table, options, host, tie_breaks, guards, watched, ids, pending };
    if engine.watches_poles() {
        engine.watched = find_watched(activity, root, options.called_by_derivative);
    }
    engine.derivative_of(Instances { all: Activity::ROOT, inner: Some(Activity::ROOT) }, root, None);
    let mut linearized: Vec<(FunctionId, Linearized)> = Vec::new();
    while let Some((instance, function, callers)) = engine.pending.pop() {
        engine.host.callers = callers;
        linearized.push((engine.ids[&(instance, function)], linearize::linearize(&mut engine, instance, function)));
    }
    Linearization(linearized)
}

impl Linearization {
    /// Each function with its place and its tangents.
    pub fn functions(&self) -> impl Iterator<Item = (FunctionId, &Function, &EntitySet<Value>)> {
        self.0.iter().map(|(id, linearized)| (*id, &linearized.function, &linearized.tangents))
    }

    /// Divides each function into the sweeps of the mode, and adds those to the workspace.
    pub fn into_sweeps(self, options: &Options, host: &mut dyn Host) -> Result<Derivative, Error> {
        let (forward, root) = (self.0[0].0, &self.0[0].1);
        let params = root.params.clone();
        let reverse = match options.mode {
            Mode::Reverse | Mode::Split => {
                let in_registers = (options.mode == Mode::Reverse && !root.marks.recursive).then_some(forward);
                Some(reverse::reverse_all(self.0, in_registers, options, host)?[&forward])
            }
            Mode::SplitForward => Some(unzip::unzip_all(self.0, host)?[&forward]),
            Mode::Forward | Mode::RoundingError => {
                for (id, linearized) in self.0 {
                    host.program[id] = linearized.function;
                }
                None
            }
        };
        Ok(Derivative { forward, reverse, params })
    }
}
