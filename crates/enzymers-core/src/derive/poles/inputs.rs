//! Tells apart the poles whose operands are different floats of the arguments.
//!
//! Where two poles meet, as in `1 / (1 / x + 1 / y)` at zero, the function stays zero unless both operands move. So all its
//! partial derivatives are zero if those are two inputs, and one is lost if they may be the same, as in
//! `1 / (1 / x + 2 / x)`. A pole whose operand is an input therefore has a *tag*, made of that float's offset in its array
//! and of the complement of that offset. The bitwise or of several tags shows whether their offsets differ.

use petgraph::{Direction::Incoming, graph::NodeIndex, visit::EdgeRef};

use super::flow::PoleGraph;
use crate::{
    derive::shortcuts::{array_header, split_address},
    ir::{Builder, Function, Meaning, Value},
    llvm::Opcode::*,
};

/// Where a float lies in the arguments.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Input {
    /// A constant offset.
    Fixed(i64),
    /// The sum of these offsets.
    Indexed(Vec<Value>),
}

/// Sets the floats that the arguments hold directly apart from the elements of arrays.
const INLINE: i64 = 1 << 31;

impl PoleGraph<'_> {
    /// The input that a float is a copy of, if there is one.
    pub(super) fn input_of(&self, float: NodeIndex) -> Option<Input> {
        let mut loaded = float;
        // A recursive function may pass a parameter to itself.
        for _ in 0..16 {
            let [edge] = self.graph.edges_directed(loaded, Incoming).collect::<Vec<_>>()[..] else { return None };
            edge.weight().operand.is_none().then_some(())?;
            if self.is_unwritten_argument(edge.source()) {
                return self.position_of(loaded, loaded == float);
            }
            loaded = edge.source();
        }
        None
    }

    fn is_unwritten_argument(&self, node: NodeIndex) -> bool {
        node.index() < self.argument_nodes
            && !self.activity.open_world
            && self.graph.edges_directed(node, Incoming).next().is_none()
            && self.rules.iter().all(|rule| !rule.1.contains(&node))
    }

    /// Offsets that are not constant can be used only by a pole `is_beside` the load.
    fn position_of(&self, loaded: NodeIndex, is_beside: bool) -> Option<Input> {
        let site = self.graph[loaded]?;
        let function = &self.activity.memory.program[site.function];
        let (base, offsets) = split_address(function, function.as_load(site.value)?.args[0]);
        let constant: Option<i64> = offsets.iter().map(|&offset| function.as_int(offset)).sum();
        if site.context == 0 && function.params.contains(&base) {
            return Some(Input::Fixed(INLINE + constant?));
        }
        is_first_element(function, base).then_some(())?;
        constant.map(Input::Fixed).or(is_beside.then_some(Input::Indexed(offsets)))
    }
}

fn is_first_element(function: &Function, pointer: Value) -> bool {
    let loaded = function.definition(pointer).filter(|data| data.op.meaning() == Some(&Meaning::Loaded));
    loaded.is_some_and(|data| {
        array_header(function, data.args[1]).is_some() && split_address(function, data.args[1]).1.is_empty()
    })
}

pub fn tag(builder: &mut Builder, input: &Input) -> Value {
    let offset = match input {
        &Input::Fixed(offset) => builder.word(offset),
        Input::Indexed(offsets) => offsets[1..].iter().fold(offsets[0], |sum, &one| builder.binary(LLVMAdd, sum, one)),
    };
    let (low, complement) =
        (builder.with_constant(LLVMAnd, offset, 0xffff_ffff), builder.with_constant(LLVMXor, offset, -1));
    let high = builder.with_constant(LLVMShl, complement, 32);
    builder.binary(LLVMOr, low, high)
}

/// Whether the bitwise or of tags has no two different inputs.
pub fn may_be_one_input(builder: &mut Builder, tags: Value) -> Value {
    let high = builder.with_constant(LLVMLShr, tags, 32);
    let differing = builder.binary(LLVMAnd, tags, high);
    builder.is_zero(differing)
}
