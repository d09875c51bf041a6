//! What calls to functions without a body mean.

use std::rc::Rc;

use crate::{
    facts::{
        self, LayoutId, ObjectKind, TypedRule,
        abi::{self, Symbol},
    },
    ir::Math,
    llvm::{self, Module, Position, Type},
};

/// A constant Julia object.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Object {
    pub index: usize,
    pub kind: ObjectKind,
    /// The layout of its instances, if it is a concrete type.
    pub instances: Option<LayoutId>,
}

/// Calls that carry facts through LLVM's passes, which would not respect plain instructions.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Marker {
    /// See [`facts::TYPED`].
    Typed,
    /// See [`facts::CUT`].
    Cut,
    /// See [`facts::GRAFT`].
    Graft,
    /// See [`facts::HAS_DERIVATIVE`].
    HasDerivative,
    /// A bit cast between a float and an integer, which LLVM would fold into a load or a store.
    Bits,
    /// Returns a pointer that code without a derivative has made.
    Foreign,
    /// Like `Foreign`, for a pointer that cannot reach a float.
    FloatFree,
    /// The next access moves bytes of unknown type at this address, and is refused if the memory is active. With a mask
    /// as the second argument, it is a masked access to floats and other data.
    Untyped,
    /// Whether the last guarded call threw.
    Threw,
    /// A `catch` block has taken the exception, which clears the flag that `Threw` reads.
    Caught,
    /// This object is about to be thrown.
    Throws,
    /// Like `Bits`, for the bytes of a union, which may really hold an integer. They keep the float's derivative only
    /// where they are turned back into a float.
    Payload,
    /// Returns its argument. It hides the operand of a comparison from LLVM's passes.
    Compared,
    /// See [`facts::OBJECT_ADDRESS`].
    ObjectAddress,
    /// `slot, spill`: stores to the first stack slot are to be repeated in the second.
    Spill,
    /// See [`facts::FINALLY`].
    Finally,
    /// See [`facts::ABSORB`].
    Absorb,
    /// Like `Absorb`, for an exponential. That is flat at any infinity but a logarithm's.
    AbsorbLogarithm,
    /// See [`facts::POLE`].
    Pole,
    /// See [`facts::RANKS_FIRST_HIGHER`].
    RanksFirstHigher,
    /// Returns the operand of an absorber that has been given its true slope.
    Followed,
    /// `float, condition`: returns the float, whose derivative gets [`Watch::Pole`](super::Watch::Pole).
    WatchPole,
    /// The same for the watch of an absorber.
    WatchAbsorber,
    /// The same for that of a loss.
    WatchLoss,
    /// Keeps LLVM from computing its argument any later.
    Needed,
    /// The depth of the task's stack of exceptions.
    ExceptionDepth,
    /// Like `Caught`, and also takes that stack back to this depth.
    Dropped,
    /// Whether two objects hold the same finite floats, but for rounding.
    Agree,
    /// Refuses a float that has a derivative, which a shortcut would lose.
    Hidden,
    /// How many times the call has passed `Matched`.
    MatchCount,
    /// `witness`: an exact test has held, whose outcome may decide a shortcut elsewhere.
    Matched,
    /// `count`: the matches so far have decided a `Bool` that is being boxed.
    BoxesMatch,
    /// `count`: like `Hidden`, for the witnesses of the matches after that many.
    Relies,
    /// `witness`: a nested derivative is refused if this has a tangent, since it has met the tip of a cone.
    Tip,
}

const MARKERS: &[(Marker, &str)] = &[
    (Marker::Typed, facts::TYPED),
    (Marker::Cut, facts::CUT),
    (Marker::Graft, facts::GRAFT),
    (Marker::HasDerivative, facts::HAS_DERIVATIVE),
    (Marker::Bits, "enzymers.bits"),
    (Marker::Foreign, "enzymers.foreign"),
    (Marker::FloatFree, "enzymers.float_free"),
    (Marker::Untyped, "enzymers.untyped"),
    (Marker::Threw, "enzymers.threw"),
    (Marker::Caught, "enzymers.caught"),
    (Marker::Throws, "enzymers.throws"),
    (Marker::Payload, "enzymers.payload"),
    (Marker::Compared, "enzymers.compared"),
    (Marker::ObjectAddress, facts::OBJECT_ADDRESS),
    (Marker::Spill, "enzymers.spill"),
    (Marker::Finally, facts::FINALLY),
    (Marker::Absorb, facts::ABSORB),
    (Marker::AbsorbLogarithm, "enzymers.logarithm_absorber"),
    (Marker::Pole, facts::POLE),
    (Marker::RanksFirstHigher, facts::RANKS_FIRST_HIGHER),
    (Marker::Followed, "enzymers.followed"),
    (Marker::WatchPole, "enzymers.watch_pole"),
    (Marker::WatchAbsorber, "enzymers.watch_absorber"),
    (Marker::WatchLoss, "enzymers.watch_loss"),
    (Marker::Needed, "enzymers.needed"),
    (Marker::ExceptionDepth, "enzymers.exception_depth"),
    (Marker::Dropped, "enzymers.dropped"),
    (Marker::Agree, "enzymers.agree"),
    (Marker::Hidden, "enzymers.hidden"),
    (Marker::MatchCount, "enzymers.match_count"),
    (Marker::Matched, "enzymers.matched"),
    (Marker::BoxesMatch, "enzymers.boxes_match"),
    (Marker::Relies, "enzymers.relies"),
    (Marker::Tip, "enzymers.tip"),
];

impl Marker {
    pub fn is_pure(self) -> bool {
        use Marker::*;
        !matches!(self, Untyped | Threw | Caught | Throws | ObjectAddress | Spill | Finally)
            && !matches!(self, Needed | ExceptionDepth | Dropped | Agree | Hidden | MatchCount)
            && self.report().is_none()
    }

    /// The name by which the host knows a marker that reports a float to it.
    pub fn report(self) -> Option<&'static str> {
        match self {
            Self::Matched => Some("matched"),
            Self::BoxesMatch => Some("boxed"),
            Self::Relies => Some("relies"),
            Self::Tip => Some("tip"),
            _ => None,
        }
    }

    pub fn declare(self, module: &Module, result: Type, parameters: &[Type]) -> llvm::Function {
        let signature = Type::function(result, parameters, false);
        let suffix: String = signature.to_string().chars().filter(char::is_ascii_alphanumeric).collect();
        module.declare(&format!("{}.{suffix}", MARKERS[self as usize].1), signature)
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum Meaning {
    /// The callee has a body.
    Defined,
    Math(Math),
    Marker(Marker),
    Object(Object),
    /// `task, bytes, type`
    Allocate,
    /// `thread, bytes, type`: a `Memory` whose length is not set yet.
    AllocateMemory,
    /// Memory that the collector does not manage. Unless it comes cleared, this argument is its size.
    Acquire(Option<usize>),
    /// Frees such memory, which is this argument.
    Release(usize),
    /// The callee has a rule that is an LLVM function.
    Ruled,
    /// `leaves...`: the callee has a Julia rule, and the types of the call are known.
    TypedRule(Rc<TypedRule>),
    /// `float`
    BoxFloat,
    /// `memory, raw pointer`: the pointer, which from now on keeps the `Memory` alive.
    Loaded,
    /// `type, raw pointer, size, whether to free it`: an `Array` or a `Memory` of existing elements.
    Wrap {
        array: bool,
    },
    /// The raw address of an object.
    Address,
    WriteBarrier,
    Preserve,
    EndPreserve,
    /// `destination, source, bytes`
    Copy {
        may_overlap: bool,
    },
    /// `destination, byte, bytes`
    Fill,
    /// `entry point, function, arguments...`, all of them boxed.
    Boxed,
    /// The start of a `try` block.
    EnterHandler,
    /// It throws, and does nothing else.
    Throw,
    /// The exception that a `catch` block handles.
    CurrentException,
    /// A function of its arguments, without a derivative, that touches no memory that can change.
    Pure,
    /// It has no derivative, returns no mutable object, and writes nothing that the program reads.
    Harmless,
    /// It has no derivative, but may write to anything that it can reach.
    Inactive,
    /// The threads of a GPU wait for each other.
    Barrier,
    /// The float at this position, as another thread of the warp has it.
    Shuffle(usize),
    /// Nothing is known but this name.
    Unknown(Rc<str>),
}

/// Functions of the C library that only inspect their arguments.
const HARMLESS: &[&str] = &["memcmp", "memchr", "strlen"];

/// The name of the C function behind an address that Julia looks up at the first call.
pub(super) fn bound_name(callee: llvm::Value) -> Option<String> {
    let loaded_name = |address: llvm::Value| {
        let load = address.as_instruction().filter(|load| load.opcode() == llvm::Opcode::LLVMLoad)?;
        abi::lazily_bound_name(&load.operand(0).name()).map(str::to_owned)
    };
    // The address is loaded from a variable, or is a phi of such a load and the look-up.
    match callee.as_instruction().filter(|phi| phi.opcode() == llvm::Opcode::LLVMPHI) {
        Some(phi) => phi.operands().into_iter().find_map(loaded_name),
        None => loaded_name(callee),
    }
}

impl Meaning {
    /// The meaning of a call whose callee is not lifted.
    pub(super) fn of_call(call: llvm::Instruction) -> Self {
        match call.called_function() {
            _ if call.has_attribute(Position::Function, facts::INACTIVE) => Self::Inactive,
            Some(callee) if callee.signature() != call.call_signature() => Self::Unknown(callee.name().into()),
            Some(callee) => Self::of(callee),
            None => match bound_name(call.callee()) {
                Some(name) => Self::of_symbol(&name, call.call_signature()),
                None => Self::Unknown("a function pointer".into()),
            },
        }
    }

    pub fn of(callee: llvm::Function) -> Self {
        let text = |key| callee.attribute_text(Position::Function, key);
        if let Some(index) = text(facts::OBJECT).and_then(|index| index.parse().ok()) {
            let kind = text(facts::KIND).and_then(|kind| ObjectKind::from_name(&kind)).unwrap_or(ObjectKind::Mutable);
            let instances = text(facts::INSTANCES).and_then(|id| id.trim_start_matches('#').parse().ok());
            return Self::Object(Object { index, kind, instances: instances.map(LayoutId::from_u32) });
        }
        if let Some(meaning) = Self::of_marks(callee) {
            return meaning;
        }
        let (name, signature) = (callee.name(), callee.signature());
        match name.strip_prefix("llvm.") {
            Some(intrinsic) if Symbol::of(&name).is_none() => Self::of_intrinsic(intrinsic, callee),
            _ => Self::of_symbol(&name, signature),
        }
    }

    /// The meaning that a function's marks give it, whatever its body is.
    pub(super) fn of_marks(callee: llvm::Function) -> Option<Self> {
        let (text, signature) = (|key| callee.attribute_text(Position::Function, key), callee.signature());
        let math = text(facts::MATH);
        if text(facts::RULED).is_some() {
            return Some(Self::Ruled);
        }
        if let Some(math) = math.as_ref().and_then(|name| Math::from_name(name, signature)) {
            return Some(Self::Math(math));
        }
        if callee.has_attribute(Position::Function, facts::INACTIVE) {
            return Some(Self::Inactive);
        }
        let unknown = || Self::Unknown(callee.name().into());
        if let Some(index) = text(facts::ALLOCATOR) {
            return Some(
                index.parse().ok().and_then(|at| Self::acquiring(signature, Some(at))).unwrap_or_else(unknown),
            );
        }
        if let Some(index) = text(facts::RELEASES) {
            return Some(index.parse().ok().and_then(|at| Self::releasing(signature, at)).unwrap_or_else(unknown));
        }
        let name = math?;
        let has_pointers = signature.parameters().iter().any(|ty| ty.is_pointer());
        if Math::is_test(&name) && signature.result().int_width().is_some() && !has_pointers {
            return Some(Self::Pure);
        }
        // The body of an unknown function of a library is no guide: it may be a table or bit operations.
        (!Math::is_known(&name)).then(unknown)
    }

    fn acquiring(signature: Type, size: Option<usize>) -> Option<Self> {
        let parameters = signature.parameters();
        let is_size = |at: usize| parameters.get(at).is_some_and(|ty| ty.int_width().is_some());
        (signature.result().is_pointer() && size.is_none_or(is_size) && !parameters.iter().any(|ty| ty.is_aggregate()))
            .then_some(Self::Acquire(size))
    }

    fn releasing(signature: Type, position: usize) -> Option<Self> {
        let parameters = signature.parameters();
        (parameters.get(position)?.is_pointer() && !parameters.iter().any(|ty| ty.is_aggregate()))
            .then_some(Self::Release(position))
    }

    fn of_intrinsic(name: &str, callee: llvm::Function) -> Self {
        let signature = callee.signature();
        if let Some(math) = Math::from_intrinsic(name, signature) {
            return Self::Math(math);
        }
        let touches_memory =
            callee.attribute(Position::Function, "memory").and_then(|effects| effects.number()) != Some(0);
        let stem = name.split('.').next().unwrap_or_default();
        let rounds = ["is", "lrint", "llrint", "lround", "llround", "fptosi", "fptoui"].contains(&stem);
        let uses_floats = signature.parameters().iter().any(|ty| ty.is_float());
        match stem {
            "memcpy" => Self::Copy { may_overlap: false },
            "memmove" => Self::Copy { may_overlap: true },
            "memset" => Self::Fill,
            "assume" | "trap" | "debugtrap" | "prefetch" | "sideeffect" => Self::Harmless,
            _ if !touches_memory && !signature.result().is_pointer() && (rounds || !uses_floats) => Self::Pure,
            _ => Self::Unknown(callee.name().into()),
        }
    }

    fn of_symbol(name: &str, signature: Type) -> Self {
        if let Some(entry) = MARKERS.iter().find(|entry| name.starts_with(entry.1)) {
            return Self::Marker(entry.0);
        }
        if let Some(rule) = TypedRule::from_name(name) {
            return Self::TypedRule(Rc::new(rule));
        }
        let heap = match (name, signature.parameters().len()) {
            ("malloc", 1) => Self::acquiring(signature, Some(0)),
            ("calloc", 2) => Self::acquiring(signature, None),
            ("free", 1) => Self::releasing(signature, 0),
            _ => None,
        };
        if let Some(meaning) = heap {
            return meaning;
        }
        if let Some(meaning) = Symbol::of(name).and_then(Self::of_runtime) {
            return meaning;
        }
        match abi::plain_name(name) {
            "memcpy" | "memmove" if signature.parameters().len() == 3 => Self::Copy { may_overlap: name == "memmove" },
            name if HARMLESS.contains(&name) => Self::Harmless,
            name => Math::from_name(name, signature).map_or_else(|| Self::Unknown(name.into()), Self::Math),
        }
    }

    fn of_runtime(symbol: Symbol) -> Option<Self> {
        use Symbol::*;
        Some(match symbol {
            AllocateObject => Self::Allocate,
            AllocateMemory => Self::AllocateMemory,
            AllocateInactive => Self::Inactive,
            WrapArray => Self::Wrap { array: true },
            WrapMemory => Self::Wrap { array: false },
            BoxFloat32 | BoxFloat64 => Self::BoxFloat,
            Loaded => Self::Loaded,
            AddressOfObject => Self::Address,
            WriteBarrier => Self::WriteBarrier,
            BeginPreserve => Self::Preserve,
            EndPreserve => Self::EndPreserve,
            CallBoxed => Self::Boxed,
            EnterHandler => Self::EnterHandler,
            CurrentException => Self::CurrentException,
            Throw | Rethrow | Fail => Self::Throw,
            Query | TypeOf => Self::Pure,
            BoxInt64
            | Safepoint
            | PopHandler
            | PopHandlerWithoutThrow
            | ExceptionDepth
            | RestoreExceptionStack
            | Harmless => Self::Harmless,
            // Lifting and typing replace these, or they are arguments of a boxed call, or only derivatives call them.
            TaskState | GetNthField | ApplyGeneric | GetFieldBuiltin | SimpleVectorBuiltin | Invoke => return None,
        })
    }

    pub fn is_pure(&self) -> bool {
        match self {
            Self::Marker(marker) => marker.is_pure(),
            other => matches!(other, Self::Math(_) | Self::Object(_) | Self::Loaded | Self::Address | Self::Pure),
        }
    }
}
