//! Checks a kernel for what a derivative on a device cannot do.
//!
//! On the host such a construct would throw when it is reached. A device cannot throw an `EnzymeRSError`, so each is an
//! error when the kernel is compiled, whether or not it would run.

use super::{
    Kernel, ROOT,
    inactive::stores_floats,
    intrinsics::{barrier_with_fences, external_callee, is_barrier, is_fence, is_unmirrored},
    shared::SharedArray,
};
use crate::{
    Error, Frame, Mode, Refusal,
    analysis::{Activity, Instance, Memory, is_bit_cast},
    facts::{
        SHARED,
        abi::{Symbol, space},
    },
    ir::{Function, Inst, Meaning, Op, Value},
    llvm::{self, Module},
};

/// A message and a hint.
type Objection = (&'static str, &'static str);

const DYNAMIC: Objection = (
    "a call is dispatched at run time, which a device cannot do",
    "Make the function type-stable, and give its captured and global variables concrete types.",
);
const ALLOCATION: Objection = (
    "an object must be allocated on the heap, which a derivative on a device cannot do",
    "Use immutable values, or create the mutable one outside the loop.",
);
const RECURSION: Objection =
    ("a recursive function has a derivative, which a device cannot compute", "Write it as a loop.");
const NESTED: Objection = (
    "a derivative or another kernel is compiled inside a derivative on a device",
    "Move `autodiff_deferred` or the launch out of the differentiated function.",
);
const CONSTANT_STORE: Objection = (
    "an active value is stored into `Const` memory, which has no shadow on a device",
    "Pass that array as `Duplicated`, or store `ignore_derivatives(value)`.",
);
const INACTIVE_STORE: Objection = (
    "an inactive function stores floats and is given active memory, whose shadow a device cannot keep in step",
    "Store `ignore_derivatives(value)` in the caller, or pass `ignore_derivatives(array)` if the array is only read.",
);
const CONSTANT_MIXED: Objection = (
    "one pointer may lead to `Const` memory or to active memory, and the first has no shadow on a device",
    "Pass both arrays as `Duplicated`, or choose between their elements and not between the arrays.",
);
const DYNAMIC_SHARED: Objection = (
    "active values are in dynamic shared memory, whose shadow needs room at the launch",
    "Create the array and a zeroed shadow in the kernel and pass them as `Duplicated`, or use a static array.",
);
const SHARED_MIXED: Objection = (
    "one pointer may lead to shared memory that the function declares, or to an argument",
    "Choose between their elements, and not between the arrays.",
);
const UNTYPED_SHARED: Objection =
    ("active shared memory is filled, copied or read as bytes", "Load and store its elements as floats.");
const STACK_ADDRESS: Objection = (
    "the reverse sweep cannot recover an address in a thread's own memory",
    "Copy the elements of local arrays, and do not swap the arrays or mix them with arguments.",
);
const UNMIRRORED: Objection = (
    "threads are synchronised in a way that the reverse sweep cannot mirror",
    "Use barriers of the block or the warp outside inactive functions, and separate kernels in place of fences.",
);
const RULE_ON_SHARED: Objection =
    ("a function with a rule is given shared memory", "Pass it the elements, or call a function without a rule.");
const RACING_RULE: Objection = (
    "a function with a reverse rule is given an active array, whose shadow other threads may add to at the same time",
    "Pass it the elements, or use `set_elementwise` if no two threads use the same element.",
);

struct Checker<'a> {
    root: &'a Function,
    memory: &'a Memory<'a>,
    instance: Instance<'a>,
    mode: Mode,
    is_elementwise: bool,
    /// The nodes that constant parameters reach.
    constant: fixedbitset::FixedBitSet,
    /// The nodes of all parameters but the shared arrays.
    given: Vec<usize>,
    shared: &'a [SharedArray],
}

fn frames(instruction: Option<llvm::Instruction>) -> Vec<Frame> {
    instruction.and_then(llvm::Instruction::location).map(llvm::Metadata::frames).unwrap_or_default()
}

fn error((message, hint): Objection, origin: Option<llvm::Instruction>) -> Error {
    Error::Device { message: message.into(), hint, frames: frames(origin) }
}

pub fn check(
    module: &Module,
    activity: &Activity,
    kernel: &Kernel,
    shared: &[SharedArray],
    mode: Mode,
) -> Result<(), Error> {
    let (memory, root) = (activity.memory, &activity.memory.program[ROOT]);
    let nodes = |wanted: fn(bool) -> bool| {
        let params = root.params.iter().zip(&kernel.params).filter(move |(_, active)| wanted(**active));
        params.filter_map(|(&param, _)| memory.node(ROOT, param))
    };
    let constant = memory.sccs[memory.scc_of(ROOT)].graph.reachable(nodes(|active| !active));
    let (instance, given) = (activity.instance(Activity::ROOT, ROOT), nodes(|_| true).collect());
    let checker = Checker { root, memory, instance, mode, is_elementwise: kernel.elementwise, constant, given, shared };
    let insts: Vec<Inst> = memory.cfgs[ROOT].returning_insts(root).collect();
    // The order matters: a failure of an early test makes everything active, and so causes failures of the later ones.
    let tests = [
        Checker::nesting,
        Checker::runtime,
        Checker::constant_store,
        Checker::inactive_store,
        Checker::memory,
        Checker::synchronisation,
    ];
    for test in tests {
        if let Some((objection, inst)) = insts.iter().find_map(|&inst| Some((test(&checker, inst)?, inst))) {
            return Err(error(objection, root[inst].origin));
        }
    }
    if root.params.iter().zip(&kernel.params).any(|(&param, &active)| !active && instance.has_shadow(param)) {
        return Err(error(CONSTANT_MIXED, None));
    }
    let barriers = module.functions().into_iter().filter(|&function| mode.is_reverse() && is_barrier(function));
    let mut calls = barriers.flat_map(|barrier| barrier.users()).filter_map(llvm::Value::as_instruction);
    calls
        .find(|call| Some(call.block().function()) != root.origin)
        .map_or(Ok(()), |call| Err(error(UNMIRRORED, Some(call))))
}

impl Checker<'_> {
    fn node(&self, pointer: Value) -> Option<usize> {
        self.memory.node(ROOT, pointer)
    }

    fn runtime(&self, inst: Inst) -> Option<Objection> {
        let data = &self.root[inst];
        match data.op.meaning()? {
            Meaning::Boxed => Some(DYNAMIC),
            Meaning::TypedRule(_) => data.args.iter().find_map(|&leaf| self.rule_operand(leaf)),
            Meaning::Unknown(name) if Symbol::GetNthField.is(name) => Some(DYNAMIC),
            _ => None,
        }
    }

    fn rule_operand(&self, leaf: Value) -> Option<Objection> {
        if self.root.address_space(leaf)? == SHARED {
            return Some(RULE_ON_SHARED);
        }
        (self.mode.is_reverse() && !self.is_elementwise && self.instance.has_shadow(leaf)).then_some(RACING_RULE)
    }

    fn nesting(&self, inst: Inst) -> Option<Objection> {
        external_callee(&self.root[inst])?.name().starts_with("deferred_codegen").then_some(NESTED)
    }

    fn constant_store(&self, inst: Inst) -> Option<Objection> {
        let data = &self.root[inst];
        let is_active_store =
            matches!(data.op, Op::Store(_) | Op::AtomicAdd(_)) && self.instance.has_shadow(data.args[0]);
        let node = is_active_store.then(|| self.node(data.args[1]))??;
        let is_mixed = self.given.iter().filter(|&&given| given == node).count() > 1;
        (self.constant.contains(node) && !is_mixed).then_some(CONSTANT_STORE)
    }

    fn inactive_store(&self, inst: Inst) -> Option<Objection> {
        let (root, data) = (self.root, &self.root[inst]);
        data.origin
            .filter(|_| data.op.meaning() == Some(&Meaning::Inactive))?
            .called_function()
            .filter(|&callee| stores_floats(callee))?;
        let graph = &self.memory.sccs[self.memory.scc_of(ROOT)].graph;
        let reached = graph.reachable(data.args.iter().filter_map(|&arg| self.node(arg)));
        // An immutable value is passed by reference too, but the callee cannot change that.
        let objects = data.args.iter().filter(|&&arg| root.address_space(arg) == Some(space::OBJECT));
        let is_reached = |&pointer: &Value| {
            self.node(pointer).is_some_and(|node| reached.contains(node)) && self.instance.holds_active_floats(pointer)
        };
        root.params.iter().chain(objects).any(is_reached).then_some(INACTIVE_STORE)
    }

    fn memory(&self, inst: Inst) -> Option<Objection> {
        let (root, data) = (self.root, &self.root[inst]);
        match data.op.meaning() {
            Some(Meaning::Allocate | Meaning::AllocateMemory | Meaning::BoxFloat) => return Some(ALLOCATION),
            Some(Meaning::Defined) if self.instance.callee(inst).is_some() => return Some(RECURSION),
            _ if is_bit_cast(data) && root.ty(data.result()).is_float() => {
                let load = root.definition(data.args[0]).filter(|source| matches!(source.op, Op::Load(_)))?;
                return self.is_active_shared(load.args[0]).then_some(UNTYPED_SHARED);
            }
            Some(Meaning::Copy { .. } | Meaning::Fill)
                if data.args[..2].iter().any(|&arg| self.is_active_shared(arg)) =>
            {
                return Some(UNTYPED_SHARED);
            }
            _ => {}
        }
        let pointer = match data.op {
            Op::Store(_) | Op::AtomicAdd(_) => data.args[1],
            Op::Load(_) if !root.ty(data.result()).is_pointer() => data.args[0],
            Op::Load(_) | Op::Phi(_) | Op::Alloca { .. } => data.result(),
            _ => return None,
        };
        let node = self.node(pointer).filter(|_| self.instance.is_shadowed(pointer))?;
        let array = self.shared.iter().find(|array| self.node(array.param) == Some(node));
        let is_own = self.memory.is_local(ROOT, pointer);
        let is_lost = match data.op {
            Op::Alloca { .. } => !is_own,
            _ => is_own && data.results.first() == Some(&pointer) && self.has_slot(node),
        };
        match array {
            _ if self.constant.contains(node) => Some(CONSTANT_MIXED),
            Some(array) if array.bytes == 0 => Some(DYNAMIC_SHARED),
            Some(_) if self.given.contains(&node) => Some(SHARED_MIXED),
            _ => (is_lost && self.mode.is_reverse()).then_some(STACK_ADDRESS),
        }
    }

    fn has_slot(&self, node: usize) -> bool {
        let entry = self.root.blocks[Function::ENTRY].iter().map(|&inst| &self.root[inst]);
        entry.filter(|data| matches!(data.op, Op::Alloca { .. })).any(|slot| self.node(slot.result()) == Some(node))
    }

    fn is_active_shared(&self, pointer: Value) -> bool {
        self.root.address_space(self.root.base_pointer(pointer)) == Some(SHARED)
            && self.instance.holds_active_floats(pointer)
    }

    fn synchronisation(&self, inst: Inst) -> Option<Objection> {
        let (root, data) = (self.root, &self.root[inst]);
        let belongs_to = |&other: &Inst| {
            root[other].op.meaning() == Some(&Meaning::Barrier) && barrier_with_fences(root, other).contains(&inst)
        };
        let is_lone_fence = is_fence(data) && !root.blocks[data.block].iter().any(belongs_to);
        (self.mode.is_reverse() && (is_lone_fence || is_unmirrored(root, data))).then_some(UNMIRRORED)
    }
}

/// The error for what Julia's host would throw when it is reached.
pub fn refused(refusal: &Refusal, frames: Vec<Frame>) -> Error {
    let (message, hint) = match refusal {
        Refusal::NoRule(name) => (
            format!("`{name}` receives active data, and no derivative of it is known on a device"),
            "Write the computation in Julia, or pass it `ignore_derivatives(x)` if it needs no derivative.",
        ),
        Refusal::ForeignMemory => (
            "active floats are behind a pointer that has no shadow".into(),
            "Keep them in a `Duplicated` argument or in static shared memory, and do not make pointers from integers.",
        ),
        Refusal::Atomic | Refusal::UntypedMemory => (
            "active memory is updated atomically or moved as bytes, in a way that has no derivative".into(),
            "Load and store floats as floats. The only atomic operation is an addition whose result is unused.",
        ),
        _ => (refusal.to_string(), refusal.hint()),
    };
    Error::Device { message, hint, frames }
}

pub fn needs_objects(frames: Vec<Frame>) -> Error {
    let message = "the derivative needs Julia's objects, which a device does not have".into();
    Error::Device { message, hint: DYNAMIC.1, frames }
}
