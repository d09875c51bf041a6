//! Finds where the infinity of a pole may reach an absorber without its parts, so that a slope would be *lost*.
//!
//! This is reachability in the [graph](super::flow), with no limit on the length of a path. It only chooses what the
//! derivative [watches](crate::ir::Watch) as it runs, so a path that is never taken costs a few comparisons.
//!
//! An infinity grows as a power of the pole's operand, as its logarithm, or as a normal quantile of it. Each absorber
//! has a slope for one of these, and is flat or vertical for the others: `exp(-1 / x)` loses nothing at zero.

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    graph::NodeIndex,
    visit::EdgeRef,
};
use rustc_hash::FxHashSet;

use super::flow::{Edge, FloatInContext, PoleGraph};
use crate::{
    analysis::{Activity, RuleCall, is_positive},
    ir::{Angle, Function, FunctionId, Inst, InstData, Marker, Math, Meaning, Op, Value},
};

/// A set of the ways to grow.
type Growths = u8;
const POWER: Growths = 1;
const LOGARITHM: Growths = 2;
const QUANTILE: Growths = 4;
const ANY: Growths = POWER | LOGARITHM | QUANTILE;

/// What linearisation watches. Each entry is a result.
#[derive(Default)]
pub struct Watched {
    pub poles: FxHashSet<(FunctionId, Value)>,
    /// With the position of the operand.
    pub absorbers: FxHashSet<(FunctionId, Value, usize)>,
    /// Floats that are operands of a rule, which may absorb them.
    pub handed: FxHashSet<(FunctionId, Value)>,
    /// The poles whose infinity may reach a rule through memory, in this derivative or another.
    pub noted: FxHashSet<(FunctionId, Value)>,
    /// The calls of rules that may leave the infinity of a pole in memory, where only the host can find it.
    pub rules: FxHashSet<(FunctionId, Inst)>,
    /// Products that may make the zero at a pole or at a shortcut. If a factor is zero, their mark must not pass it.
    pub masks: FxHashSet<(FunctionId, Value)>,
}

/// The operand at which a function has its pole.
pub fn pole_operand(math: Math) -> usize {
    usize::from(math == Math::Divide)
}

fn may_be_negative(function: &Function, exponent: Value) -> bool {
    let number = function.as_constant(exponent).and_then(|constant| constant.as_float());
    number.or(function.as_int(exponent).map(|whole| whole as f64)).is_none_or(|number| number < 0.0)
}

fn made_by(function: &Function, data: &InstData) -> Growths {
    use Math::*;
    let (Some(math), operands) = (Math::of_op(&data.op), Math::operands(function, data)) else { return 0 };
    match math {
        Log1p | Atanh => LOGARITHM,
        ErfInverse | ErfcInverse | NormalQuantile => QUANTILE,
        Tan(Angle::HalfTurns | Angle::Degrees) => POWER,
        _ if is_positive(function, operands[pole_operand(math)]) => 0,
        Log | Log2 | Log10 => LOGARITHM,
        Divide => POWER,
        Pow | PowInt if may_be_negative(function, operands[1]) => POWER,
        _ => 0,
    }
}

/// Whether the results come from a rule, so that only their being infinite shows a pole.
fn may_have_unseen_pole(data: &InstData) -> bool {
    matches!(data.op.meaning(), Some(Meaning::TypedRule(_) | Meaning::Marker(Marker::Pole)))
}

fn absorbed_by(function: &Function, data: &InstData, index: usize) -> Growths {
    use Math::*;
    match (Math::of_op(&data.op), index) {
        (Some(Divide), 1) | (Some(Atan | Atan2), _) => POWER,
        (Some(Pow | PowInt), 0) if may_be_negative(function, Math::operands(function, data)[1]) => POWER,
        (Some(Exp | Exp2 | Exp10 | Expm1 | Tanh), _) | (Some(Pow), 1) => LOGARITHM,
        (Some(Erf | Erfc | NormalCdf), _) => QUANTILE,
        _ if data.op.meaning() == Some(&Meaning::Marker(Marker::Absorb)) => ANY,
        _ if data.op.meaning() == Some(&Meaning::Marker(Marker::AbsorbLogarithm)) => LOGARITHM,
        _ => 0,
    }
}

/// How the result grows, if the operand at `index` grows in one way.
fn passed_by(data: &InstData, index: usize, growth: Growths) -> Growths {
    use Math::*;
    let only = |from: Growths, to: Growths| if growth == from { to } else { 0 };
    match (Math::of_op(&data.op), index) {
        (Some(Multiply), _) if data.args[0] == data.args[1] => only(POWER, POWER) | only(QUANTILE, LOGARITHM),
        (Some(Add | Subtract | Multiply | MultiplyAdd | Negate | Abs | Minimum | Maximum | Hypot | Sum), _)
        | (Some(Divide | CopySign | Ldexp), 0) => growth,
        (Some(Sqrt | Cbrt | FourthRoot | Pow | PowInt), 0) => only(POWER, POWER),
        (Some(Exp | Exp2 | Exp10 | Expm1 | Sinh | Cosh), _) | (Some(Pow), 1) => only(LOGARITHM, POWER),
        (Some(Log | Log2 | Log10 | Log1p | Asinh | Acosh), _) => only(POWER, LOGARITHM),
        (Some(_), _) => 0,
        _ if matches!(data.op.meaning(), Some(Meaning::Marker(Marker::Absorb | Marker::AbsorbLogarithm))) => 0,
        _ => growth,
    }
}

impl PoleGraph<'_> {
    fn definition(&self, vertex: NodeIndex) -> Option<(FloatInContext, &Function, &InstData)> {
        let site = self.graph[vertex]?;
        let function = &self.activity.memory.program[site.function];
        Some((site, function, function.definition(site.value)?))
    }

    fn passed_along(&self, edge: Edge, target: NodeIndex, growth: Growths) -> Growths {
        edge.operand.zip(self.definition(target)).map_or(growth, |(index, found)| passed_by(found.2, index, growth))
    }

    /// The result of each pole whose operand may have a slope at zero, and of each that a rule may hide.
    fn steep_poles(&self) -> Vec<(NodeIndex, Growths)> {
        let steep = self.find_steep();
        let pole = |(source, target, edge): (NodeIndex, NodeIndex, &Edge)| {
            let (_, function, data) = self.definition(target).filter(|_| steep[source.index()])?;
            (edge.operand? == pole_operand(Math::of_op(&data.op)?)).then(|| (target, made_by(function, data)))
        };
        let edges = self.graph.edge_references().map(|edge| (edge.source(), edge.target(), edge.weight()));
        let is_ruled = |&vertex: &NodeIndex| self.definition(vertex).is_some_and(|found| may_have_unseen_pole(found.2));
        let ruled = self.graph.node_indices().filter(is_ruled).map(|vertex| (vertex, ANY));
        edges.filter_map(pole).filter(|entry| entry.1 != 0).chain(ruled).collect()
    }

    /// Adds to `starts` what other derivatives can see, since those may have both poles and absorbers.
    fn with_outside(&self, starts: &[(NodeIndex, Growths)]) -> Vec<(NodeIndex, Growths)> {
        starts.iter().copied().chain(self.outside.iter().map(|&vertex| (vertex, ANY))).collect()
    }

    /// For each vertex, the growths that reach it from these poles, from rules and from other derivatives.
    fn reached_from(&self, poles: &[(NodeIndex, Growths)]) -> Vec<Growths> {
        let ruled = self.rule_outputs.iter().map(|output| (output.1, ANY));
        self.spread(self.with_outside(poles).into_iter().chain(ruled).collect(), Outgoing)
    }

    /// For each vertex, the growths that reach it from the `pending` ones, or those with which it reaches them.
    fn spread(&self, mut pending: Vec<(NodeIndex, Growths)>, direction: Direction) -> Vec<Growths> {
        let mut found = vec![0; self.graph.node_count()];
        if self.shared.is_some() {
            return vec![ANY; found.len()];
        }
        while let Some((vertex, growths)) = pending.pop() {
            let new = growths & !found[vertex.index()];
            found[vertex.index()] |= new;
            for edge in self.graph.edges_directed(vertex, direction).filter(|_| new != 0) {
                for growth in [POWER, LOGARITHM, QUANTILE] {
                    let passed = self.passed_along(*edge.weight(), edge.target(), growth);
                    match direction {
                        Outgoing if new & growth != 0 => pending.push((edge.target(), passed)),
                        Incoming if new & passed != 0 => pending.push((edge.source(), growth)),
                        _ => {}
                    }
                }
            }
        }
        found
    }

    /// Adds a vertex for each call of a rule, which may pass an infinity from any operand to any result. Planning must
    /// not see these.
    fn connect_rules(&mut self) {
        for (operands, results) in &self.rules {
            let call = self.graph.add_node(None);
            operands.iter().for_each(|&operand| _ = self.graph.add_edge(operand, call, Edge::default()));
            results.iter().for_each(|&result| _ = self.graph.add_edge(call, result, Edge::default()));
        }
    }

    /// Tells the plans which functions may mix a lost infinity into those that have parts.
    pub(super) fn note_lost_operands(&mut self) {
        self.connect_rules();
        let poles = self.steep_poles();
        let reached = self.reached_from(&poles);
        let is_lost = |vertex: &NodeIndex| reached[vertex.index()] != 0 && !self.carriers.contains(vertex);
        let operands = self.carriers.iter().flat_map(|&carrier| self.graph.edges_directed(carrier, Incoming));
        let passes = |edge: &petgraph::graph::EdgeReference<Edge>| edge.weight().lengths != [None; 2];
        let mut mixed: Vec<NodeIndex> = operands.filter(passes).map(|edge| edge.source()).filter(is_lost).collect();
        let unfollowed = poles.iter().map(|pole| pole.0).filter(|pole| !self.followed.contains(pole));
        mixed.extend(unfollowed.filter(|pole| self.carriers.contains(pole)));
        for site in mixed.into_iter().filter_map(|vertex| self.graph[vertex]) {
            self.contexts[site.context].plans.entry(site.function).or_default().has_lost_operands = true;
        }
    }

    /// The products, and the functions that underflow, from which a zero can come to these vertices. With `through_sums`
    /// it may be a sum of zeros, such as a norm, but only up to the first product.
    fn find_masks(&self, ends: Vec<NodeIndex>, through_sums: bool) -> FxHashSet<(FunctionId, Value)> {
        use Math::*;
        let mut pending: Vec<(NodeIndex, bool)> = ends.into_iter().map(|vertex| (vertex, through_sums)).collect();
        let is_scaling = |(_, function, data): (_, &Function, &InstData)| {
            function.as_constant(data.args[1]).is_some_and(|it| !it.is_zero())
        };
        let (mut seen, mut masks) = (FxHashSet::default(), FxHashSet::default());
        while let Some((vertex, through_sums)) = pending.pop() {
            let found = self.definition(vertex).and_then(|(site, _, data)| Some((site, Math::of_op(&data.op)?)));
            let (is_mask, goes_on) = match found.map(|found| found.1) {
                Some(Negate) | None => (false, true),
                Some(Multiply) if self.definition(vertex).is_some_and(is_scaling) => (false, true),
                Some(Abs) => (through_sums, !through_sums),
                Some(Multiply | Divide) => (true, true),
                Some(Exp) => (true, !through_sums),
                Some(Add | Subtract | Sum | Sqrt | Maximum) => (false, through_sums),
                Some(MultiplyAdd | Hypot) => (through_sums, false),
                Some(_) => (false, false),
            };
            if seen.insert((vertex, through_sums)) {
                masks.extend(found.filter(|_| is_mask).map(|(site, _)| (site.function, site.value)));
                let is_addend = |edge: &Edge| through_sums && edge.operand == Some(2);
                let edges = self.graph.edges_directed(vertex, Incoming);
                let next = edges.filter(|edge| goes_on || is_addend(edge.weight()));
                pending
                    .extend(next.map(|edge| (edge.source(), through_sums && (!is_mask || is_addend(edge.weight())))));
            }
        }
        masks
    }
}

/// Whether an instruction may make, absorb or hand on an infinity, or mark an adjoint.
fn is_involved(function: &Function, data: &InstData) -> bool {
    let variables = Math::operands(function, data).iter().enumerate();
    let mut variables = variables.filter(|entry| function.as_constant(*entry.1).is_none());
    let pole = Math::of_op(&data.op).map(pole_operand);
    RuleCall::of(function, data).is_some()
        || matches!(data.op.meaning(), Some(Meaning::Marker(Marker::Hidden | Marker::Matched | Marker::Pole)))
        || matches!(data.op, Op::Call(_) | Op::Binary(..))
            && variables.any(|(index, _)| {
                absorbed_by(function, data, index) != 0 || Some(index) == pole && made_by(function, data) != 0
            })
}

/// `is_called` says that another derivative passes the root's arguments and takes its results.
pub fn find_watched(activity: &Activity, root: FunctionId, is_called: bool) -> Watched {
    let (program, mut watched) = (activity.memory.program, Watched::default());
    let is_needed = |function: &Function| function.all_insts().any(|inst| is_involved(function, &function[inst]));
    if !activity.open_world && !program.values().any(is_needed) {
        return watched;
    }
    let mut flow = PoleGraph::new(activity, root, is_called);
    flow.connect_rules();
    let poles = flow.steep_poles();
    let (reached, mut ends, mut followed) = (flow.reached_from(&poles), Vec::new(), Vec::new());
    for edge in flow.graph.edge_references() {
        let Some(((site, function, data), index)) = flow.definition(edge.target()).zip(edge.weight().operand) else {
            continue;
        };
        let growths = absorbed_by(function, data, index) & reached[edge.source().index()];
        let operand = flow.definition(edge.source()).and_then(|found| found.2.op.meaning());
        if operand == Some(&Meaning::Marker(Marker::Followed)) {
            followed.push((edge.source(), growths));
        } else if growths != 0 {
            watched.absorbers.insert((site.function, site.value, index));
            ends.push((edge.source(), growths));
        }
    }
    let mut in_memory = if activity.open_world { flow.with_outside(&[]) } else { Vec::new() };
    for &operand in flow.rules.iter().flat_map(|rule| &rule.0).filter(|operand| reached[operand.index()] != 0) {
        match flow.graph[operand] {
            Some(site) => _ = watched.handed.insert((site.function, site.value)),
            None => in_memory.push((operand, ANY)),
        }
        ends.push((operand, ANY));
    }
    let noted = flow.spread(in_memory, Incoming);
    let [lost, followed] = [ends, followed].map(|ends| flow.spread(flow.with_outside(&ends), Incoming));
    watched.rules.extend(flow.rule_outputs.iter().filter(|output| lost[output.1.index()] != 0).map(|output| output.0));
    let mut zeros = flow.outside.clone();
    for (pole, growths) in poles {
        let (site, _, data) = flow.definition(pole).expect("the result of an instruction");
        if lost[pole.index()] & growths != 0 {
            watched.poles.insert((site.function, site.value));
        }
        if noted[pole.index()] & growths != 0 {
            watched.noted.insert((site.function, site.value));
        }
        if (lost[pole.index()] | followed[pole.index()]) & growths != 0 {
            let operands = flow.graph.edges_directed(pole, Incoming);
            let index = Some(Math::of_op(&data.op).map_or(0, pole_operand));
            zeros.extend(operands.filter(|edge| edge.weight().operand == index).map(|edge| edge.source()));
        }
    }
    let masks = &flow.find_masks(zeros, false) | &flow.find_masks(flow.tested.clone(), true);
    Watched { masks, ..watched }
}
