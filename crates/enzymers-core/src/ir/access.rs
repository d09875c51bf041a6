//! What loads and stores know about the memory that they touch.

use crate::{
    facts::abi::tbaa,
    llvm::{self, ContextRef, Metadata, Ordering},
};

/// Accesses of different classes never overlap, unless one is `Unknown`, or one includes the other.
/// LLVM learns this through type-based alias tags.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum AliasClass {
    Unknown,
    /// An argument that is passed by reference. This includes `Stack` and `Object`.
    Borrowed,
    Stack,
    /// The elements of a `Memory`.
    Elements,
    /// The bytes after the elements that say which member of a union each one is.
    Selectors,
    /// The fields of any object.
    Object,
    Mutable,
    Immutable,
    /// The fields of an `Array`. This includes `FloatArrayHeader`.
    ArrayHeader,
    /// Those of an `Array` that may reach floats and has this many dimensions, which is at least one.
    FloatArrayHeader(u8),
    MemoryHeader,
    /// Never written.
    Constant,
    /// Type tags, bindings and the task's state.
    Runtime,
    /// The floats of shadows.
    Shadow,
    /// The floats of shadows in a [forward lane](crate::Levels::is_forward_lane) of a nested derivative.
    ForwardLane,
    Tape,
    TapeState,
}

/// Julia's tags for each class. The first is the one written, which Julia's GC lowering may know.
const TAGS: &[(AliasClass, &[&str])] = &[
    (AliasClass::Borrowed, &["enzymers_borrowed"]),
    (AliasClass::Stack, tbaa::STACK),
    (AliasClass::Elements, tbaa::ELEMENTS),
    (AliasClass::Selectors, tbaa::SELECTORS),
    (AliasClass::Object, &["enzymers_object"]),
    (AliasClass::Mutable, tbaa::MUTABLE),
    (AliasClass::Immutable, tbaa::IMMUTABLE),
    (AliasClass::ArrayHeader, tbaa::ARRAY_HEADER),
    (AliasClass::MemoryHeader, tbaa::MEMORY_HEADER),
    (AliasClass::Constant, tbaa::CONSTANT),
    (AliasClass::Runtime, tbaa::RUNTIME),
    (AliasClass::Shadow, &["enzymers_shadow"]),
    (AliasClass::ForwardLane, &["enzymers_forward_lane"]),
    (AliasClass::Tape, &["enzymers_tape"]),
    (AliasClass::TapeState, &["enzymers_tape_state"]),
];

/// The tag of a `FloatArrayHeader` is this and its dimensions.
const FLOAT_ARRAY: &str = "enzymers_float_array_";

impl AliasClass {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        TAGS.iter().map(|entry| entry.0).chain([Self::FloatArrayHeader(1), Self::Unknown])
    }

    pub fn of(instruction: llvm::Instruction) -> Self {
        let name = || instruction.metadata("tbaa")?.operand(1)?.operand(0)?.text();
        let class = name().and_then(|name| match name.strip_prefix(FLOAT_ARRAY) {
            Some(dimensions) => dimensions.parse().ok().map(Self::FloatArrayHeader),
            None => TAGS.iter().find(|entry| entry.1.contains(&name.as_str())).map(|entry| entry.0),
        });
        class.unwrap_or(Self::Unknown)
    }

    fn type_node(self, context: ContextRef) -> Option<Metadata> {
        let name = match self {
            Self::FloatArrayHeader(dimensions) => format!("{FLOAT_ARRAY}{dimensions}"),
            _ => TAGS.iter().find(|entry| entry.0 == self)?.1[0].to_owned(),
        };
        let parent = match self {
            Self::Mutable | Self::Immutable | Self::ArrayHeader | Self::MemoryHeader => {
                Self::Object.type_node(context)?
            }
            Self::FloatArrayHeader(_) => Self::ArrayHeader.type_node(context)?,
            Self::Stack | Self::Object => Self::Borrowed.type_node(context)?,
            _ => context.metadata_node(&[context.metadata_string("enzymers")]),
        };
        Some(context.metadata_node(&[context.metadata_string(&name), parent, context.int(64).zero().as_metadata()]))
    }

    pub(super) fn tag(self, context: ContextRef) -> Option<Metadata> {
        let node = self.type_node(context)?;
        let number = |value| context.int(64).const_int(value).as_metadata();
        Some(context.metadata_node(&[node, node, number(0), number((self == Self::Constant).into())]))
    }

    /// Whether the memory keeps its contents once it is initialised.
    pub fn is_write_once(self) -> bool {
        matches!(self, Self::Immutable | Self::MemoryHeader | Self::Constant)
    }
}

/// Metadata on accesses to objects that cannot reach a float, and so are their own shadows.
pub(super) const FLOAT_FREE_ACCESS: &str = "enzymers.float_free";

/// Which copy of active floats an access is to. LLVM learns through alias scopes that they are disjoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Side {
    Primal,
    Shadow { lane: u32, width: u32 },
}

impl Side {
    /// Its own scope, and those that it is disjoint from.
    fn scopes(self, context: ContextRef) -> (Metadata, Vec<Metadata>) {
        let scope = |name: &str| alias_scope(context, "enzymers_lanes", name);
        let (primal, of_lane) = (scope("enzymers_primal"), |lane| scope(&format!("enzymers_lane_{lane}")));
        let Self::Shadow { lane, width } = self else { return (primal, Vec::new()) };
        (of_lane(lane), [primal].into_iter().chain((0..width).filter(|&other| other != lane).map(of_lane)).collect())
    }
}

fn alias_scope(context: ContextRef, domain: &str, name: &str) -> Metadata {
    let domain = context.metadata_node(&[context.metadata_string(domain)]);
    context.metadata_node(&[context.metadata_string(name), domain])
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub class: AliasClass,
    pub side: Option<Side>,
    /// Within one function, accesses in different regions never overlap.
    pub region: Option<u8>,
    /// For a load: the number of enclosing loops, from the innermost, that do not write what it reads.
    pub invariant_loops: u8,
    /// The region is private to the function, and from this access on only stores with this mark write it.
    pub undoable: bool,
    pub alignment: u32,
    pub ordering: Ordering,
    pub volatile: bool,
    pub invariant: bool,
    /// The object cannot reach a float, so it is its own shadow.
    pub float_free: bool,
    /// The origin's facts about the loaded value, such as its range, hold for this load.
    pub inherits_facts: bool,
}

impl Access {
    pub fn new(class: AliasClass, alignment: u32) -> Self {
        let ordering = Ordering::LLVMAtomicOrderingNotAtomic;
        Self {
            class,
            side: None,
            region: None,
            invariant_loops: 0,
            undoable: false,
            alignment,
            ordering,
            volatile: false,
            invariant: false,
            float_free: false,
            inherits_facts: false,
        }
    }

    pub(super) fn of(instruction: llvm::Instruction) -> Self {
        Self {
            class: AliasClass::of(instruction),
            side: None,
            region: None,
            invariant_loops: 0,
            undoable: false,
            alignment: instruction.alignment(),
            ordering: instruction.ordering(),
            volatile: instruction.is_volatile(),
            invariant: instruction.metadata("invariant.load").is_some(),
            float_free: instruction.metadata(FLOAT_FREE_ACCESS).is_some(),
            inherits_facts: true,
        }
    }

    /// The lists for `!alias.scope` and `!noalias`, where `domain` names the function's regions.
    pub(super) fn scopes(self, context: ContextRef, domain: Option<&str>) -> [Option<Metadata>; 2] {
        let (mut own, mut others) = (Vec::new(), Vec::new());
        if let Some((scope, disjoint)) = self.side.map(|side| side.scopes(context)) {
            own.push(scope);
            others.extend(disjoint);
        }
        if let Some((region, domain)) = self.region.zip(domain) {
            let scope = |region: u8| alias_scope(context, domain, &format!("enzymers_region_{region}"));
            own.push(scope(region));
            others.extend((0..region).map(scope));
        }
        [own, others].map(|list| (!list.is_empty()).then(|| context.metadata_node(&list)))
    }

    pub fn may_overlap(self, other: Self) -> bool {
        let lanes_differ = self.side.zip(other.side).is_some_and(|(own, other)| own != other);
        !lanes_differ && self.region.zip(other.region).is_none_or(|(own, other)| own == other)
    }

    pub fn is_atomic(self) -> bool {
        self.ordering != Ordering::LLVMAtomicOrderingNotAtomic
    }

    /// The access to a part that starts `offset` bytes in.
    pub fn part(self, offset: u64) -> Self {
        let alignment = 1 << (offset | u64::from(self.alignment)).trailing_zeros();
        Self { alignment, inherits_facts: false, ..self }
    }
}
