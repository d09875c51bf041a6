//! Byte-level types: which bytes of a value are floats, integers, pointers or padding.
//!
//! The text form is the size and then the fields: a `Vector{Float64}` is
//! `24 0:ptr#1 8:obj#2 16:int8`, where layout 1 is `8 0:f64`.

use std::{fmt, str::FromStr};

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::llvm::{ContextRef, Module, Type, TypeKind};

const TABLE: &str = "enzymers.layouts";
const OPAQUE: &str = " opaque";

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LayoutId(u32);
entity_impl!(LayoutId, "#");

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum FloatKind {
    Half,
    Single,
    Double,
    /// LLVM's `bfloat`: the first 16 bits of a `Single`.
    Brain,
}

impl FloatKind {
    pub fn size(self) -> u64 {
        match self {
            Self::Half | Self::Brain => 2,
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    /// The number of bits of the significand that are stored.
    pub fn significand_width(self) -> u32 {
        match self {
            Self::Brain => 7,
            Self::Half => 10,
            Self::Single => 23,
            Self::Double => 52,
        }
    }

    pub fn ty(self, context: ContextRef) -> Type {
        match self {
            Self::Half => context.half(),
            Self::Brain => context.bfloat(),
            Self::Single => context.float(),
            Self::Double => context.double(),
        }
    }

    /// The kind of a float type, or of the elements of a vector of floats.
    pub fn of(ty: Type) -> Option<Self> {
        match ty.scalar().kind() {
            TypeKind::LLVMHalfTypeKind => Some(Self::Half),
            TypeKind::LLVMBFloatTypeKind => Some(Self::Brain),
            TypeKind::LLVMFloatTypeKind => Some(Self::Single),
            TypeKind::LLVMDoubleTypeKind => Some(Self::Double),
            _ => None,
        }
    }
}

/// What a run of bytes holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Slot {
    /// `bf16`, `f16`, `f32` or `f64`.
    Float(FloatKind),
    /// `either64` and so on: part of a union, which holds this float or bytes without a derivative.
    Either(FloatKind),
    /// `int<bytes>`: never has a derivative.
    Integer(u64),
    /// `mixed<bytes>`: part of a union whose members put different floats on the same bytes.
    Mixed(u64),
    /// `obj` or `obj#<layout>`: a pointer to one value.
    Object(Option<LayoutId>),
    /// `ptr` or `ptr#<layout>`: a pointer, not seen by the collector, to a sequence of values.
    Data(Option<LayoutId>),
}

impl Slot {
    pub fn size(self) -> u64 {
        match self {
            Self::Float(kind) | Self::Either(kind) => kind.size(),
            Self::Integer(size) | Self::Mixed(size) => size,
            Self::Object(_) | Self::Data(_) => 8,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Field {
    pub offset: u64,
    pub slot: Slot,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, Default)]
pub struct Layout {
    /// The distance between values in a sequence.
    pub size: u64,
    /// In ascending order and without overlap. The bytes between them are padding.
    pub fields: Vec<Field>,
    /// Whether its values have no derivative, whatever their fields hold. The text then ends in `opaque`.
    pub is_opaque: bool,
}

/// The layouts of a module, which refer to each other by number.
pub struct Layouts(pub PrimaryMap<LayoutId, Layout>);

impl Layouts {
    pub fn read(module: &Module) -> Result<Self, String> {
        let text = |node: crate::llvm::Metadata| node.operand(0).and_then(|text| text.text()).unwrap_or_default();
        module.named_metadata(TABLE).into_iter().map(|node| text(node).parse()).collect::<Result<_, _>>().map(Self)
    }

    /// Writes the table into a module that has none.
    pub fn write(&self, module: &Module) {
        let context = module.context();
        for layout in self.0.values() {
            module.append_named_metadata(TABLE, context.metadata_node(&[context.metadata_string(&layout.to_string())]));
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = |layout: &Option<LayoutId>| layout.map(|id| id.to_string()).unwrap_or_default();
        match self {
            Self::Float(FloatKind::Brain) => write!(f, "bf16"),
            Self::Either(FloatKind::Brain) => write!(f, "beither16"),
            Self::Float(kind) => write!(f, "f{}", 8 * kind.size()),
            Self::Either(kind) => write!(f, "either{}", 8 * kind.size()),
            Self::Integer(size) => write!(f, "int{size}"),
            Self::Mixed(size) => write!(f, "mixed{size}"),
            Self::Object(layout) => write!(f, "obj{}", target(layout)),
            Self::Data(layout) => write!(f, "ptr{}", target(layout)),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.size)?;
        self.fields.iter().try_for_each(|field| write!(f, " {}:{}", field.offset, field.slot))?;
        f.write_str(if self.is_opaque { OPAQUE } else { "" })
    }
}

fn parse_slot(text: &str) -> Option<Slot> {
    let (name, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
    let number = digits.parse::<u32>().ok().filter(|&number| number < u32::MAX);
    let kind = || match number? {
        16 => Some(FloatKind::Half),
        32 => Some(FloatKind::Single),
        64 => Some(FloatKind::Double),
        _ => None,
    };
    let size = || number.filter(|&size| size > 0).map(u64::from);
    Some(match name {
        "f" => Slot::Float(kind()?),
        "bf" if number == Some(16) => Slot::Float(FloatKind::Brain),
        "beither" if number == Some(16) => Slot::Either(FloatKind::Brain),
        "either" => Slot::Either(kind()?),
        "int" => Slot::Integer(size()?),
        "mixed" => Slot::Mixed(size()?),
        "obj" if digits.is_empty() => Slot::Object(None),
        "ptr" if digits.is_empty() => Slot::Data(None),
        "obj#" => Slot::Object(Some(LayoutId::from_u32(number?))),
        "ptr#" => Slot::Data(Some(LayoutId::from_u32(number?))),
        _ => return None,
    })
}

impl FromStr for Layout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let field = |word: &str| {
            let (offset, slot) = word.split_once(':')?;
            Some(Field { offset: offset.parse::<u32>().ok()?.into(), slot: parse_slot(slot)? })
        };
        let parse = || {
            let mut words = text.trim_end_matches(OPAQUE).split_whitespace();
            let size = words.next()?.parse::<u32>().ok()?.into();
            let fields: Vec<Field> = words.map(field).collect::<Option<_>>()?;
            let starts = fields.iter().skip(1).map(|field| field.offset).chain([size]);
            let ordered = fields.iter().zip(starts).all(|(field, next)| field.offset + field.slot.size() <= next);
            ordered.then_some(Layout { size, fields, is_opaque: text.ends_with(OPAQUE) })
        };
        parse().ok_or_else(|| format!("`{text}` is not a layout"))
    }
}
