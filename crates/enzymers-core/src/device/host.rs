//! A kernel as the host of a derivative. It has no objects and no exceptions, so what Julia's runtime would do
//! as the derivative runs is an error when the kernel is compiled.

use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashMap;

use super::{Kernel, ROOT, atomics, checks, entry, hoist, intrinsics, restore, rules, shared, shuffle, tape, trap};
use crate::{
    Error, Mode, Options, Refusal,
    analysis::{Activity, Memory},
    derive::{BoxedCallee, CallLeaf, Derivative, Host, RuleSweep, TapeProperties, ThreadAccess, TypedCall, Workspace},
    ir::{Builder, Function, FunctionId, Inst, InstData, Program, Value, Values},
    llvm::{Module, Type},
};

pub struct DeviceHost<'m> {
    workspace: Workspace<'m>,
    kernel: &'m Kernel,
    options: &'m Options,
    shared: Vec<shared::SharedArray>,
    /// The nodes of shared memory whose shadows the forward sweep clears, as it writes them.
    cleared_nodes: Vec<usize>,
    restored: restore::Restored,
    pub(super) saved_words: FxHashMap<usize, usize>,
    /// The first thing that was asked for and cannot be done.
    failure: Option<Error>,
}

impl<'m> Deref for DeviceHost<'m> {
    type Target = Workspace<'m>;

    fn deref(&self) -> &Workspace<'m> {
        &self.workspace
    }
}

impl DerefMut for DeviceHost<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.workspace
    }
}

impl<'m> DeviceHost<'m> {
    /// Gives the root's intrinsics their meanings, and makes each of its shared arrays a parameter.
    pub fn new(module: &'m Module, mut program: Program, kernel: &'m Kernel, options: &'m Options) -> Self {
        intrinsics::recognise(&mut program[ROOT], module);
        let shared = shared::make_parameters(&mut program[ROOT], module);
        let (cleared_nodes, restored, failure) = Default::default();
        let (workspace, saved_words) = (Workspace::new(module, program), rules::saved_words(module));
        Self { workspace, kernel, options, shared, cleared_nodes, restored, saved_words, failure }
    }

    /// For each parameter of the root, whether it comes with a derivative. The shared arrays do not.
    pub fn active_params(&self) -> Vec<bool> {
        self.kernel.params.iter().copied().chain(self.shared.iter().map(|_| false)).collect()
    }

    /// Adds the function that a kernel calls. Returns it, and the size of its tape if that has a bound.
    pub fn add_entry(
        &mut self,
        activity: &Activity,
        derivative: &Derivative,
    ) -> Result<(FunctionId, Option<u64>), Error> {
        self.failure.take().map_or(Ok(()), Err)?;
        let module = self.module;
        if let Some(reverse) = derivative.reverse {
            hoist::hoist_additions(&mut self.program[reverse], module, &hoist::loads_of_inputs(activity.memory));
        }
        let (kernel, options, bound) = (self.kernel, self.options, tape::bound(&self.program, derivative.forward));
        let parts = entry::Parts { kernel, options, activity, derivative, shared: &self.shared, bound };
        let entry = entry::add(&mut self.workspace, &parts)?;
        for sweep in derivative.sweeps() {
            shuffle::expand(&mut self.program[sweep], module);
            self.program[sweep].always_inline = true;
        }
        Ok((entry, bound))
    }

    /// Fails, and returns a placeholder for the object that was asked for.
    fn lacks_objects(&mut self, builder: &mut Builder) -> Value {
        self.failure.get_or_insert_with(|| checks::needs_objects(self.workspace.frames(builder)));
        builder.zero(builder.object_type())
    }
}

impl<'m> Host<'m> for DeviceHost<'m> {
    fn accept(&mut self, activity: &Activity) -> Result<(), Error> {
        checks::check(self.module, activity, self.kernel, &self.shared, self.options.mode)?;
        // Shared memory does not outlast a kernel, and split sweeps may be in two.
        let lasting = if self.options.mode == Mode::Reverse { &self.shared[..] } else { &[] };
        self.cleared_nodes = lasting.iter().filter_map(|array| activity.memory.node(ROOT, array.param)).collect();
        self.restored = restore::plan(activity, lasting);
        Ok(())
    }

    fn link(&mut self, function: &mut Function) -> Result<(), Error> {
        trap::expand_nan_checks(function, self);
        rules::expand_plain_calls(self, function);
        Ok(())
    }

    fn can_watch_poles(&self) -> bool {
        true
    }

    /// Only a NaN is left to be found at run time, where it traps.
    fn error(&mut self, builder: &mut Builder, refusal: Refusal) -> Value {
        if refusal != Refusal::NotANumber {
            self.failure.get_or_insert_with(|| checks::refused(&refusal, self.workspace.frames(builder)));
        }
        builder.zero(builder.object_type())
    }

    /// Asking for the error has already failed the compilation.
    fn throw(&mut self, _: &mut Builder, _: Value) {}

    fn tape_properties(&self) -> TapeProperties {
        TapeProperties {
            cost_factor: tape::COST_FACTOR,
            can_grow: false,
            holds_addresses: true,
            has_checkpoints: false,
        }
    }

    fn grow_tape(&mut self, builder: &mut Builder, _: Value) {
        trap::trap(builder, "the tape is full: give it more room with `set_tape_bytes`");
    }

    fn push_object(&mut self, builder: &mut Builder, _: Value) {
        self.lacks_objects(builder);
    }

    fn pop_object(&mut self, builder: &mut Builder) -> Value {
        self.lacks_objects(builder)
    }

    fn next_object(&mut self, builder: &mut Builder) -> Value {
        self.lacks_objects(builder)
    }

    fn temporary_shadow(&mut self, builder: &mut Builder, _: Value, _: usize) -> Value {
        self.lacks_objects(builder)
    }

    fn boxed_call(&mut self, builder: &mut Builder, _: BoxedCallee, _: bool, _: &[Value], results: usize) -> Values {
        Values::from_elem(self.lacks_objects(builder), results)
    }

    fn typed_call(
        &mut self,
        builder: &mut Builder,
        call: &TypedCall,
        sweep: RuleSweep,
        given: &[(CallLeaf, Value)],
        saved: &[Value],
        wanted: &[CallLeaf],
    ) -> Values {
        rules::call(self, builder, call, sweep, given, saved, wanted)
    }

    fn reverse_boxed_call(&mut self, builder: &mut Builder) {
        self.lacks_objects(builder);
    }

    fn push_boxed_call(&mut self, builder: &mut Builder, _: &[Value], width: usize) -> Values {
        Values::from_elem(self.lacks_objects(builder), width)
    }

    fn remember_exception(&mut self, builder: &mut Builder, _: &[Value]) {
        self.lacks_objects(builder);
    }

    fn take_adjoint(&mut self, builder: &mut Builder, ty: Type, address: Value) -> Option<Value> {
        ty.vector_length().is_none().then(|| atomics::take(builder, ty, address))
    }

    fn thread_access(&self, memory: &Memory, access: Inst) -> Option<ThreadAccess> {
        let address = *memory.program[ROOT][access].args.last()?;
        Some(ThreadAccess {
            clears_shadow: memory.node(ROOT, address).is_some_and(|node| self.cleared_nodes.contains(&node)),
            is_undone: self.restored.stores.contains(access),
            is_repeatable: self.restored.loads.contains(access),
        })
    }

    fn repeat_barrier(&self, builder: &mut Builder, source: &Function, barrier: Inst, args: &[Value]) {
        intrinsics::repeat_barrier(builder, source, barrier, args);
    }

    fn reverse_shuffle(&self, builder: &mut Builder, call: &InstData, others: &[Value], adjoint: Value) -> Value {
        shuffle::reverse_shuffle(builder, call, others, adjoint)
    }
}
