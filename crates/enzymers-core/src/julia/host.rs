//! Julia's runtime as the host of a derivative. Most hooks become calls of functions of the package.

use std::ops::{Deref, DerefMut};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{LoopSite, TaskLayout, copies, guard, hand_over, link, tape as julia_tape, typed_calls, watches};
use crate::{
    Error, Frame, Refusal,
    derive::{
        BoxedCallee, CallLeaf, Hook, Host, Marks, RuleOperands, RuleSweep, TapeProperties, TypedCall, Workspace,
        tape::tape,
    },
    facts::abi::{Symbol, offset, space},
    ir::{Access, AliasClass, Block, Builder, Function, FunctionId, InstData, Meaning, Op, Program, Value, Values},
    llvm::{Module, Position, Type},
};

/// `(tape, svec(the operands of each lane...))`: in split forward mode, a vector of the shadows of
/// the next recorded call's result.
const PUSH_BOXED_CALL: &str = "push_boxed_call";

/// `(tape, svec(exception, shadows...))`
const REMEMBER_EXCEPTION: &str = "remember_exception!";

/// An object that the package must append to the table. All but errors and typed calls are functions.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Request {
    /// The function of this name in the package.
    Function(&'static str),
    /// `(tape, object)`: the temporary shadow of a constant object in this lane.
    /// For a pending element, an error is a third argument.
    TemporaryShadow(usize),
    /// The same for a literal. The package keeps that shadow alive.
    LiteralShadow(usize),
    /// `(tape, svec(f, args..., the same for each lane...))`: a vector of the result and its shadows.
    /// If it is `guarded`, the program catches what it throws.
    Call {
        callee: BoxedCallee,
        guarded: bool,
    },
    /// The site of one sweep of a [typed call](typed_calls). The other fields are those of [`TypedCall`].
    TypedCall {
        number: usize,
        sweep: RuleSweep,
        operands: RuleOperands,
        guarded: bool,
    },
    /// `(tape, the objects of a frame)`: runs the rest of a loop that is [handed over](hand_over), and gives the
    /// objects of its last frame. The tape points to the frame's bytes.
    Loop(LoopSite),
    /// `(operands...)`: calls the builtin of this name, or else the first operand, and watches for effects.
    UnseenCall(Option<String>),
    Error(Refusal),
    /// `(tape)` or `(tape, object)`: counts the tape's wanted bytes, or an object, for a source line.
    TapeLine,
}

pub struct JuliaHost<'m> {
    workspace: Workspace<'m>,
    /// Each with the place that it is requested from, if it is a call or an error.
    pub requests: Vec<(Request, Vec<Frame>)>,
    indices: FxHashMap<(Request, Vec<Frame>), usize>,
    /// The length of the table before the requests.
    first_request: usize,
    pub(super) task: TaskLayout,
    /// Whether the package will run the derivative, and so can take over its loops.
    pub has_checkpoints: bool,
    /// The copies of the loops that can be handed over.
    pub(super) resumable: Vec<FunctionId>,
    /// The functions without a derivative that are not replaced by Julia's own code for them.
    pub(super) keeps_body: FxHashSet<FunctionId>,
}

impl<'m> Deref for JuliaHost<'m> {
    type Target = Workspace<'m>;

    fn deref(&self) -> &Workspace<'m> {
        &self.workspace
    }
}

impl DerefMut for JuliaHost<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.workspace
    }
}

/// An element of a `Core.SimpleVector`, which follows its length.
pub(super) fn element(builder: &mut Builder, vector: Value, index: usize, ty: Type, access: Access) -> Value {
    let address = builder.field(vector, offset::SIMPLE_VECTOR_ELEMENTS + 8 * index as u64);
    builder.load(ty, address, access)
}

pub(super) fn simple_vector(builder: &mut Builder, elements: &[Value]) -> Value {
    let null = builder.zero(builder.object_type());
    builder.call_boxed(Symbol::SimpleVectorBuiltin, null, elements)
}

/// An object of the table, as a raw pointer: the table keeps it alive.
pub fn table_entry(builder: &mut Builder, index: usize) -> Value {
    let table = builder.value(Op::ObjectTable, &[], builder.object_type());
    let access = Access { invariant: true, ..Access::new(AliasClass::Constant, 8) };
    element(builder, table, index, builder.context().pointer(space::RAW), access)
}

impl<'m> JuliaHost<'m> {
    /// The object table has `objects` entries so far.
    pub fn new(module: &'m Module, program: Program, objects: usize, task: TaskLayout) -> Self {
        let (workspace, (requests, indices, resumable, keeps_body)) =
            (Workspace::new(module, program), Default::default());
        Self {
            workspace,
            requests,
            indices,
            first_request: objects,
            task,
            has_checkpoints: false,
            resumable,
            keeps_body,
        }
    }

    pub(super) fn object(&mut self, builder: &mut Builder, request: Request, frames: Vec<Frame>) -> Value {
        let index = *self.indices.entry((request, frames)).or_insert_with_key(|key| {
            self.requests.push(key.clone());
            self.first_request + self.requests.len() - 1
        });
        let raw = table_entry(builder, index);
        builder.in_space(raw, space::OBJECT)
    }

    /// The requested function that an instruction calls.
    pub(super) fn called_request(&self, function: &Function, call: &InstData) -> Option<&Request> {
        let callee = *call.args.get(1).filter(|_| call.op.meaning() == Some(&Meaning::Boxed))?;
        let load = function.definition(function.base_pointer(callee)).filter(|data| matches!(data.op, Op::Load(_)))?;
        let table = function.definition(function.base_pointer(load.args[0]))?;
        let address = function.definition(load.args[0]).filter(|_| matches!(table.op, Op::ObjectTable))?;
        let offset = function.as_int(*address.args.get(1)?)? as u64;
        let index = (offset.checked_sub(offset::SIMPLE_VECTOR_ELEMENTS)? / 8) as usize;
        Some(&self.requests.get(index.checked_sub(self.first_request)?)?.0)
    }

    /// Calls a function of the package.
    pub(super) fn call(&mut self, builder: &mut Builder, name: &'static str, args: &[Value]) -> Value {
        let function = self.object(builder, Request::Function(name), Vec::new());
        builder.call_boxed(Symbol::ApplyGeneric, function, args)
    }

    /// Calls a requested function with the tape and a vector of `args`, and unpacks the vector that it returns.
    fn call_on_boxes(&mut self, builder: &mut Builder, request: Request, args: &[Value], results: usize) -> Values {
        let guarded = matches!(request, Request::Call { guarded: true, .. });
        let (function, tape) = (self.object(builder, request, self.frames(builder)), tape(builder));
        let operands = simple_vector(builder, args);
        let mut vector = builder.call_boxed(Symbol::ApplyGeneric, function, &[tape, operands]);
        if guarded {
            builder.guard(vector);
            // After a throw the results are not used, but they are still loaded.
            let threw = builder.is_zero(vector);
            vector = builder.select(threw, operands, vector);
        }
        (0..results)
            .map(|index| element(builder, vector, index, builder.object_type(), Access::new(AliasClass::Immutable, 8)))
            .collect()
    }

    /// Calls the counter of the builder's origin, which does not depend on the callers.
    pub(super) fn count_for_line(&mut self, builder: &mut Builder, object: Option<Value>) {
        let frames = builder.origin.and_then(|origin| origin.location()).map(|location| location.frames());
        // The code that a macro has generated may have frames without a line.
        let frames = frames.into_iter().flatten().filter(|frame| frame.line > 0).collect();
        let line = self.object(builder, Request::TapeLine, frames);
        let args: Values = [tape(builder)].into_iter().chain(object).collect();
        builder.call_boxed(Symbol::ApplyGeneric, line, &args);
    }
}

impl<'m> Host<'m> for JuliaHost<'m> {
    fn link(&mut self, function: &mut Function) -> Result<(), Error> {
        watches::expand(self, function);
        link::expand(self, function);
        guard::add_handlers(self, function);
        Ok(())
    }

    fn error(&mut self, builder: &mut Builder, refusal: Refusal) -> Value {
        self.object(builder, Request::Error(refusal), self.frames(builder))
    }

    fn throw(&mut self, builder: &mut Builder, error: Value) {
        let error = builder.in_space(error, space::CALLEE_ROOTED);
        builder.call_runtime(Symbol::Throw, builder.context().void(), &[error]);
        if let Some(throw) = self.module.function(Symbol::Throw.name()) {
            throw.add_flag(Position::Function, "noreturn");
        }
    }

    fn tape_properties(&self) -> TapeProperties {
        TapeProperties { cost_factor: 1, can_grow: true, holds_addresses: false, has_checkpoints: self.has_checkpoints }
    }

    fn grow_tape(&mut self, builder: &mut Builder, bytes: Value) {
        julia_tape::grow(self, builder, bytes);
    }

    fn copy_arrays(&mut self, builder: &mut Builder, read: &[Value], written: &[Value], saved: Value) -> Values {
        copies::copy_arrays(self, builder, read, written, saved)
    }

    fn push_object(&mut self, builder: &mut Builder, object: Value) {
        julia_tape::push_object(self, builder, object);
    }

    fn pop_object(&mut self, builder: &mut Builder) -> Value {
        julia_tape::pop_object(builder)
    }

    fn next_object(&mut self, builder: &mut Builder) -> Value {
        julia_tape::next_object(builder)
    }

    fn measure_bytes(&mut self, builder: &mut Builder, bytes: Value) {
        julia_tape::measure_bytes(self, builder, bytes);
    }

    /// The package is given the tape in place of a null object.
    fn measure_object(&mut self, builder: &mut Builder, object: Value) {
        let (is_null, own) = (builder.is_zero(object), tape(builder));
        let object = builder.select(is_null, own, object);
        self.count_for_line(builder, Some(object));
    }

    fn allow_replays(&mut self, sweep: &mut Function, marks: &Marks) {
        hand_over::clear_new_memory(self, sweep, marks);
    }

    fn allow_checkpoints(&mut self, sweep: &mut Function, headers: &[Block], marks: Marks) {
        hand_over::allow_checkpoints(self, sweep, headers, marks);
    }

    fn refill_tape(&mut self, builder: &mut Builder) {
        julia_tape::refill(self, builder);
    }

    fn count_readers(&mut self, builder: &mut Builder, change: Value) {
        julia_tape::count_readers(builder, change);
    }

    fn temporary_shadow(&mut self, builder: &mut Builder, object: Value, lane: usize) -> Value {
        let (function, tape) = (self.object(builder, Request::TemporaryShadow(lane), Vec::new()), tape(builder));
        builder.call_boxed(Symbol::ApplyGeneric, function, &[tape, object])
    }

    fn literal_shadow(&mut self, builder: &mut Builder, object: Value, lane: usize) -> Value {
        let (function, tape) = (self.object(builder, Request::LiteralShadow(lane), Vec::new()), tape(builder));
        builder.call_boxed(Symbol::ApplyGeneric, function, &[tape, object])
    }

    fn pending_shadow(&mut self, builder: &mut Builder, object: Value, lane: usize, error: Value) -> Value {
        let (function, tape) = (self.object(builder, Request::TemporaryShadow(lane), Vec::new()), tape(builder));
        builder.call_boxed(Symbol::ApplyGeneric, function, &[tape, object, error])
    }

    fn can_watch_poles(&self) -> bool {
        crate::facts::Target::of(self.module).is_none()
    }

    fn can_require_constants(&self) -> bool {
        true
    }

    fn boxed_call(
        &mut self,
        builder: &mut Builder,
        callee: BoxedCallee,
        guarded: bool,
        args: &[Value],
        results: usize,
    ) -> Values {
        self.call_on_boxes(builder, Request::Call { callee, guarded }, args, results)
    }

    fn reverse_boxed_call(&mut self, builder: &mut Builder) {
        let tape = tape(builder);
        self.call(builder, "reverse_boxed_call", &[tape]);
    }

    fn typed_call(
        &mut self,
        builder: &mut Builder,
        call: &TypedCall,
        sweep: RuleSweep,
        given: &[(CallLeaf, Value)],
        _: &[Value],
        wanted: &[CallLeaf],
    ) -> Values {
        typed_calls::call(self, builder, call, sweep, given, wanted)
    }

    fn push_boxed_call(&mut self, builder: &mut Builder, shadows: &[Value], width: usize) -> Values {
        self.call_on_boxes(builder, Request::Function(PUSH_BOXED_CALL), shadows, width)
    }

    fn remember_exception(&mut self, builder: &mut Builder, boxes: &[Value]) {
        let (tape, boxes) = (tape(builder), simple_vector(builder, boxes));
        self.call(builder, REMEMBER_EXCEPTION, &[tape, boxes]);
    }

    fn hook_of(&self, function: &Function, call: &InstData) -> Option<Hook> {
        match self.called_request(function, call)? {
            Request::TemporaryShadow(_) | Request::LiteralShadow(_) => Some(Hook::TemporaryShadow),
            Request::Function(PUSH_BOXED_CALL) => Some(Hook::PushBoxedCall),
            Request::Function(REMEMBER_EXCEPTION) => Some(Hook::RememberException),
            _ => None,
        }
    }
}
