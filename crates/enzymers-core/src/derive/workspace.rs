//! The program that derivatives are added to, and the small functions that they share.

use rustc_hash::FxHashMap;

use super::Host;
use crate::{
    Frame,
    facts::abi::Symbol,
    ir::{Builder, Function, FunctionId, Program, Value, Values},
    llvm::{IntPredicate, Module, Type},
};

pub struct Workspace<'m> {
    pub module: &'m Module,
    /// The original functions, and after them those that have been added.
    pub program: Program,
    /// A chain of calls that leads to the function being differentiated, innermost first.
    pub callers: Vec<Frame>,
    helpers: FxHashMap<String, FunctionId>,
}

impl<'m> Workspace<'m> {
    pub fn new(module: &'m Module, program: Program) -> Self {
        Self { module, program, callers: Vec::new(), helpers: FxHashMap::default() }
    }

    /// The helper with this name, if anything has called it.
    pub fn helper(&self, name: &str) -> Option<FunctionId> {
        self.helpers.get(name).copied()
    }

    /// The source position of the builder's origin, with the callers.
    pub fn frames(&self, builder: &Builder) -> Vec<Frame> {
        let own = builder.origin.and_then(|origin| origin.location()).map(|location| location.frames());
        own.into_iter().flatten().chain(self.callers.iter().cloned()).collect()
    }
}

/// Calls a helper function. At the first call with its name, `build` gives the empty `function` its body.
pub fn call_helper<'m, H: Host<'m> + ?Sized>(
    host: &mut H,
    builder: &mut Builder,
    mut function: Function,
    args: &[Value],
    build: impl FnOnce(&mut H, &mut Builder, &[Value]),
) -> Values {
    let id = host.helpers.get(&function.name).copied().unwrap_or_else(|| {
        let params: Values = args.iter().map(|&arg| function.add_param(builder.ty(arg))).collect();
        build(host, &mut Builder::new(&mut function, builder.module), &params);
        let (name, id) = (function.name.clone(), host.program.push(function));
        host.helpers.insert(name, id);
        id
    });
    builder.call(id, args, &host.program[id].result_types)
}

/// The name of the helper behind [`write_barrier`].
pub(super) const WRITE_BARRIER: &str = "write_barrier";

/// Tells the collector that `child` was stored in `parent`. The child may be null, unlike with Julia's own barrier.
pub fn write_barrier(host: &mut dyn Host, builder: &mut Builder, parent: Value, child: Value) {
    call_helper(host, builder, Function::inlined(WRITE_BARRIER), &[parent, child], |_, builder, params| {
        let signature = Type::function(builder.context().void(), &[builder.object_type()], true);
        let barrier = builder.module.declare(Symbol::WriteBarrier.name(), signature);
        let null = builder.zero(builder.object_type());
        let is_object = builder.compare_ints(IntPredicate::LLVMIntNE, params[1], null);
        builder.when(is_object, |builder| _ = builder.call_external(barrier, params));
        builder.ret(&[]);
    });
}
