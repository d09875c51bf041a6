//! Calls from a derivative into Julia.

use rustc_hash::FxHashMap;

use crate::{
    Frame, Refusal,
    device::Device,
    facts::abi::{Symbol, offset, space},
    ir::{Access, AliasClass, Builder, Function, FunctionId, InstData, Meaning, Op, Program, Value, Values},
    llvm::{Module, Type},
};

/// `(tape, svec(the operands of each lane...))`: in split forward mode, a vector of the shadows of
/// the next recorded call's result.
pub const PUSH_BOXED_CALL: &str = "push_boxed_call";

/// An object that the package must append to the table. All but errors are functions.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Request {
    /// The function of this name in the package.
    Function(&'static str),
    /// `(tape, object)`: the temporary shadow of a constant object in this lane.
    TemporaryShadow(usize),
    /// `(tape, svec(f, args..., the same for each lane...))`: a vector of the result and its shadows.
    /// If it is `guarded`, the program catches what it throws.
    Call {
        callee: BoxedCallee,
        guarded: bool,
    },
    Error(Refusal),
    /// `(tape)` or `(tape, object)`: counts the tape's wanted bytes, or an object, for a source line.
    TapeLine,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum BoxedCallee {
    Generic,
    /// This function of Julia's run time.
    Builtin(String),
    /// A function with a rule; the flags are for `f` and `args`.
    Rule {
        active: Vec<bool>,
        overwritten: Vec<bool>,
    },
}

/// The program that is being built, and what it needs from Julia.
pub struct Runtime<'a> {
    pub module: &'a Module,
    pub program: Program,
    /// Each with the place that it is requested from, if it is a call or an error.
    pub requests: Vec<(Request, Vec<Frame>)>,
    indices: FxHashMap<(Request, Vec<Frame>), usize>,
    /// The length of the table before the requests.
    first_request: usize,
    helpers: FxHashMap<String, FunctionId>,
    /// A chain of calls that leads to the function being differentiated, innermost first.
    pub callers: Vec<Frame>,
    /// Set if the derivative is for a kernel, where Julia cannot be called.
    pub(crate) device: Option<Device>,
}

/// An element of a `Core.SimpleVector`, which follows its length.
fn element(builder: &mut Builder, vector: Value, index: usize, ty: Type, access: Access) -> Value {
    let address = builder.field(vector, offset::SIMPLE_VECTOR_ELEMENTS + 8 * index as u64);
    builder.load(ty, address, access)
}

fn simple_vector(builder: &mut Builder, elements: &[Value]) -> Value {
    let null = builder.zero(builder.object_type());
    builder.call_boxed(Symbol::SimpleVectorBuiltin, null, elements)
}

/// An object of the table, as a raw pointer: the table keeps it alive.
pub fn table_entry(builder: &mut Builder, index: usize) -> Value {
    let table = builder.value(Op::ObjectTable, &[], builder.object_type());
    let access = Access { invariant: true, ..Access::new(AliasClass::Constant, 8) };
    element(builder, table, index, builder.context().pointer(space::RAW), access)
}

pub fn tape(builder: &mut Builder) -> Value {
    builder.value(Op::Tape, &[], builder.object_type())
}

impl<'a> Runtime<'a> {
    pub fn new(module: &'a Module, program: Program, objects: usize) -> Self {
        let (requests, indices, helpers, callers) = Default::default();
        Self { module, program, requests, indices, first_request: objects, helpers, callers, device: None }
    }

    fn object(&mut self, builder: &mut Builder, request: Request, frames: Vec<Frame>) -> Value {
        let index = *self.indices.entry((request, frames)).or_insert_with_key(|key| {
            self.requests.push(key.clone());
            self.first_request + self.requests.len() - 1
        });
        if self.device.is_some() {
            return builder.zero(builder.object_type());
        }
        let raw = table_entry(builder, index);
        builder.in_space(raw, space::OBJECT)
    }

    /// The requested function that an instruction calls.
    pub fn called_request(&self, function: &Function, call: &InstData) -> Option<&Request> {
        let callee = *call.args.get(1).filter(|_| call.op.meaning() == Some(&Meaning::Boxed))?;
        let load = function.definition(function.base_pointer(callee)).filter(|data| matches!(data.op, Op::Load(_)))?;
        let table = function.definition(function.base_pointer(load.args[0]))?;
        let address = function.definition(load.args[0]).filter(|_| matches!(table.op, Op::ObjectTable))?;
        let offset = function.as_int(*address.args.get(1)?)? as u64;
        let index = (offset.checked_sub(offset::SIMPLE_VECTOR_ELEMENTS)? / 8) as usize;
        Some(&self.requests.get(index.checked_sub(self.first_request)?)?.0)
    }

    /// The source position of the builder's origin, with the callers.
    pub fn frames(&self, builder: &Builder) -> Vec<Frame> {
        let own = builder.origin.and_then(|origin| origin.location()).map(|location| location.frames());
        own.into_iter().flatten().chain(self.callers.iter().cloned()).collect()
    }

    /// Calls a function of the package.
    pub(super) fn call(&mut self, builder: &mut Builder, name: &'static str, args: &[Value]) -> Value {
        let function = self.object(builder, Request::Function(name), Vec::new());
        builder.call_boxed(Symbol::ApplyGeneric, function, args)
    }

    /// Calls a small function, which `build` makes from its parameters at the first use and which is inlined later.
    pub(super) fn inline(
        &mut self,
        builder: &mut Builder,
        name: &'static str,
        args: &[Value],
        build: impl FnOnce(&mut Self, &mut Builder, &[Value]),
    ) -> Values {
        self.call_helper(builder, Function::inlined(name), args, build)
    }

    /// The same, for any empty function. Its name stands for what `build` makes of it.
    pub fn call_helper(
        &mut self,
        builder: &mut Builder,
        mut function: Function,
        args: &[Value],
        build: impl FnOnce(&mut Self, &mut Builder, &[Value]),
    ) -> Values {
        let id = self.helpers.get(&function.name).copied().unwrap_or_else(|| {
            let params: Values = args.iter().map(|&arg| function.add_param(builder.ty(arg))).collect();
            build(self, &mut Builder::new(&mut function, builder.module), &params);
            self.helpers.insert(function.name.clone(), self.program.next_key());
            self.program.push(function)
        });
        builder.call(id, args, &self.program[id].result_types)
    }

    /// The exception for a refusal at the builder's origin.
    pub fn error(&mut self, builder: &mut Builder, refusal: Refusal) -> Value {
        self.object(builder, Request::Error(refusal), self.frames(builder))
    }

    pub fn throw(&mut self, builder: &mut Builder, error: Value) {
        let error = builder.in_space(error, space::CALLEE_ROOTED);
        builder.call_runtime(Symbol::Throw, builder.context().void(), &[error]);
        self.module
            .function(Symbol::Throw.name())
            .into_iter()
            .for_each(|throw| throw.add_flag(crate::llvm::Position::Function, "noreturn"));
    }

    pub fn throw_if(&mut self, builder: &mut Builder, condition: Value, error: Value) {
        self.inline(builder, "throw_if", &[condition, error], |runtime, builder, params| {
            builder.when(params[0], |builder| runtime.throw(builder, params[1]));
            builder.ret(&[]);
        });
    }

    pub fn refuse_if(&mut self, builder: &mut Builder, condition: Value, refusal: Refusal) {
        let error = self.error(builder, refusal);
        self.throw_if(builder, condition, error);
    }

    pub fn temporary_shadow(&mut self, builder: &mut Builder, object: Value, lane: usize) -> Value {
        let (function, tape) = (self.object(builder, Request::TemporaryShadow(lane), Vec::new()), tape(builder));
        builder.call_boxed(Symbol::ApplyGeneric, function, &[tape, object])
    }

    pub fn boxed_call(&mut self, builder: &mut Builder, request: Request, args: &[Value], results: usize) -> Values {
        let guarded = matches!(request, Request::Call { guarded: true, .. });
        let (function, tape) = (self.object(builder, request, self.frames(builder)), tape(builder));
        let operands = simple_vector(builder, args);
        let mut vector = builder.call_boxed(Symbol::ApplyGeneric, function, &[tape, operands]);
        if let Some(call) = builder.defining_inst(vector).filter(|_| guarded) {
            if let Op::Call(call) = &mut builder.function[call].op {
                std::rc::Rc::make_mut(call).guarded = true;
            }
            // After a throw the results are not used, but they are still loaded.
            let threw = builder.is_zero(vector);
            vector = builder.select(threw, operands, vector);
        }
        (0..results)
            .map(|index| element(builder, vector, index, builder.object_type(), Access::new(AliasClass::Immutable, 8)))
            .collect()
    }

    /// `boxes` are an exception and its shadows, which its handler will ask for.
    pub fn remember_exception(&mut self, builder: &mut Builder, boxes: &[Value]) {
        let (tape, boxes) = (tape(builder), simple_vector(builder, boxes));
        self.call(builder, "remember_exception!", &[tape, boxes]);
    }

    /// Calls the counter of the builder's origin, which does not depend on the callers.
    pub(super) fn count_for_line(&mut self, builder: &mut Builder, object: Option<Value>) {
        let frames = builder.origin.and_then(|origin| origin.location()).map(|location| location.frames());
        let line = self.object(builder, Request::TapeLine, frames.unwrap_or_default());
        let args: Values = [tape(builder)].into_iter().chain(object).collect();
        builder.call_boxed(Symbol::ApplyGeneric, line, &args);
    }

    pub fn reverse_boxed_call(&mut self, builder: &mut Builder) {
        let tape = tape(builder);
        self.call(builder, "reverse_boxed_call", &[tape]);
    }

    /// The child may be null, which Julia's own barrier does not allow.
    pub fn write_barrier(&mut self, builder: &mut Builder, parent: Value, child: Value) {
        self.inline(builder, "write_barrier", &[parent, child], |_, builder, params| {
            let signature = Type::function(builder.context().void(), &[builder.object_type()], true);
            let barrier = builder.module.declare(Symbol::WriteBarrier.name(), signature);
            let null = builder.zero(builder.object_type());
            let is_object = builder.compare_ints(crate::llvm::IntPredicate::LLVMIntNE, params[1], null);
            builder.when(is_object, |builder| _ = builder.call_external(barrier, params));
            builder.ret(&[]);
        });
    }
}
