//! The names of the stages, and what each of them prints.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::ROOT;
use crate::{
    analysis::{Activity, Loops, Memory, inductions, last_iteration},
    derive::Linearization,
    ir::{Block, Builder, Cfg, Function, FunctionId, Listing, Place, Program, Value},
    llvm::Module,
};

/// The stages in the order in which they run. The program can be printed after each, and each can run alone.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stage {
    Types,
    Simplify,
    Lift,
    LongFunctions,
    Poles,
    Shortcuts,
    Reductions,
    Broadcasts,
    LoopExits,
    PointerPhis,
    AliasScopes,
    Loops,
    Aliasing,
    Activity,
    Linearize,
    Sweeps,
    Link,
}

impl Stage {
    /// Each stage with its name and what it does.
    pub const ALL: [(Self, &str, &str); 17] = [
        (Self::Types, "types", "Turn caught exceptions into branches, and move floats only as floats"),
        (Self::Simplify, "simplify", "Run LLVM's passes; prints LLVM's IR"),
        (Self::Lift, "lift", "Translate LLVM's IR into the core's"),
        (Self::LongFunctions, "long-functions", "Split long functions"),
        (Self::Poles, "poles", "Correct the slopes of functions that make the infinity of a pole finite again"),
        (Self::Shortcuts, "shortcuts", "Correct the slopes of shortcuts for exact values"),
        (Self::Reductions, "reductions", "Vectorise the loops that take a product, a minimum or a maximum"),
        (Self::Broadcasts, "broadcasts", "Copy a broadcast's loop for operands without a dimension of one"),
        (Self::LoopExits, "loop-exits", "Give each function one return and each loop one exit; reverse modes only"),
        (Self::PointerPhis, "pointer-phis", "Split choices of addresses into objects and offsets; reverse modes only"),
        (Self::AliasScopes, "alias-scopes", "Note on each access what it cannot overlap"),
        (Self::Loops, "loops", "Find loops, induction variables and trip counts"),
        (Self::Aliasing, "aliasing", "Build the points-to graph; prints each pointer's node"),
        (Self::Activity, "activity", "Find what has a derivative; prints a * before it"),
        (Self::Linearize, "linearize", "Add tangents and shadows; prints a * before each tangent"),
        (Self::Sweeps, "sweeps", "Transpose the linear part and plan the tape, or divide it for split forward mode"),
        (Self::Link, "link", "Replace what LLVM has no instruction for"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

pub fn show(module: &Module, program: &Program, roots: &[FunctionId]) -> String {
    Listing::new(roots, |id| &program[id]).show(module)
}

/// Notes each loop at its header. The instructions that compute a trip count appear in the preheader.
pub fn show_loops(module: &Module, program: &Program) -> String {
    let mut program = program.clone();
    let mut notes = SecondaryMap::<FunctionId, LoopNotes>::new();
    for (id, function) in &mut program {
        notes[id] = LoopNotes::find(function, module);
    }
    let note = |id: FunctionId, place| match place {
        Place::Value(value) => notes[id].values.get(&value).cloned(),
        Place::Block(block) => notes[id].blocks.get(&block).cloned(),
    };
    let mut listing = Listing::new(&[ROOT], |id| &program[id]);
    listing.note = &note;
    listing.show(module)
}

#[derive(Clone, Default)]
struct LoopNotes {
    values: FxHashMap<Value, String>,
    blocks: FxHashMap<Block, String>,
}

impl LoopNotes {
    fn find(function: &mut Function, module: &Module) -> Self {
        let mut notes = Self::default();
        let Some(loops) = Loops::find(&Cfg::new(function)) else {
            notes.blocks.insert(Function::ENTRY, "some cycle is not a loop with one latch and one preheader".into());
            return notes;
        };
        for (id, data) in &loops.all {
            let inductions = inductions(function, &loops, id);
            for induction in &inductions {
                let [start, step] = [induction.start, induction.step].map(|value| function.show_value(value));
                notes.values.insert(induction.phi, format!("from {start} by {step}"));
            }
            let last = last_iteration(&mut Builder::new(function, module), &loops, id, &inductions);
            let last = last.map_or("unknown".into(), |last| function.show_value(last));
            let place = data.parent.map_or(id.to_string(), |parent| format!("{id} in {parent}"));
            let note = format!("{place}, preheader {}, latch {}, last iteration {last}", data.preheader, data.latch);
            notes.blocks.insert(data.header, note);
        }
        notes
    }
}

pub fn show_aliasing(module: &Module, memory: &Memory) -> String {
    let note = |id, place| {
        let Place::Value(pointer) = place else { return None };
        let node = memory.node(id, pointer)?;
        Some(format!("node {node}{}", if memory.is_local(id, pointer) { ", local" } else { "" }))
    };
    let mut listing = Listing::new(&[ROOT], |id| &memory.program[id]);
    listing.note = &note;
    listing.show(module)
}

/// Marks only the root, since a callee has an activity for each way in which it is called.
pub fn show_activity(module: &Module, activity: &Activity) -> String {
    let marked = |id, value| id == ROOT && activity.instance(Activity::ROOT, ROOT).has_shadow(value);
    let mut listing = Listing::new(&[ROOT], |id| &activity.memory.program[id]);
    listing.marked = &marked;
    listing.show(module)
}

pub fn show_linearized(module: &Module, program: &Program, linearization: &Linearization) -> String {
    let find = |id| linearization.functions().find(|function| function.0 == id);
    let marked = |id, value| find(id).is_some_and(|(_, _, tangents)| tangents.contains(value));
    let root = Vec::from_iter(linearization.functions().next().map(|function| function.0));
    let mut listing = Listing::new(&root, |id| find(id).map_or(&program[id], |function| function.1));
    listing.marked = &marked;
    listing.show(module)
}
