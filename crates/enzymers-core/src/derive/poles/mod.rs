//! Restores the derivative at a removable singularity that the program passes by the arithmetic of infinities.
//!
//! At `w = 0`, `exp(log(w) + l)` goes through `-Inf` and gives zero. The table of slopes gives that no derivative,
//! which is right for an overflow. But the function is `w * exp(l)`, and has a slope there. So has `c / (k + m / b)` at
//! `b = 0`, as in a harmonic mean or a saturation curve.
//!
//! # Method
//!
//! A *pole* is a logarithm of, or a division by, an active float `t` that may be zero. An *absorber* is an exponential
//! or a divisor, which makes such an infinity finite again. [`paths`] finds the floats that may carry an infinity from
//! the one to the other. Each is `k + a * log(t)` or `k + a / t`, and these finite [`parts`] are computed beside it.
//! Where its operand is infinite, an absorber takes the derivative of the same function written in those parts:
//!
//! ```text
//! e = exp(k + log(t))      =>      e = graft(e0, e0 + t * select(at the pole, exp(k), 0))
//! q = c / (k + a / t)      =>      q = graft(q0, q0 + t * select(at the pole, c / (a + k * t), 0))
//! ```
//!
//! That is exact at every order. Memory and calls have no room for parts. There the infinity is *packed*: it takes the
//! derivative of the zero that it stands for, which is `t * exp(k)` or `t / (a + k * t)`. Whatever reads it
//! [unpacks](rewrite) it as a pole of its own. This is a rewrite of the program that keeps all values, so it serves
//! every mode.
//!
//! # What it does not follow
//!
//! Parts cost time, and other code would not unpack an infinity. So they go only along short paths, and not through
//! memory that other code can see. Nor do they serve where two poles meet that may be one [input](inputs), or where a
//! packed `exp(k)` is out of range. In all these cases the slope is [`lost`]. The derivative [watches](crate::ir::Watch)
//! for that as it runs, and is refused if it needs that slope.

mod flow;
mod inputs;
mod lost;
mod parts;
mod paths;
mod rewrite;

pub use lost::find_watched;
pub(super) use lost::{Watched, pole_operand};

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::{
    Error, Options,
    analysis::{Activity, Memory, Seeds},
    facts::Target,
    ir::{Builder, Call, Callee, Function, FunctionId, Inst, InstData, Math, Op, Program, Value},
    llvm::Module,
};

/// How an infinity depends on the float `t` that is zero at its pole.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Growth {
    /// `k + a * log(t)`
    Logarithmic,
    /// `k + a / t`
    Reciprocal,
}

impl Growth {
    const ALL: [Self; 2] = [Self::Logarithmic, Self::Reciprocal];

    /// The infinity that an instruction may make of its last operand.
    fn made_by(data: &InstData) -> Option<Self> {
        match Math::of_op(&data.op)? {
            Math::Log | Math::Log1p => Some(Self::Logarithmic),
            Math::Divide => Some(Self::Reciprocal),
            _ => None,
        }
    }

    /// The infinity in its last operand that leaves an instruction with a slope. Any other makes it flat or vertical.
    fn absorbed_by(data: &InstData) -> Option<Self> {
        match Math::of_op(&data.op)? {
            Math::Exp | Math::Expm1 => Some(Self::Logarithmic),
            Math::Divide | Math::Atan => Some(Self::Reciprocal),
            _ => None,
        }
    }
}

fn last_operand(data: &InstData) -> Value {
    data.args[data.args.len() - 1]
}

/// What is to be rewritten in one function, for one chain of calls that leads to it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Plan {
    /// The floats that have parts.
    carriers: BTreeSet<(Value, Growth)>,
    /// The carriers that may be poles themselves.
    poles: BTreeSet<Value>,
    /// Those of the poles whose operand is a float of the arguments.
    inputs: BTreeMap<Value, inputs::Input>,
    /// The parameters, loaded floats and results of calls that arrive packed.
    unpacked: BTreeMap<Value, Growth>,
    /// The operands of stores, calls and returns that must leave packed.
    packed: BTreeMap<(Inst, usize), Growth>,
    /// The calls that go to a rewritten copy of their callee.
    callees: BTreeMap<Inst, FunctionId>,
    /// Whether the infinity of a pole may join the carriers without its parts.
    has_lost_operands: bool,
}

/// `seeds` says what is active in the root.
pub fn correct_poles(
    program: &mut Program,
    module: &Module,
    root: FunctionId,
    seeds: impl FnOnce(&Function) -> Result<Seeds, Error>,
    options: &Options,
) -> Result<(), Error> {
    // A device may have no exponential that a derivative could call.
    let is_wanted = |&growth: &Growth| {
        (growth == Growth::Reciprocal || Target::of(module).is_none()) && may_be_absorbed(program, growth)
    };
    let wanted: Vec<Growth> = Growth::ALL.into_iter().filter(is_wanted).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let memory = Memory::analyse(program, root);
    let activity = Activity::analyse(&memory, root, &seeds(&program[root])?);
    let contexts = paths::find_plans(&activity, root, &wanted, options.called_by_derivative);

    // Calls with the same plans share one copy of their callee. The root's SCC comes last, and is rewritten in place.
    let mut copies: FxHashMap<BTreeMap<FunctionId, Plan>, BTreeMap<FunctionId, FunctionId>> = FxHashMap::default();
    let mut renamed: Vec<BTreeMap<FunctionId, FunctionId>> = Vec::new();
    for flow::Planned { mut plans, calls } in contexts {
        let (inner, outer): (Vec<_>, Vec<_>) = calls.into_iter().partition(|call| call.2 == renamed.len());
        let callee_of = |program: &Program, id: FunctionId, call: Inst| program[id][call].op.defined_callee();
        for (id, call, context) in outer {
            let copy = callee_of(program, id, call).and_then(|callee| renamed[context].get(&callee));
            plans.entry(id).or_default().callees.extend(copy.map(|&copy| (call, copy)));
        }
        if plans.values().all(|plan| *plan == Plan::default()) {
            renamed.push(BTreeMap::new());
            continue;
        }
        let ids = copies.entry(plans).or_insert_with_key(|plans| {
            let mut copy_of = |id| if plans.contains_key(&root) { id } else { program.push(program[id].clone()) };
            let ids: BTreeMap<FunctionId, FunctionId> = plans.keys().map(|&id| (id, copy_of(id))).collect();
            for (id, call, _) in inner {
                let callee = ids[&callee_of(program, id, call).expect("a call of a defined function")];
                redirect(&mut program[ids[&id]], call, callee);
            }
            for (id, plan) in plans {
                let function = &mut program[ids[id]];
                plan.callees.iter().for_each(|(&call, &callee)| redirect(function, call, callee));
                rewrite::apply(&mut Builder::new(function, module), plan, options.levels.order().len().max(1));
            }
            ids
        });
        renamed.push(ids.clone());
    }
    Ok(())
}

/// Whether the program has a pole of this kind, and an instruction that may absorb it.
fn may_be_absorbed(program: &Program, growth: Growth) -> bool {
    let has = |role: fn(&InstData) -> Option<Growth>| {
        program.values().any(|function| {
            let mut found = function.all_insts().map(|inst| &function[inst]).filter(|data| role(data) == Some(growth));
            found.any(|data| function.as_constant(last_operand(data)).is_none())
        })
    };
    has(Growth::made_by) && has(Growth::absorbed_by)
}

fn redirect(function: &mut Function, call: Inst, callee: FunctionId) {
    if let Op::Call(data) = &mut function[call].op {
        *data = Call { callee: Callee::Defined(callee), ..(**data).clone() }.into();
    }
}
