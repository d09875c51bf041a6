//! The uses of LLVM's own passes, before and after differentiation.

use rustc_hash::FxHashSet;

use crate::{
    Error,
    facts::{self, abi::Symbol},
    ir::{Marker, Meaning},
    llvm::{Builder, FloatPredicate, Function, Instruction, Module, Opcode, Position},
    normalize::{must_stay_a_call, release_rules},
};

/// The passes before differentiation. None of them vectorises, unrolls or makes `memcpy`s, because loops must stay as
/// they were written and floats must stay floats. Load PRE is off too: it turns a load, which the reverse sweep could
/// repeat, into a phi, which it must tape.
const BEFORE: &str = "always-inline,globaldce,function(sroa,early-cse<memssa>,simplifycfg,\
    instcombine<no-verify-fixpoint>,jump-threading,correlated-propagation,simplifycfg,\
    loop-mssa(loop-rotate,licm),gvn<no-load-pre>,instcombine<no-verify-fixpoint>,loop-mssa(licm),dse,adce,simplifycfg,\
    lowerswitch,fix-irreducible,loop-simplify,lcssa)";

/// Inlines and unrolls only what is [marked](crate::normalize::mark_nests).
const RESHAPE: &str = "always-inline,\
    function(loop-unroll<no-partial;no-peeling;no-runtime;no-upperbound;no-profile-peeling;full-unroll-max=0>)";

/// Julia optimises the result; this only makes it small. An unused function would crash `llvmcall`.
const AFTER: &str = "always-inline,function(sroa,early-cse,simplifycfg),globaldce";

/// In instructions, before any pass has run.
const LONGEST_FORMULA: usize = 150;
/// The most instructions that all copies of one may add.
const MOST_COPIED: usize = 5000;

// Values of LLVM's `memory` attribute.
const NO_MEMORY: u64 = 0;
const ONLY_ELSEWHERE: u64 = 0b1100;
const READS_ARGUMENTS_AND_WRITES_ELSEWHERE: u64 = 0b1101;

pub fn before_differentiation(module: &Module) -> Result<(), Error> {
    for function in module.functions().into_iter().filter(|function| function.is_declaration()) {
        let (memory, flags): (u64, &[&str]) = match Meaning::of(function) {
            Meaning::Marker(marker) if !marker.is_pure() => {
                (READS_ARGUMENTS_AND_WRITES_ELSEWHERE, &["nounwind", "willreturn"])
            }
            Meaning::Marker(_) => (NO_MEMORY, &["nounwind", "willreturn", "speculatable"]),
            // It may still throw, so LLVM neither deletes it nor runs it early.
            Meaning::Math(_) => (NO_MEMORY, &[]),
            _ => continue,
        };
        function.add_attribute(Position::Function, module.context().enum_attribute("memory", memory));
        for flag in flags {
            function.add_flag(Position::Function, flag);
        }
    }
    // Each inlined callee calls the getter of the task's state. LLVM must not take that call to write the program's
    // memory, or it would not merge two loads of one float on either side of it.
    let getter =
        module.function(Symbol::TaskState.name()).filter(|getter| !getter.has_attribute(Position::Function, "memory"));
    if let Some(getter) = getter {
        getter.add_attribute(Position::Function, module.context().enum_attribute("memory", ONLY_ELSEWHERE));
    }
    // Rotating a loop through the start of a `try` block would leave that open between iterations, and no loop can be
    // handed over in the middle of one.
    let enter = || module.function(Symbol::EnterHandler.name());
    enter().inspect(|enter| enter.add_flag(Position::Function, "noduplicate"));
    module.run_passes(BEFORE).map_err(Error::Internal)?;
    enter().inspect(|enter| enter.remove_attribute(Position::Function, "noduplicate"));
    if let Some(getter) = getter.and_then(|_| module.function(Symbol::TaskState.name())) {
        getter.remove_attribute(Position::Function, "memory");
    }
    Ok(())
}

pub fn reshape_nests(module: &Module) -> Result<(), Error> {
    module.run_passes(RESHAPE).map_err(Error::Internal)?;
    before_differentiation(module)
}

/// Has LLVM inline the functions that only `root` calls, and only once. What they compute outside
/// loops then needs no tape.
pub fn inline_callees(root: Function) {
    for call in root.instructions() {
        if let Some(callee) = call
            .called_function()
            .filter(|callee| !callee.is_declaration() && callee.users().len() == 1 && *callee != root)
            .filter(|&callee| !must_stay_a_call(callee) && !call.has_attribute(Position::Function, facts::INACTIVE))
        {
            call.remove_attribute(Position::Function, "noinline");
            callee.remove_attribute(Position::Function, "noinline");
            callee.add_flag(Position::Function, "alwaysinline");
        }
    }
}

/// Has LLVM inline the short functions of floats, such as `sign`, `isless` or a `relu`, so that their ties and
/// shortcuts are seen together with those of their callers.
pub fn inline_formulas(module: &Module) {
    for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
        let (signature, calls) = (function.signature(), || function.instructions().filter(|inst| inst.is_call()));
        let is_formula = (signature.result().is_float() || signature.result().int_width().is_some())
            && signature.parameters().last().is_some_and(|ty| ty.is_float())
            && signature.parameters().iter().skip(1).all(|ty| ty.is_float())
            && function.instructions().nth(LONGEST_FORMULA).is_none()
            && calls().all(|call| call.called_function().is_some_and(|callee| callee.is_declaration()));
        if is_formula {
            inline_everywhere(function);
        }
    }
}

/// Has LLVM inline the predicates that test floats for equality, such as `==` of two arrays. A branch on their result is
/// then seen to be a shortcut.
pub fn inline_predicates(module: &Module) {
    let is_predicate = |function: &Function| {
        function.signature().result().int_width() == Some(8)
            && function.instructions().all(|inst| inst.called_function() != Some(*function))
    };
    let tests_floats = |function: &Function| {
        use FloatPredicate::*;
        let is_equality = |inst: Instruction| {
            inst.opcode() == Opcode::LLVMFCmp
                && matches!(inst.float_predicate(), LLVMRealOEQ | LLVMRealUEQ | LLVMRealONE | LLVMRealUNE)
                && inst.operand(0) != inst.operand(1)
        };
        function.instructions().any(is_equality)
    };
    let mut pending: Vec<Function> = module.functions().into_iter().filter(is_predicate).filter(tests_floats).collect();
    let mut seen = FxHashSet::default();
    while let Some(function) = pending.pop() {
        if seen.insert(function) && inline_everywhere(function) {
            let calls = function.users().into_iter().filter_map(|user| user.as_instruction());
            pending.extend(calls.map(|call| call.block().function()).filter(is_predicate));
        }
    }
}

/// Gives whether it may be inlined, and is short enough.
fn inline_everywhere(function: Function) -> bool {
    let users: Vec<_> = function.users().into_iter().filter_map(|user| user.as_instruction()).collect();
    let is_inactive =
        users.iter().any(|user| user.is_call() && user.has_attribute(Position::Function, facts::INACTIVE));
    if is_inactive || must_stay_a_call(function) || function.instructions().count() * users.len() > MOST_COPIED {
        return false;
    }
    for call in users.into_iter().filter(|user| user.is_call()) {
        call.remove_attribute(Position::Function, "noinline");
    }
    function.remove_attribute(Position::Function, "noinline");
    function.add_flag(Position::Function, "alwaysinline");
    true
}

pub fn after_differentiation(module: &Module) -> Result<(), Error> {
    erase_markers(module);
    release_rules(module);
    module.run_passes(AFTER).map_err(Error::Internal)?;
    share_task_state(module);
    Ok(())
}

/// A rule or an inactive function may call the original of a function that was given markers.
fn erase_markers(module: &Module) {
    let builder = Builder::new(module.context());
    for marker in module.functions().into_iter().filter(|function| function.name().starts_with("enzymers.")) {
        let is_marker = matches!(Meaning::of(marker), Meaning::Marker(_));
        for call in marker.users().into_iter().filter_map(|user| user.as_instruction()).filter(|_| is_marker) {
            if !call.ty().is_void() {
                builder.move_before(call);
                let passes_on =
                    !matches!(Meaning::of(marker), Meaning::Marker(Marker::HasDerivative | Marker::RanksFirstHigher));
                let first = call
                    .arguments()
                    .first()
                    .filter(|_| passes_on)
                    .map(|&first| builder.cast(Opcode::LLVMBitCast, first, call.ty()));
                call.replace_uses_with(first.unwrap_or(call.ty().zero()));
            }
            call.erase();
        }
    }
}

/// Inlining leaves calls of the getter inside loops, where LLVM takes them to write memory.
fn share_task_state(module: &Module) {
    let Some(getter) = module.function(Symbol::TaskState.name()) else { return };
    for function in module.functions() {
        let mut calls = function.instructions().filter(|call| call.called_function() == Some(getter));
        let Some(first) = calls.next() else { continue };
        for call in calls {
            call.replace_uses_with(*first);
            call.erase();
        }
    }
}
