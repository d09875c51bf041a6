//! Outlining: moves regions of a very long function into functions of their own.
//!
//! Planning the tape takes time that is quadratic in the length of a function, and so does LLVM's work on the values
//! that live from one sweep to the other. Generated code can be long enough for that to matter.
//!
//! A region is a run of blocks in reverse postorder with a single entry and, throws apart, a single exit. The values
//! that it uses become parameters, and those that later code uses become results:
//!
//! ```text
//! b1: u = fmul x, y                    b1: v = call f_part(x, y)
//! b2: v = sin u              =>            jump b3
//! b3: w = fadd v, x                    b3: w = fadd v, x
//! ```
//!
//! Regions are chosen greedily, and each has at least [`PIECE`] instructions. None may cut a `GC.@preserve`, pass the
//! bits of a float as an integer, or return an address on the stack or inside an object. A function with a `try` block
//! is not split.
//!
//! Julia makes a stack slot a root only in a function that both owns it and puts objects in it. So a slot that a region
//! fills with objects moves into the new function, and no other code may use it.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{open_handlers::has_handlers, split_pointer_phis};
use crate::{
    Error,
    analysis::FloatBits,
    facts::abi::space,
    ir::{Block, Builder, Cfg, Function, Inst, InstData, Meaning, Op, Program, Value, Values},
    llvm::{Module, Position, Type},
};

// In instructions.
const LONGEST_FUNCTION: usize = 6000;
const PIECE: usize = 1500;
const LONGEST_BLOCK: usize = PIECE / 4;
/// An object is not valid until it is filled in, so no block is cut this soon after an allocation.
const INITIALISATION: usize = 64;
/// How many exits are tried for a region before its entry is given up.
const MOST_ATTEMPTS: usize = 8;

pub fn split_long_functions(program: &mut Program, module: &Module) -> Result<(), Error> {
    for id in program.keys() {
        if program[id].all_insts().count() <= LONGEST_FUNCTION || has_handlers(&program[id]) {
            continue;
        }
        let mut function = std::mem::take(&mut program[id]);
        split_pointer_phis(&mut function, module)?;
        cut_blocks(&mut Builder::new(&mut function, module));
        localise_addresses(&mut function, module);
        let (outliner, mut replacements) = (Outliner::of(&function), FxHashMap::default());
        for region in outliner.regions(&function, module) {
            let (piece, inputs) = outliner.extract(&function, &region, module);
            let (builder, types) = (&mut Builder::new(&mut function, module), piece.result_types.clone());
            let blocks = &outliner.order[region.positions.clone()];
            for &block in blocks {
                builder.function.blocks[block].clear();
            }
            builder.block = blocks[0];
            replacements.extend(region.outputs.into_iter().zip(builder.call(program.push(piece), &inputs, &types)));
            builder.jump(outliner.order[region.positions.end]);
        }
        function.replace_values(&replacements);
        remove_unreached(&mut function);
        program[id] = function;
    }
    Ok(())
}

/// Splits blocks so that there are places for a region to start, which are blocks with one predecessor and no phis.
fn cut_blocks(builder: &mut Builder) {
    for block in builder.blocks.keys() {
        let (mut follows_phi, mut since_allocation) = (false, usize::MAX);
        builder.refill(block, |builder, inst| {
            let data = &builder[inst];
            let is_phi = matches!(data.op, Op::Phi(_));
            let is_arithmetic = data.op.is_pure() && data.results.iter().any(|&result| builder.ty(result).is_float());
            let allocates = matches!(data.op.meaning(), Some(Meaning::Allocate | Meaning::AllocateMemory));
            since_allocation = if allocates { 0 } else { since_allocation.saturating_add(1) };
            let is_long = builder.blocks[builder.block].len() >= LONGEST_BLOCK;
            if follows_phi && !is_phi || is_long && is_arithmetic && since_allocation > INITIALISATION {
                builder.continue_in_new_block();
            }
            follows_phi = is_phi;
            builder.place(inst);
        });
    }
}

/// Rematerialises derived addresses and constant objects in each block that uses them, since a region could not return
/// them.
fn localise_addresses(function: &mut Function, module: &Module) {
    fn local(builder: &mut Builder, copies: &mut FxHashMap<(Block, Value), Value>, value: Value) -> Value {
        let is_address = |data: &&InstData| {
            builder.ty(value).is_pointer()
                && (matches!(data.op, Op::Offset { .. } | Op::Cast(_))
                    || matches!(data.op.meaning(), Some(Meaning::Loaded | Meaning::Address | Meaning::Object(_))))
        };
        let Some(data) = builder.definition(value).filter(is_address).filter(|data| data.block != builder.block) else {
            return value;
        };
        if let Some(&copy) = copies.get(&(builder.block, value)) {
            return copy;
        }
        let data = data.clone();
        let args: Values = data.args.iter().map(|&arg| local(builder, copies, arg)).collect();
        builder.origin = data.origin;
        let copy = builder.value(data.op, &args, builder.ty(value));
        copies.insert((builder.block, value), copy);
        copy
    }
    let mut copies = FxHashMap::default();
    function.rewrite(module, Cfg::reverse_postorder(function), |builder, inst| {
        if !matches!(builder[inst].op, Op::Phi(_)) {
            let args = builder[inst].args.clone();
            builder.function[inst].args = args.into_iter().map(|arg| local(builder, &mut copies, arg)).collect();
        }
        None
    });
    function.remove_dead_code(|function, inst| {
        let data = &function[inst];
        data.op.is_pure() && data.results.iter().any(|&result| function.ty(result).is_pointer())
    });
}

/// Empties the blocks that only the regions led to, and takes their edges out of phis.
fn remove_unreached(function: &mut Function) {
    let cfg = Cfg::new(function);
    let reached: FxHashSet<Block> = cfg.order.iter().copied().collect();
    for block in function.blocks.keys() {
        if !reached.contains(&block) {
            function.blocks[block].clear();
        }
        for phi in function.phis(block) {
            let gone =
                function[phi].incoming().map(|edge| edge.0).filter(|from| !cfg.predecessors[block].contains(from));
            for from in gone.collect::<Vec<_>>() {
                function.take_incoming(phi, from);
            }
        }
    }
}

fn clears(function: &Function, data: &InstData) -> bool {
    let is_zero = |value: Value| function.as_constant(value).is_some_and(|constant| constant == constant.ty().zero());
    matches!(data.op, Op::Store(_)) && is_zero(data.args[0])
        || data.op.meaning() == Some(&Meaning::Fill) && is_zero(data.args[1])
}

/// The addresses at which an instruction stores objects. For a call those are its `sret`, and the list of roots that
/// follows if the result has other data too.
fn object_destinations<'a>(function: &Function, data: &'a InstData, module: &Module) -> &'a [Value] {
    let is_object = |ty: Type| ty.address_space() == Some(space::OBJECT);
    match &data.op {
        Op::Store(_) if is_object(function.ty(data.args[0])) => &data.args[1..],
        Op::Call(call) => {
            let returned = call.template.and_then(|call| call.attribute(Position::Parameter(0), "sret")?.ty());
            let leaves = returned.map(|ty| module.data_layout().leaves(ty)).unwrap_or_default();
            match leaves.iter().filter(|leaf| is_object(leaf.1)).count() {
                0 => &[],
                count => &data.args[..data.args.len().min(if count == leaves.len() { 1 } else { 2 })],
            }
        }
        _ => &[],
    }
}

/// The stack slots that these blocks fill with objects. `None` if one may carry a value from one run of the blocks to the
/// next, or if its address may outlive them.
fn filled_slots(function: &Function, blocks: &[Block], module: &Module) -> Option<FxHashSet<Value>> {
    let is_slot = |base: &Value| function.definition(*base).is_some_and(|data| matches!(data.op, Op::Alloca { .. }));
    let slots_of = |values: &[Value]| -> Vec<Value> {
        values.iter().map(|&value| function.base_pointer(value)).filter(is_slot).collect()
    };
    let (mut filled, mut foreign) = (FxHashSet::default(), FxHashSet::default());
    for data in blocks.iter().flat_map(|&block| &function.blocks[block]).map(|&inst| &function[inst]) {
        filled.extend(slots_of(object_destinations(function, data, module)));
        let used = slots_of(&data.args).into_iter();
        match data.op {
            Op::Phi(_) | Op::Select(_) => foreign.extend(used),
            Op::Load(_) | Op::Call(_) => foreign.extend(used.filter(|slot| !filled.contains(slot))),
            _ => {}
        }
    }
    filled.is_disjoint(&foreign).then_some(filled)
}

/// Consecutive blocks with one way in and, throws apart, one way out.
struct Region {
    positions: Range<usize>,
    /// What it defines for the rest of the function.
    outputs: Vec<Value>,
    /// The stack slots that it takes with it.
    slots: FxHashSet<Value>,
}

struct Outliner {
    cfg: Cfg,
    bits: FloatBits,
    /// The blocks that can return.
    order: Vec<Block>,
    /// The range of positions in `order` that a block belongs to: its own, or for a block that throws, those of the
    /// blocks that lead to it.
    places: SecondaryMap<Block, (usize, usize)>,
    /// The range of positions of each value's users.
    uses: SecondaryMap<Value, (usize, usize)>,
}

const NOWHERE: (usize, usize) = (usize::MAX, 0);

fn hull(one: (usize, usize), other: (usize, usize)) -> (usize, usize) {
    (one.0.min(other.0), one.1.max(other.1))
}

impl Outliner {
    fn of(function: &Function) -> Self {
        let cfg = Cfg::new(function);
        let order: Vec<Block> = cfg.returning_blocks().collect();
        let (mut places, mut uses) = (SecondaryMap::with_default(NOWHERE), SecondaryMap::with_default(NOWHERE));
        for (position, &block) in order.iter().enumerate() {
            places[block] = (position, position);
        }
        for &block in &cfg.order {
            if !cfg.can_return(block) {
                places[block] = cfg.predecessors[block].iter().map(|&from| places[from]).fold(NOWHERE, hull);
            }
            // A slot that moves is cleared again by its new owner.
            let insts = function.blocks[block].iter().map(|&inst| &function[inst]);
            for &arg in
                insts.filter(|data| block != Function::ENTRY || !clears(function, data)).flat_map(|data| &data.args)
            {
                uses[arg] = hull(uses[arg], places[block]);
            }
        }
        Self { bits: FloatBits::find(function), cfg, order, places, uses }
    }

    fn regions(&self, function: &Function, module: &Module) -> Vec<Region> {
        let (mut regions, mut start) = (Vec::new(), 1);
        while start < self.order.len() {
            let found = self.region_from(function, start, module);
            start = found.as_ref().map_or(start + 1, |region| region.positions.end);
            regions.extend(found);
        }
        regions
    }

    fn region_from(&self, function: &Function, start: usize, module: &Module) -> Option<Region> {
        let is_boundary = |block: Block| self.cfg.predecessors[block].len() == 1 && function.phis(block).is_empty();
        is_boundary(self.order[start]).then_some(())?;
        // `reach` is the earliest position at which the region may end: no edge may leave it for a later block, or
        // enter it from one.
        let (mut size, mut reach, mut attempts) = (0, start, 0);
        for (position, &block) in self.order.iter().enumerate().skip(start) {
            if size >= PIECE && reach == position && is_boundary(block) {
                let region = self.passable(function, start..position, module);
                attempts += 1;
                if region.is_some() || attempts == MOST_ATTEMPTS {
                    return region;
                }
            }
            let place = |other: Block| Some(self.places[other].0).filter(|&other| other >= start);
            for next in function.successors(block).into_iter().filter(|&next| self.cfg.can_return(next)) {
                reach = reach.max(place(next)?);
            }
            for &from in self.cfg.predecessors[block].iter().filter(|_| position > start) {
                reach = reach.max(place(from)? + 1);
            }
            size += function.blocks[block].len();
            (size <= LONGEST_FUNCTION && !function.successors(block).is_empty()).then_some(())?;
        }
        None
    }

    /// The region, if all its inputs and outputs can be passed through a call.
    fn passable(&self, function: &Function, positions: Range<usize>, module: &Module) -> Option<Region> {
        let is_inside = |(first, last): (usize, usize)| first >= positions.start && last < positions.end;
        let is_plain = |value: Value| {
            !self.bits.holds_significand(value)
                && function.definition(value).is_none_or(|data| data.op.meaning() != Some(&Meaning::Preserve))
        };
        // The reverse sweep could not get an address on the stack or inside an object back from a call.
        let is_returnable = |value: Value| match function.address_space(value) {
            Some(space::RAW) => {
                function.definition(value).is_some_and(|data| matches!(data.op, Op::Load(_) | Op::Phi(_)))
            }
            other => other.is_none_or(|other| other == space::OBJECT),
        };
        let insts = || self.order[positions.clone()].iter().flat_map(|&block| &function.blocks[block]);
        let results = insts().flat_map(|&inst| function[inst].results.iter().copied());
        let outputs: Vec<Value> = results.filter(|&value| !is_inside(self.uses[value])).collect();
        let mut operands = insts().flat_map(|&inst| function[inst].args.iter().copied());
        let slots = filled_slots(function, &self.blocks_of(function, &positions), module)?;
        (outputs.iter().all(|&value| is_plain(value) && is_returnable(value))
            && slots.iter().all(|&slot| is_inside(self.uses[slot]))
            && operands.all(|value| is_plain(value) || is_inside(self.places[function.block_of(value)])))
        .then(|| Region { positions: positions.clone(), outputs, slots })
    }

    /// The blocks at these positions and those that they throw from, in reverse postorder.
    fn blocks_of(&self, function: &Function, positions: &Range<usize>) -> Vec<Block> {
        let end = self.order[positions.end];
        let successors = |block| function.successors(block).into_iter().filter(|&next| next != end).collect();
        crate::ir::reverse_postorder(self.order[positions.start], successors)
    }

    /// The region as a function, with copies of the blocks that it throws from, and the arguments for it.
    fn extract(&self, source: &Function, region: &Region, module: &Module) -> (Function, Vec<Value>) {
        let (first, end) = (self.order[region.positions.start], self.order[region.positions.end]);
        let order = self.blocks_of(source, &region.positions);
        let mut piece = Function::new(format!("{}_part", source.name));
        let blocks: FxHashMap<Block, Block> = order.iter().chain([&end]).map(|&old| (old, piece.add_block())).collect();
        let (mut values, mut inputs) = (FxHashMap::<Value, Value>::default(), Vec::new());
        let builder = &mut Builder::new(&mut piece, module);
        for &inst in &source.blocks[Function::ENTRY] {
            if let Op::Alloca { ty, count, alignment, .. } = source[inst].op
                && let slot = source[inst].result()
                && region.slots.contains(&slot)
            {
                let op = Op::Alloca { ty, count, alignment, zeroed: true };
                values.insert(slot, builder.value(op, &[], source.ty(slot)));
            }
        }
        builder.jump(blocks[&first]);
        let mut copies: Vec<Inst> = Vec::new();
        for &inst in order.iter().flat_map(|&block| &source.blocks[block]) {
            let mut data = source[inst].clone();
            for target in data.op.targets_mut().iter_mut() {
                *target = blocks[target];
            }
            if let Op::Phi(_) = data.op {
                let edges = source[inst].incoming().filter(|edge| edge.0 != end);
                let (from, args) = edges.filter_map(|(from, value)| Some((*blocks.get(&from)?, value))).unzip();
                (data.op, data.args) = (Op::Phi(from), args);
            }
            (builder.block, builder.origin) = (blocks[&data.block], data.origin);
            let types: Vec<_> = data.results.iter().map(|&result| source.ty(result)).collect();
            let copy = builder.inst(data.op, &data.args, &types);
            values.extend(data.results.into_iter().zip(builder[copy].results.clone()));
            copies.push(copy);
        }
        builder.block = blocks[&end];
        copies.push(builder.inst(Op::Return, &region.outputs, &[]));
        for copy in copies {
            for position in 0..piece[copy].args.len() {
                let old = piece[copy].args[position];
                piece[copy].args[position] = *values.entry(old).or_insert_with(|| match source.as_constant(old) {
                    Some(constant) => piece.constant(constant),
                    None => {
                        inputs.push(old);
                        piece.add_param(source.ty(old))
                    }
                });
            }
        }
        piece.result_types = region.outputs.iter().map(|&value| source.ty(value)).collect();
        (piece, inputs)
    }
}
