//! Restores the derivative that a shortcut at one exact value hides.
//!
//! A *shortcut* is a special case in the code of a smooth function, as in `w == 0 ? 0 : w * x`. It has the right value,
//! but differentiating the branch that ran gives zero for the derivative by `w`, where `x` is right.
//!
//! In `a == b ? shortcut : general` the shortcut is right on the surface `a = b`, and so is its slope along that
//! surface. Only the slope across it is lost. Write `f(b)` for `f` with `a` [pinned](pins): `a` keeps its value and
//! takes the derivative of `b`. Where the test holds and both sides give the same finite values, the result keeps the
//! shortcut's value and takes the derivative of
//!
//! ```text
//! shortcut(b) + general(a) - general(b)
//! ```
//!
//! That is exact at every order. It changes nothing where `a` and `b` are the same function, as for a mask, nor at a
//! jump, nor where the general side has no value. The rewrite uses two markers: `cut(x)` is `x` without its derivative,
//! and `graft(x, y)` is `x` with the derivative of `y`. For `r = select(w == 0, 0, w * x)`:
//!
//! ```text
//! r0     = select(w == 0, 0, w * x)
//! across = w * x - cut(w) * x
//! r      = graft(r0, r0 + select(w == 0 and w * x ≈ 0, across, 0))
//! ```
//!
//! A branch gets the same from [speculative copies of its sides](speculate) that have no effects and cannot throw. This
//! is a rewrite of the program, made before it is differentiated, so it serves every mode. It keeps all values, and the
//! loop-simplify form.
//!
//! A shortcut that gives an object cannot be corrected, since that may be an older one, as in `a == 0 ? y : y + a * x`.
//! Nor can one whose sides cannot be copied. There the derivative is [refused](refusals) unless `a - b` has none. So it is
//! at a test of a whole array, by a [scan](scans) or by a [magnitude](magnitudes), since its elements cannot be pinned.
//! And so it is where a test's [outcome](outcomes) is stored or counted first, or comes from [run-time dispatch](boxed_tests), and
//! where the general side has been [computed in advance](lone_inputs).

mod boxed_tests;
mod branches;
mod conditions;
mod cones;
mod flags;
mod fresh;
mod given;
mod guards;
mod inputs;
mod lone_inputs;
mod magnitudes;
mod matches;
mod operations;
mod outcome_graph;
mod outcomes;
mod own;
mod pinned_phis;
mod pins;
mod refusals;
mod rejoin;
mod restate;
mod scans;
mod selects;
mod solve;
mod speculate;
mod trial_calls;
mod witnesses;

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
use rustc_hash::FxHashSet;

use crate::{
    Error,
    analysis::{Activity, Memory, Seeds},
    facts::{FloatKind, Target},
    ir::{Builder, Call, Flags, Function, FunctionId, Inst, InstData, Marker, Math, Meaning, Op, Program, Value},
    llvm::{FloatPredicate, Module, Opcode::*},
};
use conditions::ExactTests;
pub use cones::refuse_cones;
use fresh::Nodes;
pub(super) use guards::{array_header, split_address};
use witnesses::Witnesses;

/// Two sides agree if they differ by no more than this many units in the last place.
const TOLERANCE: f64 = 32.0;

/// What is known of the function that is being corrected.
struct Known<'a> {
    id: FunctionId,
    tests: &'a ExactTests,
    /// The floats that any of those tests single out.
    tested: &'a FxHashSet<Value>,
    nodes: &'a PrimaryMap<FunctionId, Nodes>,
    /// The callees that [can be called again](pins::is_repeatable).
    repeatable: &'a EntitySet<FunctionId>,
    /// Those that [find an extremum](refusals::finds_extremum).
    extrema: &'a EntitySet<FunctionId>,
    /// The functions of its SCC, if that is recursive.
    recursion: &'a [FunctionId],
    /// Whether a value has a tangent or a shadow.
    is_active: &'a dyn Fn(Value) -> bool,
    /// Instructions from this one on belong to corrections.
    first_new: Inst,
}

/// `seeds` says what is active in the root. Tests of constants are left alone.
pub fn correct_shortcuts(
    program: &mut Program,
    module: &Module,
    root: FunctionId,
    seeds: impl FnOnce(&Function) -> Result<Seeds, Error>,
) -> Result<(), Error> {
    let mut tests: SecondaryMap<FunctionId, ExactTests> = SecondaryMap::new();
    let mut divisors = magnitudes::Divisors::default();
    // A device cannot refuse, so it has no use for witnesses and matches. Nor does it follow the pole of a logarithm.
    let is_host = Target::of(module).is_none();
    let has_log_domain = is_host && restate::has_log_domain(program);
    program.values_mut().for_each(|function| restate::restate_tests(function, module, has_log_domain));
    for id in program.keys() {
        tests[id] = ExactTests::find(program, id, &mut divisors, has_log_domain);
    }
    if tests.values().all(ExactTests::is_empty) && !(is_host && program.values().any(boxed_tests::has_boxed_tests)) {
        return Ok(());
    }
    let seeds = seeds(&program[root])?;
    if is_host && tests.values().any(|tests| !tests.unwitnessed().is_empty()) {
        add_witnesses(program, module, root, &seeds, &mut tests);
    }
    let memory = Memory::analyse(program, root);
    let activity = Activity::with_predicates(&memory, root, &seeds);
    let ((active, differentiated), open_world) = (find_active(&activity, root), activity.open_world);
    let callees_first: Vec<(FunctionId, Vec<FunctionId>)> = memory
        .sccs
        .iter()
        .flat_map(|scc| {
            scc.members.iter().map(move |&id| (id, if scc.recursive { scc.members.clone() } else { Vec::new() }))
        })
        .collect();
    let given = given::find_given_nodes(&activity, root);
    let nodes = program.keys().map(|id| Nodes::find(&memory, id, given[id].clone())).collect();
    let counts: PrimaryMap<FunctionId, usize> = program.values().map(|function| function.values.len()).collect();
    let is_active = |id: FunctionId, value: Value| value.index() >= counts[id] || active[id].contains(value);
    for (id, tests) in tests.iter_mut() {
        tests.retain_active(&program[id], |operand| is_active(id, operand));
    }
    if is_host {
        add_indirect_tests(program, module, root, open_world, &mut tests);
    }
    let (mut repeatable, mut extrema) = (EntitySet::new(), EntitySet::new());
    for (id, recursion) in callees_first {
        let mut function = std::mem::take(&mut program[id]);
        if refusals::finds_extremum(&function, id, &extrema) {
            extrema.insert(id);
        }
        let tested = tests[id].singled_out(&function);
        let builder = &mut Builder::new(&mut function, module);
        let mut known = Known {
            id,
            tested: &tested,
            tests: &tests[id],
            nodes: &nodes,
            repeatable: &repeatable,
            extrema: &extrema,
            recursion: &recursion,
            is_active: &|value| is_active(id, value),
            first_new: builder.insts.next_key(),
        };
        if is_host && open_world {
            boxed_tests::refuse_boxed_tests(builder, &known);
            known.first_new = builder.insts.next_key();
        }
        // A predicate only reports its matches.
        if !tests[id].is_empty() && differentiated.contains(id) {
            let opposed = tests[id].opposed(builder);
            for tests in [&tests[id]].into_iter().chain(&opposed) {
                let known = Known { tests, ..known };
                selects::correct_selects(builder, &known);
                branches::correct_branches(builder, program, &known);
            }
        }
        if pins::is_repeatable(&function, &repeatable) {
            repeatable.insert(id);
        }
        program[id] = function;
    }
    Ok(())
}

/// Adds the tests that stand for others: flags, outcomes that are decided elsewhere, and the ends of scans.
fn add_indirect_tests(
    program: &mut Program,
    module: &Module,
    root: FunctionId,
    open_world: bool,
    tests: &mut SecondaryMap<FunctionId, ExactTests>,
) {
    for (id, tests) in tests.iter_mut().filter(|entry| !entry.1.is_empty()) {
        flags::add_tests(&mut Builder::new(&mut program[id], module), tests);
    }
    if tests.iter().any(|(id, tests)| !tests.is_empty() && outcomes::may_travel(&program[id], tests)) {
        for (id, found) in outcomes::find_outcomes(&Memory::analyse(program, root), tests, open_world).iter() {
            matches::report_matches(&mut Builder::new(&mut program[id], module), found, &mut tests[id]);
        }
    }
    for (id, tests) in tests.iter_mut().filter(|entry| !entry.1.is_empty()) {
        scans::branch_at_ends(&mut Builder::new(&mut program[id], module), tests);
    }
}

fn add_witnesses(
    program: &mut Program,
    module: &Module,
    root: FunctionId,
    seeds: &Seeds,
    tests: &mut SecondaryMap<FunctionId, ExactTests>,
) {
    let memory = Memory::analyse(program, root);
    let (active, _) = find_active(&Activity::with_predicates(&memory, root, seeds), root);
    let mut witnesses = Witnesses::new(&memory, module);
    for (id, tests) in tests.iter_mut() {
        let magnitudes: Vec<Value> = tests.unwitnessed().into_iter().filter(|&it| active[id].contains(it)).collect();
        if !magnitudes.is_empty() {
            tests.set_witnesses(&witnesses.add(program, id, &magnitudes));
        }
    }
}

/// The values that are active in any instance of their function, and the functions that are more than predicates.
fn find_active(
    activity: &Activity,
    root: FunctionId,
) -> (SecondaryMap<FunctionId, EntitySet<Value>>, EntitySet<FunctionId>) {
    let (mut active, mut differentiated) = (SecondaryMap::<FunctionId, EntitySet<Value>>::new(), EntitySet::new());
    let (mut seen, mut pending) = (FxHashSet::default(), vec![(Activity::ROOT, root, true)]);
    while let Some(entry @ (instance, id, has_derivative)) = pending.pop() {
        if seen.insert(entry) {
            let (view, function) = (activity.instance(instance, id), &activity.memory.program[id]);
            for value in function.values.keys().filter(|&value| view.has_shadow(value)) {
                active[id].insert(value);
            }
            if has_derivative {
                differentiated.insert(id);
            }
            pending.extend(function.all_insts().filter_map(|inst| {
                let (inner, callee) = view.callee(inst).zip(function[inst].op.defined_callee())?;
                Some((inner, callee, has_derivative && activity.needs_derivative(instance, id, inst)))
            }));
        }
    }
    (active, differentiated)
}

pub(super) fn is_scalar_float(function: &Function, value: Value) -> bool {
    let ty = function.ty(value);
    FloatKind::of(ty).is_some() && ty.vector_length().is_none()
}

fn is_piecewise_constant(function: &Function, value: Value) -> bool {
    let is_constant = |value: Value| function.as_constant(value).is_some();
    let is_flat = |data: &InstData| match Math::of_op(&data.op) {
        Some(Math::CopySign) => is_constant(data.args[0]),
        _ => data.op.meaning() == Some(&Meaning::Marker(Marker::Cut)),
    };
    is_constant(value) || function.definition(value).is_some_and(is_flat)
}

/// Whether two floats are finite and the same but for rounding, either of theirs or of a number of size `scale`.
fn agree(builder: &mut Builder, shortcut: Value, general: Value, scale: f64) -> Value {
    let ty = builder.ty(shortcut);
    let epsilon = match builder.size_of(ty) {
        8 => f64::EPSILON,
        4 => f32::EPSILON.into(),
        _ => 2f64.powi(-10),
    };
    // Fast-math flags may have made poison of a general side that is NaN.
    let general = builder.value(Op::Freeze, &[general], ty);
    let difference = builder.binary(LLVMFSub, general, shortcut);
    let (error, size) = (builder.magnitude(difference), builder.magnitude(shortcut));
    let (relative, absolute) = (builder.float(ty, TOLERANCE * epsilon), builder.float(ty, TOLERANCE * epsilon * scale));
    let allowed = builder.binary(LLVMFMul, size, relative);
    let excess = builder.binary(LLVMFSub, error, allowed);
    builder.compare_floats(FloatPredicate::LLVMRealOLE, excess, absolute)
}

/// Adds the derivative of `term` to that of an instruction's result, for all its users. Returns the result without it.
pub(super) fn graft_in_place(builder: &mut Builder, inst: Inst, term: Value) -> Value {
    let (data, ty) = (builder[inst].clone(), builder.ty(term));
    let plain = builder.value(data.op, &data.args, ty);
    let surrogate = builder.binary(LLVMFAdd, plain, term);
    builder.graft(plain, surrogate);
    let graft = builder.function.blocks[builder.block].pop().expect("the marker, in a block that has no end yet");
    (builder.function[inst].op, builder.function[inst].args) = (builder[graft].op.clone(), builder[graft].args.clone());
    let home = &mut builder.function.blocks[data.block];
    home.remove(home.iter().rposition(|&other| other == inst).expect("an instruction in its block"));
    builder.place(inst);
    plain
}

/// An operation without its fast-math flags, which need not hold where the program did not run it.
fn strict(op: &Op, is_julia_call: bool) -> Op {
    match op {
        &Op::Binary(opcode, flags) => Op::Binary(opcode, Flags { fast_math: 0, ..flags }),
        Op::Negate(_) => Op::Negate(Flags::default()),
        Op::Select(_) => Op::Select(Flags::default()),
        &Op::CompareFloats(predicate, _) => Op::CompareFloats(predicate, Flags::default()),
        Op::Call(call) if !is_julia_call && call.template.is_some_and(|call| call.fast_math_flags() != 0) => {
            Op::Call(Call { template: None, ..(**call).clone() }.into())
        }
        _ => op.clone(),
    }
}
