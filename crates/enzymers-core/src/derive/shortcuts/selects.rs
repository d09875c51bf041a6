//! Corrects shortcuts that are selections, where the program has computed both sides already.

use rustc_hash::FxHashMap;

use super::{
    Known, agree,
    conditions::Condition,
    graft_in_place,
    inputs::{Formula, compare_formulas, depends_on_callee, has_other_inputs},
    is_piecewise_constant, is_scalar_float,
    pinned_phis::{PinnedPhis, UnsplitFlow},
    pins::{Pins, has_no_value},
    refusals::{
        has_unpinned_floats, is_computed_in_advance, may_miss_dependence, refuse_differences, refuse_product,
        refuse_unpinned,
    },
};
use crate::{
    facts::Target,
    ir::{Builder, Cfg, Inst, Marker, Math, Meaning, Op, Value},
    llvm::Opcode::*,
};

/// Selections by one condition. They are one shortcut with several results, which must all agree.
struct Group {
    condition: Condition,
    selections: Vec<Inst>,
    /// For each, the value of the shortcut and that of the general side.
    sides: Vec<[Value; 2]>,
}

/// A selection whose general side is piecewise constant, as in `sign`, or a multiple of one.
///
/// Its sides differ, but those of a product with zero agree. So `sign(x) * log1p(abs(x))` is a shortcut too.
#[derive(Clone, Copy)]
struct Jump {
    condition: Value,
    sides: [Value; 2],
}

pub fn correct_selects(builder: &mut Builder, known: &Known) {
    let (tests, layout) = (known.tests, UnsplitFlow::of(builder));
    let (mut uncorrected, mut jumps) = (FxHashMap::default(), FxHashMap::<Value, Jump>::default());
    let blocks: Vec<_> = Cfg::new(builder).returning_blocks().collect();
    for block in blocks {
        let phis = || layout.as_ref().map(|layout| PinnedPhis { layout, site: block, made: FxHashMap::default() });
        let mut open: Vec<Group> = Vec::new();
        builder.refill(block, |builder, inst| {
            let data = builder[inst].clone();
            // A group ends where one of its results is first used.
            let is_due = |group: &Group| {
                data.op.is_terminator()
                    || group.selections.iter().any(|&own| data.args.contains(&builder[own].result()))
            };
            for group in open.extract_if(.., |group| is_due(group)).collect::<Vec<_>>() {
                correct(builder, &group, known, phis(), &mut uncorrected);
            }
            builder.place(inst);
            let Some(&result) = data.results.first().filter(|&&result| is_scalar_float(builder, result)) else {
                return;
            };
            let jump = data.args.iter().enumerate().find_map(|(at, arg)| Some((at, *jumps.get(arg)?)));
            match (&data.op, jump) {
                (Op::Select(_), _) => {
                    let Some(condition) = tests.condition(builder, data.args[0]) else { return };
                    let sides = if condition.general { [2, 1] } else { [1, 2] }.map(|at| data.args[at]);
                    if is_piecewise_constant(builder, sides[1]) {
                        jumps.insert(result, Jump { condition: condition.value, sides });
                    }
                    match open.iter_mut().find(|group| group.condition.value == condition.value) {
                        Some(group) => {
                            group.selections.push(inst);
                            group.sides.push(sides);
                        }
                        None => open.push(Group { condition, selections: vec![inst], sides: vec![sides] }),
                    }
                }
                (Op::Binary(LLVMFMul, _), Some((at, jump))) => {
                    let condition = tests.condition(builder, jump.condition).expect("the condition of a selection");
                    let sides = jump.sides.map(|side| builder.binary(LLVMFMul, side, data.args[1 - at]));
                    let group = Group { condition, selections: vec![inst], sides: vec![sides] };
                    if !correct(builder, &group, known, phis(), &mut uncorrected) {
                        if Target::of(builder.module).is_none() && depends_on_callee(builder, data.args[1 - at], known)
                        {
                            refuse_product(builder, [data.args[at], data.args[1 - at]]);
                        }
                        jumps.insert(result, Jump { sides, ..jump });
                    }
                }
                (op, Some((_, jump))) if op.meaning() == Some(&Meaning::Marker(Marker::Cut)) => {
                    let sides = jump.sides.map(|side| builder.cut(side));
                    jumps.insert(result, Jump { sides, ..jump });
                }
                _ => {}
            }
        });
    }
}

/// Gives whether there was anything to correct.
fn correct(
    builder: &mut Builder,
    group: &Group,
    known: &Known,
    phis: Option<PinnedPhis>,
    uncorrected: &mut FxHashMap<Value, Value>,
) -> bool {
    let Group { condition, sides, .. } = group;
    if sides.iter().any(|&[_, general]| has_no_value(builder, condition, general)) {
        return false;
    }
    builder.origin = builder[group.selections[0]].origin;
    let aside = builder.function.add_block();
    let mut pins = Pins::new(builder, condition, known.repeatable, uncorrected, aside);
    pins.phis = phis;
    let pinned: Vec<[Value; 2]> = sides.iter().map(|pair| pair.map(|side| pins.pinned(builder, side))).collect();
    let [shortcut, general] = [0, 1].map(|side| pinned.iter().map(|pair| pair[side]).collect::<Vec<_>>());
    let formula = compare_formulas(builder, &pins, &shortcut, &general, known.is_active);
    let [own, free] = [0, 1].map(|side| sides.iter().map(|pair| pair[side]).collect::<Vec<_>>());
    if has_unpinned_floats(builder, condition, &pins, known) && has_other_inputs(builder, condition, &own, &free, known)
    {
        where_same(builder, group, |builder| refuse_unpinned(builder, condition, sides));
    }
    if may_miss_dependence(builder, condition, &[], &pins, formula, [&own, &free], known) {
        where_same(builder, group, |builder| refuse_differences(builder, condition, known));
    } else if formula != Formula::Alternative
        && let Some(is_unseen) = is_computed_in_advance(builder, condition, None, &pins, sides, known)
    {
        where_same(builder, group, |builder| {
            builder.when(is_unseen, |builder| refuse_differences(builder, condition, known));
        });
    }
    if !pins.are_used() || formula != Formula::SpecialCase {
        builder.function.blocks[aside].clear();
        return false;
    }
    let (here, is_exact) = (builder.block, condition.is_exact(builder));
    builder.block = aside;
    let (mut applies, mut terms) = (is_exact, Vec::new());
    for (pair, pinned) in sides.iter().zip(&pinned) {
        let agrees = agree(builder, pair[0], pinned[1], condition.scale(builder));
        applies = builder.binary(LLVMAnd, applies, agrees);
        let [shortcut, general] = [0, 1].map(|side| match pair[side] == pinned[side] {
            true => builder.zero(builder.ty(pair[side])),
            false => {
                let free = pins.free(builder, pair[side]);
                builder.binary(LLVMFSub, free, pinned[side])
            }
        });
        terms.push(builder.binary(LLVMFSub, general, shortcut));
    }
    for term in &mut terms {
        let zero = builder.zero(builder.ty(*term));
        *term = builder.select(applies, *term, zero);
    }

    // Cheap arithmetic stays in line, so that a loop can still be vectorised.
    let is_costly = |op: &Op| {
        op.defined_callee().is_some() || Math::of_op(op).is_some_and(|math| math.cost() > Math::Divide.cost())
    };
    builder.block = here;
    if builder.blocks[aside].iter().any(|&inst| is_costly(&builder[inst].op)) {
        let rest = builder.function.add_block();
        builder.branch(is_exact, aside, rest);
        builder.within(aside, |builder| builder.jump(rest));
        builder.block = rest;
        for term in &mut terms {
            let zero = builder.zero(builder.ty(*term));
            *term = builder.phi(builder.ty(*term), &[(aside, *term), (here, zero)]);
        }
    } else {
        for inst in std::mem::take(&mut builder.function.blocks[aside]) {
            builder.place(inst);
        }
    }
    for (&inst, term) in group.selections.iter().zip(terms) {
        let (result, plain) = (builder[inst].result(), graft_in_place(builder, inst, term));
        uncorrected.insert(result, plain);
    }
    true
}

/// Runs what `build` emits if the shortcut is taken only at this point, and its sides agree.
fn where_same(builder: &mut Builder, Group { condition, sides, .. }: &Group, build: impl FnOnce(&mut Builder)) {
    let mut applies = condition.is_exact(builder);
    for &[shortcut, general] in sides {
        let agrees = agree(builder, shortcut, general, condition.scale(builder));
        applies = builder.binary(LLVMAnd, applies, agrees);
    }
    builder.when(applies, |builder| build(builder));
}
