//! What a derivative needs from the system that runs it.
//!
//! Differentiation itself is the same everywhere. What differs is how a derivative reports an error, where its
//! tape lives, whom it asks about a call that it cannot see into, and how its threads share memory. Those are the
//! hooks of [`Host`]. There are two hosts: Julia's runtime, and a GPU kernel.
//!
//! A hook that takes a builder emits code at the builder's position. A host that cannot do what a hook asks
//! for notes that, returns placeholders, and fails once differentiation is over.

use std::ops::{DerefMut, Range};

use super::{Marks, Workspace, call_helper};
use crate::{
    Error, Frame, Refusal,
    analysis::{Activity, Memory},
    facts::TypedRule,
    ir::{Block, Builder, Function, Inst, InstData, Value, Values},
    llvm::Type,
};

/// A system that runs derivatives. It owns the [`Workspace`] that they are added to.
pub trait Host<'m>: DerefMut<Target = Workspace<'m>> {
    /// Sees the analysed program before it is differentiated, and may reject it.
    fn accept(&mut self, _activity: &Activity) -> Result<(), Error> {
        Ok(())
    }

    /// Replaces the instructions that only the host understands, in a finished function that is about to be lowered.
    /// Every host must replace `Op::CheckNan`.
    fn link(&mut self, function: &mut Function) -> Result<(), Error>;

    // Refusing.

    /// A value that stands for a refusal at the builder's source position. It is only passed to [`Self::throw`]
    /// or to an `Op::CheckNan`.
    fn error(&mut self, builder: &mut Builder, refusal: Refusal) -> Value;

    /// Ends the derivative with an error. The caller goes on with the block, although that code never runs.
    fn throw(&mut self, builder: &mut Builder, error: Value);

    // The tape. Every host has the same [stack of bytes](super::tape).

    /// What the plan of the tape must take into account.
    fn tape_properties(&self) -> TapeProperties;

    /// Runs when `bytes` more do not fit. It makes room, which may move the stack, or ends the derivative.
    fn grow_tape(&mut self, builder: &mut Builder, bytes: Value);

    /// Makes sure that the tape has a copy of each `Memory` in `read`. Returns the number of bytes that this has pushed,
    /// and then a *shift* for each: the position of its copy on the tape, less the address of its elements.
    ///
    /// The number is negative, and nothing is pushed, if one of them overlaps a `Memory` in `written`, or if the copies
    /// are not worth the `saved` bytes. Only a host whose tape can grow is asked.
    fn copy_arrays(&mut self, _builder: &mut Builder, _read: &[Value], _written: &[Value], _saved: Value) -> Values {
        unreachable!("this host's tape cannot grow")
    }

    /// Pushes an object, which may be null, on a second stack, which keeps it alive.
    fn push_object(&mut self, builder: &mut Builder, object: Value);

    /// Takes the last object off that stack.
    fn pop_object(&mut self, builder: &mut Builder) -> Value;

    /// In split forward mode, reads the next object from the start of that stack, and leaves it there.
    fn next_object(&mut self, builder: &mut Builder) -> Value;

    /// With [`Options::measured`](crate::Options::measured), charges bytes of the tape to the builder's source line.
    fn measure_bytes(&mut self, _builder: &mut Builder, _bytes: Value) {}

    /// The same for an object on the tape, which may be null.
    fn measure_object(&mut self, _builder: &mut Builder, _object: Value) {}

    // Checkpoints. Only a host whose tape [has them](TapeProperties::has_checkpoints) is asked.

    /// Makes a finished forward sweep leave the same state each time that a checkpointed loop runs it.
    fn allow_replays(&mut self, _sweep: &mut Function, _marks: &Marks) {}

    /// Makes a finished forward sweep hand a *time loop* to the host if its tape grows too large. Those are loops that
    /// carry a state, and push in each iteration. The headers of inner ones come first.
    fn allow_checkpoints(&mut self, _sweep: &mut Function, _headers: &[Block], _marks: Marks) {}

    /// Comes before the reversal of each iteration of a time loop, and brings back its records if they were dropped.
    fn refill_tape(&mut self, _builder: &mut Builder) {}

    /// Adds to the number of loops whose reversal still reads bytes that it has popped. The host must not reuse those.
    fn count_readers(&mut self, _builder: &mut Builder, _change: Value) {}

    // Calling out.

    /// The shadow in one lane of a constant object. It is the same one throughout the outermost call.
    fn temporary_shadow(&mut self, builder: &mut Builder, object: Value, lane: usize) -> Value;

    /// The same for an object whose address is in the code. Such an object needs no root, and is read through raw
    /// pointers, so the host must keep its shadow alive.
    fn literal_shadow(&mut self, builder: &mut Builder, object: Value, lane: usize) -> Value {
        self.temporary_shadow(builder, object, lane)
    }

    /// The same for an element that the shadow of an array lacks. Throws `error` if the host has left no element
    /// [pending](super::allows_pending_elements).
    fn pending_shadow(&mut self, builder: &mut Builder, object: Value, _lane: usize, error: Value) -> Value {
        self.throw(builder, error);
        object
    }

    /// Whether the host links `Op::Watch` and `Op::NotePole`.
    fn can_watch_poles(&self) -> bool {
        false
    }

    /// Whether the host takes boxed calls of [`BoxedCallee::RequireConstant`].
    fn can_require_constants(&self) -> bool {
        false
    }

    /// Has the host differentiate a call as the program runs. `args` are the operands and then the shadows of
    /// each lane, all boxed. Returns `results` boxes: the result, and then its shadow in each lane.
    ///
    /// If the call is `guarded`, an exception sets the flag that `Marker::Threw` reads. In split forward mode
    /// the host only records the call, and there are no shadows among the arguments or the results.
    fn boxed_call(
        &mut self,
        builder: &mut Builder,
        callee: BoxedCallee,
        guarded: bool,
        args: &[Value],
        results: usize,
    ) -> Values;

    /// In the reverse sweep, reverses the last boxed call that is not reversed yet.
    fn reverse_boxed_call(&mut self, builder: &mut Builder);

    /// Runs one sweep of a call with a rule on the `given` leaves, and returns the `wanted` ones. A reverse sweep adds
    /// to the adjoints of the operands that it is given. What a first sweep returns beyond the `wanted` leaves comes
    /// back as `saved`.
    fn typed_call(
        &mut self,
        builder: &mut Builder,
        call: &TypedCall,
        sweep: RuleSweep,
        given: &[(CallLeaf, Value)],
        saved: &[Value],
        wanted: &[CallLeaf],
    ) -> Values;

    /// In split forward mode, takes the shadows of the next recorded call's operands, and returns those of its result.
    fn push_boxed_call(&mut self, builder: &mut Builder, shadows: &[Value], width: usize) -> Values;

    /// `boxes` are an exception that is about to be thrown and its shadows, which a handler will ask for.
    fn remember_exception(&mut self, builder: &mut Builder, boxes: &[Value]);

    /// The hook that emitted an instruction, for those that split forward mode must place in one of its sweeps.
    fn hook_of(&self, _function: &Function, _call: &InstData) -> Option<Hook> {
        None
    }

    // Accumulating, and threads that work together.

    /// Reads an adjoint and leaves zero, as one step, where other threads may do the same. The threads of a GPU often
    /// all store one value to one element, and only one of them must get its adjoint. `None` asks for a load and
    /// a store.
    fn take_adjoint(&mut self, _builder: &mut Builder, _ty: Type, _address: Value) -> Option<Value> {
        None
    }

    /// What a load or a store of the root needs, if the derivative is one thread of a kernel.
    fn thread_access(&self, _memory: &Memory, _access: Inst) -> Option<ThreadAccess> {
        None
    }

    /// Emits a barrier of `source` again, with these arguments. Only a host that gives calls
    /// `Meaning::Barrier` is asked.
    fn repeat_barrier(&self, _builder: &mut Builder, _source: &Function, _barrier: Inst, _args: &[Value]) {
        unreachable!("this host has no barriers")
    }

    /// The transpose of a shuffle: sums the adjoints of the threads that read this thread's float. `others` are the
    /// shuffle's other arguments. Only a host that gives calls `Meaning::Shuffle` is asked.
    fn reverse_shuffle(
        &self,
        _builder: &mut Builder,
        _shuffle: &InstData,
        _others: &[Value],
        _adjoint: Value,
    ) -> Value {
        unreachable!("this host has no shuffles")
    }
}

#[derive(Clone, Copy)]
pub struct TapeProperties {
    /// The cost of taping a value, relative to that on a CPU.
    pub cost_factor: u64,
    /// Without this the tape is full sooner or later, and how much is pushed should follow from the trip counts.
    pub can_grow: bool,
    /// There is no collector, and no parameter points to a stack frame. So the tape may hold any address but that of
    /// the function's own stack slots.
    pub holds_addresses: bool,
    /// The host can drop the records of a loop, and make them again.
    pub has_checkpoints: bool,
}

/// What a boxed call calls.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum BoxedCallee {
    /// A method that is chosen at run time.
    Generic,
    /// The function of this name in Julia's runtime.
    Builtin(String),
    Rule(RuleOperands),
    /// Nothing. The host refuses, at once or at the end of the derivative, if an operand has a derivative.
    RequireConstant(Refusal),
    /// Nothing. The host takes note of the [report](crate::ir::Marker::report) with this name, which may lead to the refusal.
    Report(&'static str, Refusal),
}

/// What is known of a call with a rule. Each list has a flag for the function and for each argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuleOperands {
    pub active: Vec<bool>,
    /// The call itself may write to it.
    pub written: Vec<bool>,
    /// Later code may write to it, before the reverse sweep.
    pub overwritten: Vec<bool>,
    /// No instruction uses the call's result.
    pub is_discarded: bool,
    /// The call is in the root, which does nothing with its result but return it.
    pub is_only_returned: bool,
    /// An infinity that the call leaves in memory may reach an absorber, so the host must look for one.
    pub may_lose_pole: bool,
}

/// A call of a [`TypedRule`].
pub struct TypedCall {
    pub number: usize,
    /// The types of the operands' leaves, and then those of the result's.
    pub leaves: Vec<Type>,
    pub operands: RuleOperands,
    /// The number of lanes.
    pub width: usize,
    /// Whether the program catches what the call throws.
    pub guarded: bool,
    pub frames: Vec<Frame>,
}

impl TypedCall {
    /// The call with no active operand.
    pub fn new(function: &Function, call: &InstData, rule: &TypedRule, frames: Vec<Frame>) -> Self {
        Self {
            number: rule.number,
            leaves: call.args.iter().chain(&call.results).map(|&leaf| function.ty(leaf)).collect(),
            operands: RuleOperands { active: vec![false; rule.operands.len()], ..Default::default() },
            width: 0,
            guarded: call.op.as_call().is_some_and(|call| call.guarded),
            frames,
        }
    }
}

/// One of the [leaves](TypedCall::leaves) of a typed call. Lane 0 is its value, and the others are its derivatives.
#[derive(Clone, Copy)]
pub struct CallLeaf {
    pub position: usize,
    pub lane: usize,
}

impl CallLeaf {
    pub fn primals(positions: Range<usize>) -> impl Iterator<Item = Self> {
        positions.map(|position| Self { position, lane: 0 })
    }
}

/// What a typed call runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum RuleSweep {
    /// The function itself, since no operand is active.
    Plain,
    /// The forward rule, or the first half of the reverse rule.
    First,
    Reverse,
}

/// The answers of [`Host::hook_of`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    TemporaryShadow,
    PushBoxedCall,
    RememberException,
}

/// How the derivative treats an access to the memory that the threads of a block share.
#[derive(Clone, Copy)]
pub struct ThreadAccess {
    /// The memory starts undefined, so a store also sets the shadow of its element to zero.
    pub clears_shadow: bool,
    /// The reverse sweep puts back what this store overwrites.
    pub is_undone: bool,
    /// The reverse sweep can therefore repeat this load.
    pub is_repeatable: bool,
}

/// The name of the helper behind `throw_if`.
pub(super) const THROW_IF: &str = "throw_if";

impl dyn Host<'_> + '_ {
    /// Throws if the condition holds, without adding a block to the builder's function.
    pub fn throw_if(&mut self, builder: &mut Builder, condition: Value, error: Value) {
        call_helper(self, builder, Function::inlined(THROW_IF), &[condition, error], |host, builder, params| {
            builder.when(params[0], |builder| host.throw(builder, params[1]));
            builder.ret(&[]);
        });
    }

    pub fn refuse_if(&mut self, builder: &mut Builder, condition: Value, refusal: Refusal) {
        let error = self.error(builder, refusal);
        self.throw_if(builder, condition, error);
    }
}
