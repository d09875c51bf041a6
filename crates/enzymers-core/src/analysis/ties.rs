//! Chooses the one-sided derivative that `abs`, `min` and `max` take at a tie.
//!
//! These functions have a *kink* where their operand is zero or their two operands are equal. A smooth function may be
//! written with kinks that cancel, and its derivative is then right only if they all choose the same side. By default
//! each takes the mean of both sides, which is always consistent. But a comparison or a sign bit in the program has
//! taken one side already, so a kink in the same [difference](super::differences) must follow it:
//!
//! ```text
//! t = exp(-abs(x))                              ; abs must have slope 1 at x = 0,
//! y = select(x >= 0, 1 / (1 + t), t / (1 + t))  ; because this test treats 0 as positive
//! ```
//!
//! The comparison may be in another function, or may test a copy of the float in memory. So floats are put into
//! equivalence *classes*, which are the connected components of a graph. The graph joins a float to the memory that it
//! is loaded from or stored to, and an argument to its parameter. A kink without a comparison of its own follows those
//! of its class, if they agree. A class that is too large does no harm, since all its kinks still take one side.
//!
//! A search or a stable sort ranks equal elements by their position: `argmax` counts the first as the largest, and
//! `sortperm` the last. A kink between elements in memory of the same class follows that [ranking](Rankings). So does a
//! sort that only moves floats, which asks for it with a marker.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Memory,
    differences::{Difference, Differences},
    is_bit_cast,
};
use crate::ir::{Angle, Cfg, Function, FunctionId, InstData, Marker, Math, Meaning, Op, Value, Values};

/// Which sign a tie counts as having. The tied quantity is the operand of `abs`, or the first operand of `min` or `max`
/// minus the second.
#[derive(Clone, Debug, PartialEq)]
pub enum TieBreak {
    /// The sign of a sum of products, which is evaluated at run time. Each term has whether it is added or subtracted,
    /// and the factors whose signs are multiplied. An empty product is one.
    Products(Vec<(bool, Values)>),
    /// The sign bit of the zero, because the program reads that bit.
    SignBit,
    /// For [`Marker::RanksFirstHigher`], that the answer is yes.
    FirstIsHigher,
}

/// How the program's comparisons of one difference treat zero.
#[derive(Clone, Copy, Default)]
pub struct Tests {
    pub as_positive: bool,
    pub as_negative: bool,
    by_sign_bit: bool,
}

impl Tests {
    /// The comparisons of each difference in a function. One that only guards a throw does not count.
    pub fn find(function: &Function, cfg: &Cfg, differences: &Differences) -> FxHashMap<Difference, Self> {
        let insts = || cfg.returning_insts(function).map(|inst| &function[inst]);
        let mut decisive = EntitySet::new();
        for data in insts().filter(|data| data.op.targets().iter().all(|&target| cfg.can_return(target))) {
            for &arg in &data.args {
                decisive.insert(arg);
            }
        }
        let mut found: FxHashMap<Difference, Self> = FxHashMap::default();
        for data in insts().filter(|data| data.results.iter().any(|&result| decisive.contains(result))) {
            let signed = sign_source(function, data);
            let cancelled = || differences.between(cancelling_sum(function, signed?)?, None);
            if let Some((difference, positive)) = differences.ordered_by(data).or_else(cancelled) {
                let tests = found.entry(difference).or_default();
                *(if positive { &mut tests.as_positive } else { &mut tests.as_negative }) = true;
            } else if let Some((difference, _)) = signed.and_then(|signed| differences.between(signed, None)) {
                found.entry(difference).or_default().by_sign_bit = true;
            }
        }
        found
    }

    /// Comparisons that disagree are later made to agree on the positive side.
    fn tie_break(self, same_sign: bool) -> Option<TieBreak> {
        if self.by_sign_bit {
            return Some(TieBreak::SignBit);
        }
        (self.as_positive || self.as_negative)
            .then(|| TieBreak::Products(vec![(self.as_positive == same_sign, Values::new())]))
    }
}

/// The float whose sign bit an instruction may read.
fn sign_source(function: &Function, data: &InstData) -> Option<Value> {
    if Math::of_op(&data.op) == Some(Math::CopySign) {
        // `false * x` only chooses between two zeros.
        let operands = Math::operands(function, data);
        let is_zero = function.as_constant(operands[0]).is_some_and(|constant| constant.is_zero());
        return (!is_zero).then_some(operands[1]);
    }
    data.args.first().copied().filter(|&arg| is_bit_cast(data) && function.ty(arg).is_float())
}

/// The value, if it is a sum or a difference. Such a value is `+0.0` where it cancels, so reading its sign bit is the
/// same as comparing it by `>= 0`.
fn cancelling_sum(function: &Function, value: Value) -> Option<Value> {
    matches!(Math::of_op(&function.definition(value)?.op)?, Math::Add | Math::Subtract).then_some(value)
}

fn is_kink(data: &InstData) -> bool {
    Math::of_op(&data.op).is_some_and(Math::has_tie)
}

/// If an instruction asks for a ranking, the class that it asks about.
fn asked_about(id: FunctionId, differences: &Differences, data: &InstData) -> Option<Vertex> {
    (data.op.meaning() == Some(&Meaning::Marker(Marker::RanksFirstHigher))).then_some(())?;
    Some(Vertex::Difference(id, differences.between(data.args[0], None)?.0))
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Vertex {
    Difference(FunctionId, Difference),
    Result(FunctionId, usize),
    /// A node of an SCC's points-to graph.
    Memory(usize, usize),
}

/// The graph whose components are the classes. An edge says whether its ends have the same sign or opposite signs.
#[derive(Default)]
struct Classes(FxHashMap<Vertex, Vec<(Vertex, bool)>>);

impl Classes {
    fn join(&mut self, one: Option<(Vertex, bool)>, other: Option<(Vertex, bool)>) {
        if let Some(((one, one_sign), (other, other_sign))) = one.zip(other) {
            self.0.entry(one.clone()).or_default().push((other.clone(), one_sign == other_sign));
            self.0.entry(other).or_default().push((one, one_sign == other_sign));
        }
    }

    fn add_function(&mut self, memory: &Memory, differences: &[Differences], id: FunctionId) {
        let function = &memory.program[id];
        let float = |id: FunctionId, value: Value| {
            let is_float = memory.program[id].ty(value).is_float();
            let (difference, sign) = is_float.then(|| differences[id.as_u32() as usize].between(value, None))??;
            Some((Vertex::Difference(id, difference), sign))
        };
        let node = |id: FunctionId, node: Option<usize>| Some((Vertex::Memory(memory.scc_of(id), node?), true));
        for inst in memory.cfgs[id].returning_insts(function) {
            let (data, args) = (&function[inst], &function[inst].args);
            match data.op {
                Op::Load(_) => self.join(float(id, data.result()), node(id, memory.node(id, args[0]))),
                Op::Store(_) => self.join(float(id, args[0]), node(id, memory.node(id, args[1]))),
                Op::Return => {
                    for (index, &arg) in args.iter().enumerate() {
                        self.join(float(id, arg), Some((Vertex::Result(id, index), true)));
                    }
                }
                _ => {}
            }
            let Some(callee) = data.op.defined_callee() else { continue };
            for (&arg, &param) in args.iter().zip(&memory.program[callee].params) {
                self.join(float(id, arg), float(callee, param));
            }
            for (index, &result) in data.results.iter().enumerate() {
                self.join(float(id, result), Some((Vertex::Result(callee, index), true)));
            }
            for (inner, outer) in memory.call_nodes(id, inst).into_iter().flatten().enumerate() {
                self.join(node(id, Some(outer)), node(callee, Some(inner)));
            }
        }
    }

    /// All members of the classes of these vertices.
    fn members(&self, mut pending: Vec<Vertex>) -> FxHashSet<Vertex> {
        let mut found = FxHashSet::default();
        while let Some(vertex) = pending.pop() {
            if found.insert(vertex.clone()) {
                pending.extend(self.0.get(&vertex).into_iter().flatten().map(|edge| edge.0.clone()));
            }
        }
        found
    }

    /// Does what [`Self::spread`] does for the `kinks` at another value than zero, as of `abs(x - 1)` beside `x >= 1`.
    fn spread_thresholds(&self, tests: &mut FxHashMap<Vertex, Tests>, kinks: &[Vertex]) {
        let split = |vertex: &Vertex| {
            let Vertex::Difference(id, difference) = vertex else { return None };
            let (rest, constant) = difference.split_constant();
            (constant != 0).then_some((constant, Vertex::Difference(*id, rest)))
        };
        let wanted: FxHashSet<u64> = kinks.iter().filter_map(split).map(|entry| entry.0).collect();
        let mut by_threshold = FxHashMap::<u64, FxHashMap<Vertex, Tests>>::default();
        for (vertex, &own) in tests.iter() {
            if let Some((constant, rest)) = split(vertex).filter(|entry| wanted.contains(&entry.0)) {
                by_threshold.entry(constant).or_default().insert(rest, own);
            }
        }
        by_threshold.values_mut().for_each(|tests| self.spread(tests));
        for kink in kinks {
            if let Some(&found) = split(kink).and_then(|(constant, rest)| by_threshold.get(&constant)?.get(&rest)) {
                tests.entry(kink.clone()).or_insert(found);
            }
        }
    }

    /// Where the comparisons of a class agree on a side, gives that side to the members that have no comparison.
    fn spread(&self, tests: &mut FxHashMap<Vertex, Tests>) {
        let mut signs: FxHashMap<&Vertex, bool> = FxHashMap::default();
        // A class may hold both a float and its negative. The shortest path from a comparison then says which is which.
        let tested: Vec<&Vertex> = self.0.keys().filter(|vertex| tests.contains_key(vertex)).collect();
        for start in tested {
            if signs.contains_key(start) {
                continue;
            }
            signs.insert(start, true);
            let (mut members, mut next, mut all) = (vec![start], 0, Tests::default());
            let oriented = |tests: Tests, same_sign: bool| match same_sign {
                true => tests,
                false => Tests { as_positive: tests.as_negative, as_negative: tests.as_positive, ..tests },
            };
            while let Some(&vertex) = members.get(next) {
                let (sign, own) = (signs[vertex], tests.get(vertex).copied().unwrap_or_default());
                all.as_positive |= oriented(own, sign).as_positive;
                all.as_negative |= oriented(own, sign).as_negative;
                all.by_sign_bit |= own.by_sign_bit;
                for (neighbour, same_sign) in &self.0[vertex] {
                    signs.entry(neighbour).or_insert_with(|| {
                        members.push(neighbour);
                        sign == *same_sign
                    });
                }
                next += 1;
            }
            if !(all.as_positive && all.as_negative) {
                for vertex in members {
                    tests.entry(vertex.clone()).or_insert(oriented(all, signs[vertex]));
                }
            }
        }
    }
}

/// If the operands are a phi and a loaded element, as in one step of a search or a running maximum, the memory of that
/// element.
fn scanned_memory(memory: &Memory, id: FunctionId, operands: &[Value]) -> Option<Vertex> {
    let definitions = || operands.iter().filter_map(|&operand| memory.program[id].definition(operand));
    definitions().find(|data| matches!(data.op, Op::Phi(_)))?;
    let load = operands.iter().find_map(|&operand| memory.program[id].as_load(operand))?;
    Some(Vertex::Memory(memory.scc_of(id), memory.node(id, load.args[0])?))
}

/// How many operations are followed from an address to its index, and from an index to its next value.
const DEEPEST_INDEX: usize = 6;

/// How the loops that compare each element with an earlier one rank equal elements.
struct Rankings {
    /// The members of the classes that any such comparison reads.
    searched: FxHashSet<Vertex>,
    /// Those of the classes in which one counts a later element as smaller, and those in which one counts it as larger.
    ranked: [FxHashSet<Vertex>; 2],
    /// Those of the classes whose ranking a sort asks for.
    sorted: FxHashSet<Vertex>,
}

impl Rankings {
    fn find(memory: &Memory, differences: &[Differences], classes: &Classes) -> Self {
        let (mut searched, mut sorted, mut ranked) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
        for (id, function) in memory.program.iter() {
            let (cfg, differences) = (&memory.cfgs[id], &differences[id.as_u32() as usize]);
            let insts = || cfg.returning_insts(function).map(|inst| &function[inst]);
            sorted.extend(insts().filter_map(|data| asked_about(id, differences, data)));
            for data in insts().filter(|data| matches!(data.op, Op::CompareFloats(..))) {
                let ranking = || {
                    let carried = data.args.iter().position(|&arg| next_value(function, cfg, arg).is_some());
                    let earlier =
                        carried.or_else(|| data.args.iter().position(|&arg| is_at_kept_index(function, cfg, arg)))?;
                    let later = data.args[1 - earlier];
                    let address = function.as_load(later)?.args[0];
                    let same_sign = differences.between(later, Some(data.args[earlier]))?.1;
                    Some((memory.node(id, address)?, differences.ordered_by(data)?.1 == same_sign))
                };
                if let Some((node, later_is_larger)) = ranking() {
                    ranked[usize::from(later_is_larger)].push(Vertex::Memory(memory.scc_of(id), node));
                }
                searched.extend(scanned_memory(memory, id, &data.args));
            }
        }
        searched.extend(ranked.concat().into_iter().chain(sorted.clone()));
        let (searched, sorted) = (classes.members(searched), classes.members(sorted));
        Self { searched, sorted, ranked: ranked.map(|nodes| classes.members(nodes)) }
    }

    /// Whether the later of two equal elements counts as the larger, if the comparisons agree on that.
    fn later_is_larger(&self, node: &Vertex) -> Option<bool> {
        let [smaller, larger] = [0, 1].map(|at| self.ranked[at].contains(node));
        (smaller != larger).then_some(larger).or((!smaller && self.sorted.contains(node)).then_some(true))
    }

    /// The side of a difference of two elements at known positions of one array.
    fn of_pair(&self, memory: &Memory, id: FunctionId, difference: &Difference) -> Option<Tests> {
        let [left, right] = difference.as_pair()?.map(|value| positions(&memory.program[id], value, DEEPEST_INDEX));
        let ((array, left), (_, right)) = left.zip(right).filter(|(left, right)| left.0 == right.0)?;
        let is_later = left[0] > right[1];
        (is_later || left[1] < right[0]).then_some(())?;
        let node = Vertex::Memory(memory.scc_of(id), memory.node(id, array)?);
        let as_positive = self.later_is_larger(&node)? == is_later;
        Some(Tests { as_positive, as_negative: !as_positive, by_sign_bit: false })
    }
}

/// For an element at a known position, or an extremum of such elements: their array, and their first and last offsets.
fn positions(function: &Function, value: Value, depth: usize) -> Option<(Value, [i64; 2])> {
    let data = function.definition(value)?;
    if depth > 0 && matches!(Math::of_op(&data.op), Some(Math::Minimum | Math::Maximum)) {
        let [left, right] = [0, 1].map(|at| positions(function, Math::operands(function, data)[at], depth - 1));
        let ((array, left), (_, right)) = left.zip(right).filter(|(left, right)| left.0 == right.0)?;
        return Some((array, [left[0].min(right[0]), left[1].max(right[1])]));
    }
    let (mut base, mut bytes) = (function.as_load(value)?.args[0], 0);
    while let Some(data) = function.definition(base).filter(|data| matches!(data.op, Op::Offset { .. })) {
        let Some(step) = function.as_int(data.args[1]) else { break };
        (base, bytes) = (data.args[0], step.wrapping_add(bytes));
    }
    Some((base, [bytes; 2]))
}

/// For a phi in the header of a loop, its value in the next iteration.
fn next_value(function: &Function, cfg: &Cfg, value: Value) -> Option<Value> {
    let phi = function.definition(value)?;
    phi.incoming().find(|&(from, _)| cfg.dominates(phi.block, from)).map(|edge| edge.1)
}

/// Whether a float is loaded by an index that a loop may keep from one iteration to the next, as a search keeps its
/// best.
fn is_at_kept_index(function: &Function, cfg: &Cfg, value: Value) -> bool {
    // Whether `is_wanted` holds for `start`, or for an operand that is reached through instructions that it `follows`.
    let reaches = |start: Value, follows: fn(&Op) -> bool, is_wanted: &dyn Fn(Value) -> bool| {
        let operands = |values: &Values| {
            let definitions = values.iter().filter_map(|&value| function.definition(value));
            Some(definitions.filter(|data| follows(&data.op)).flat_map(|data| data.args.clone()).collect())
        };
        std::iter::successors(Some(Values::from_slice(&[start])), operands).take(DEEPEST_INDEX).flatten().any(is_wanted)
    };
    let is_kept = |index: Value| {
        let next = next_value(function, cfg, index).filter(|_| !function.ty(index).is_pointer());
        next.is_some_and(|next| reaches(next, |op| matches!(op, Op::Select(_) | Op::Phi(_)), &|value| value == index))
    };
    let load = function.as_load(value);
    load.is_some_and(|load| reaches(load.args[0], |op| matches!(op, Op::Offset { .. } | Op::Binary(..)), &is_kept))
}

/// How the kinks of a program break their ties, by their results. The others take the mean of both sides.
pub fn find_tie_breaks(memory: &Memory) -> FxHashMap<(FunctionId, Value), TieBreak> {
    let program = memory.program;
    let insts = |id: FunctionId| memory.cfgs[id].returning_insts(&program[id]).map(move |inst| &program[id][inst]);
    let functions = || memory.sccs.iter().flat_map(|scc| scc.members.iter().copied());
    let mut found = FxHashMap::default();
    let asks = |data: &InstData| data.op.meaning() == Some(&Meaning::Marker(Marker::RanksFirstHigher));
    if !functions().flat_map(insts).any(|data| is_kink(data) || asks(data)) {
        return found;
    }
    let differences: Vec<_> =
        program.iter().map(|(id, function)| Differences::find(function, &memory.cfgs[id])).collect();
    let (mut classes, mut tests) = (Classes::default(), FxHashMap::default());
    for id in functions() {
        classes.add_function(memory, &differences, id);
        for (difference, own) in Tests::find(&program[id], &memory.cfgs[id], &differences[id.as_u32() as usize]) {
            tests.insert(Vertex::Difference(id, difference), own);
        }
    }
    let (rankings, mut kinks) = (Rankings::find(memory, &differences, &classes), Vec::new());
    for (id, data) in functions().flat_map(|id| insts(id).filter(|data| is_kink(data)).map(move |data| (id, data))) {
        let operands = Math::operands(&program[id], data);
        let tied = differences[id.as_u32() as usize].between(operands[0], operands.get(1).copied());
        let Some((difference, _)) = tied else { continue };
        if let Some(ranked) = rankings.of_pair(memory, id, &difference) {
            tests.entry(Vertex::Difference(id, difference.clone())).or_insert(ranked);
        }
        kinks.push(Vertex::Difference(id, difference));
    }
    classes.spread(&mut tests);
    classes.spread_thresholds(&mut tests, &kinks);
    for id in functions() {
        for data in insts(id) {
            let class = asked_about(id, &differences[id.as_u32() as usize], data);
            if class.is_some_and(|class| rankings.later_is_larger(&class) == Some(false)) {
                found.insert((id, data.result()), TieBreak::FirstIsHigher);
            }
        }
        let kinks = insts(id).filter(|data| is_kink(data));
        let mut scanned = kinks.filter_map(|data| scanned_memory(memory, id, Math::operands(&program[id], data)));
        let searched = scanned.find(|node| rankings.searched.contains(node));
        let search =
            Search { id, function: &program[id], differences: &differences[id.as_u32() as usize], tests: &tests };
        for data in insts(id).filter(|data| is_kink(data)) {
            let operands = Math::operands(&program[id], data);
            if let Some(tie_break) = search.tie_break(operands[0], operands.get(1).copied(), Search::DEEPEST) {
                found.insert((id, data.result()), tie_break);
            } else if let (Some(node), &[first, second]) = (&searched, operands) {
                // Searches that disagree, as `argmax` and `argmin` do, each take the first element.
                let is_minimum = Math::of_op(&data.op) == Some(Math::Minimum);
                let first_is_later = program[id].as_load(first).is_some()
                    && program[id].definition(second).is_some_and(|data| matches!(data.op, Op::Phi(_)));
                let first_is_larger = rankings.later_is_larger(node).unwrap_or(is_minimum) == first_is_later;
                found.insert((id, data.result()), TieBreak::Products(vec![(first_is_larger, Values::new())]));
            }
        }
    }
    found
}

struct Search<'a> {
    id: FunctionId,
    function: &'a Function,
    differences: &'a Differences<'a>,
    tests: &'a FxHashMap<Vertex, Tests>,
}

impl Search<'_> {
    const DEEPEST: usize = 3;

    /// The tie break for `left - right`. If the program does not test that difference, it may test an operand with a
    /// related sign: a factor of a product, or the argument of an increasing function such as `tanh`.
    fn tie_break(&self, left: Value, right: Option<Value>, depth: usize) -> Option<TieBreak> {
        use Math::*;
        let (difference, same_sign) = self.differences.between(left, right)?;
        let threshold = difference.as_threshold();
        let tests = self.tests.get(&Vertex::Difference(self.id, difference));
        if let Some(found) = tests.and_then(|tests| tests.tie_break(same_sign)) {
            return Some(found);
        }
        let (value, threshold) = threshold.filter(|_| depth > 0)?;
        let data = self.function.definition(value)?;
        let through = |operand: Value, factor: Option<Value>| {
            let mut found = self.tie_break(operand, None, depth - 1)?;
            if let TieBreak::Products(terms) = &mut found {
                for (positive, factors) in terms {
                    *positive = *positive == same_sign;
                    factors.extend(factor);
                }
            }
            Some(found)
        };
        let operands = Math::operands(self.function, data);
        match Math::of_op(&data.op)? {
            Exp | Exp2 | Exp10 if threshold == 1.0 => through(operands[0], None),
            _ if threshold != 0.0 => None,
            Multiply => match [0, 1].map(|at| through(operands[at], Some(operands[1 - at]))) {
                [Some(TieBreak::Products(first)), Some(TieBreak::Products(second))] => {
                    Some(TieBreak::Products([first, second].concat()))
                }
                [first, second] => first.or(second),
            },
            Divide => through(operands[0], Some(operands[1])),
            Sin(Angle::Radians) | Tan(Angle::Radians) | Asin | Atan | Sinh | Tanh | Asinh | Atanh | Expm1 | Log1p
            | Erf => through(operands[0], None),
            _ => None,
        }
    }
}
