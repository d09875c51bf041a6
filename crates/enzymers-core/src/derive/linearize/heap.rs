//! Shadows of memory from `malloc`, `calloc` and registered allocators.
//!
//! A shadow comes from the same allocator, and is cleared. The program frees its own memory where it always did, and in
//! forward mode the shadow is freed with it. In reverse mode the shadow holds adjoints until the reverse sweep is back
//! at the allocation, so it is freed there:
//!
//! ```text
//! forward sweep:   p = malloc n; dp = malloc n; clear dp; ...; free p
//! reverse sweep:   ...; free dp
//! ```
//!
//! The shadow of memory that the root's caller can reach is left for that caller to free.

use super::Linearizer;
use crate::{
    analysis::Memory,
    facts::{self, Deallocator},
    ir::{Callee, FunctionId, Inst, Values},
    llvm::{IntPredicate, Position, Type},
};

/// Whether the root's caller can reach a node of this function's SCC.
fn outlives_root(memory: &Memory, id: FunctionId, node: usize) -> bool {
    let scc = memory.scc_of(id);
    let is_seen_by = |(caller, function): (FunctionId, &crate::ir::Function)| {
        let is_call = |&inst: &Inst| function[inst].op.defined_callee().is_some_and(|to| memory.scc_of(to) == scc);
        let mut nodes =
            function.all_insts().filter(is_call).filter_map(|call| memory.call_nodes(caller, call)?.nth(node));
        nodes.any(|node| outlives_root(memory, caller, node))
    };
    node < memory.sccs[scc].interface
        && (scc == memory.scc_of(FunctionId::FIRST) || memory.program.iter().any(is_seen_by))
}

impl Linearizer<'_, '_, '_> {
    /// `size` is the position of the number of bytes, unless the memory comes cleared.
    pub(super) fn acquire(&mut self, inst: Inst, size: Option<usize>) {
        let result = self.source[inst].result();
        self.copy_primal(inst);
        if !self.activity.is_shadowed(result) {
            return;
        }
        let args = self.primals(&self.source[inst].args);
        self.for_lanes(result, |this, _| {
            let shadow = this.builder.copy(this.source, inst, &args)[0];
            if let Some(bytes) = size.map(|position| args[position]) {
                let (failed, none) = (this.builder.is_zero(shadow), this.builder.zero(this.builder.ty(bytes)));
                let bytes = this.builder.select(failed, none, bytes);
                this.builder.clear(shadow, bytes, false);
            }
            shadow
        });
        let (memory, id) = (self.engine.activity.memory, self.activity.function);
        let is_temporary = memory.node(id, result).is_some_and(|node| !outlives_root(memory, id, node));
        let Some(deallocator) =
            self.deallocator(inst).filter(|_| is_temporary && self.engine.options.mode.is_reverse())
        else {
            return;
        };
        let levels = self.levels();
        for (_, shadow) in
            self.lanes[result].clone().into_iter().enumerate().filter(|lane| !levels.is_forward_lane(lane.0))
        {
            let argument = |index: &Option<usize>| index.map_or(Some(shadow), |index| args.get(index).copied());
            let Some(kept) = deallocator.arguments.iter().map(argument).collect::<Option<Values>>() else { return };
            if kept.iter().map(|&value| self.builder.ty(value)).eq(deallocator.function.signature().parameters()) {
                self.in_reverse(&kept, &[], &[], |_, builder, copies, _| {
                    builder.call_external(deallocator.function, copies);
                    Values::new()
                });
            }
        }
    }

    fn deallocator(&self, allocation: Inst) -> Option<Deallocator> {
        let Callee::External(allocator) = self.source[allocation].op.as_call()?.callee else { return None };
        if allocator.has_attribute(Position::Function, facts::ALLOCATOR) {
            return Deallocator::of(allocator);
        }
        let signature = Type::function(self.builder.context().void(), &[allocator.signature().result()], false);
        Some(Deallocator { function: self.builder.module.declare("free", signature), arguments: vec![None] })
    }

    pub(super) fn release(&mut self, inst: Inst, position: usize) {
        self.copy_primal(inst);
        let (is_reverse, levels) = (self.engine.options.mode.is_reverse(), self.levels());
        let mut args = self.primals(&self.source[inst].args);
        let (primal, null) = (args[position], self.builder.zero(self.builder.ty(args[position])));
        let shadows = self.lanes[self.source[inst].args[position]].clone().into_iter().enumerate();
        for (_, shadow) in shadows.filter(|lane| !is_reverse || levels.is_forward_lane(lane.0)) {
            // The pointer of a constant is its own shadow.
            let is_own_shadow = self.builder.compare_ints(IntPredicate::LLVMIntEQ, primal, shadow);
            args[position] =
                if self.is_from_julia() { self.builder.select(is_own_shadow, null, shadow) } else { shadow };
            self.builder.copy(self.source, inst, &args);
        }
    }
}
