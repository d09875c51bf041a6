//! Reading the types and counts that string attributes hold.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::leaves::gc_count;
use crate::{
    llvm::{ContextRef, DEEPEST_TYPE, Module, Type, TypeSizes},
    passes::decimal,
};

/// Each GC leaf costs a few instructions, so an absurd count would exhaust memory.
const MOST_ROOTS: u64 = 1 << 16;
const MOST_MEMBERS: u64 = 1 << 32;

const ALIASES: [(&str, &str); 6] = [
    ("test_type", "{{ptr addrspace(10)}}"),
    ("test_type2", "[6 x i64]"),
    ("test_type3", "{double}"),
    ("test_type4", "{[2 x double], double, i64}"),
    ("test_type5", "{[1 x double], double, i64}"),
    ("test_type6", "{ptr addrspace(10), i64}"),
];

pub fn decode_count(text: &str) -> Option<u64> {
    decimal(text).filter(|&count| count <= MOST_ROOTS)
}

/// Whether a type can be a field of a merged result.
pub fn is_storable(ty: Type) -> bool {
    let mut sizes = TypeSizes::default();
    sizes.check(ty).is_ok() && sizes.members(ty) <= MOST_MEMBERS && ty.has_fixed_size() && gc_count(ty) <= MOST_ROOTS
}

pub struct TypeDecoder<'a> {
    module: &'a Module,
    registered: &'a [Type],
    by_address: OnceCell<FxHashMap<usize, Type>>,
}

impl<'a> TypeDecoder<'a> {
    pub fn new(module: &'a Module, registered: &'a [Type]) -> Self {
        Self { module, registered, by_address: OnceCell::new() }
    }

    /// Reads an address, an alias or a printed type.
    pub fn decode(&self, text: &str) -> Option<Type> {
        let printed = ALIASES.iter().find(|(alias, _)| *alias == text).map_or(text, |(_, printed)| printed);
        let parse = || {
            let mut parser = Parser { context: self.module.context(), rest: printed };
            let ty = parser.ty(0)?;
            // LLVM prints a named struct together with its definition.
            (parser.rest.trim().is_empty() || ty.to_string() == printed).then_some(ty)
        };
        self.at_address(text).or_else(parse).filter(|&ty| is_storable(ty))
    }

    /// An address is only ever compared, since anyone can write any number into an attribute.
    pub fn at_address(&self, text: &str) -> Option<Type> {
        let address = decimal(text)?;
        self.by_address.get_or_init(|| self.known_types()).get(&address).copied()
    }

    fn known_types(&self) -> FxHashMap<usize, Type> {
        let types = self.module.types_with(self.registered);
        types.into_iter().map(|ty| (ty.handle_address(), ty)).collect()
    }
}

/// The C API parses whole modules only, which could not refer to this module's named structs.
struct Parser<'a> {
    context: ContextRef,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_.$-".contains(c)).unwrap_or(text.len());
        self.rest = &text[end..];
        &text[..end]
    }

    fn ty(&mut self, depth: u32) -> Option<Type> {
        if depth > DEEPEST_TYPE {
            None
        } else if self.take("{").is_some() {
            Some(self.context.structure(&self.members(depth)?))
        } else if self.take("[").is_some() {
            self.repetition("]", depth).map(|(element, length)| element.array(length.into()))
        } else if self.take("<{").is_some() {
            let members = self.members(depth)?;
            self.take(">").map(|()| self.context.packed_structure(&members))
        } else if self.take("<").is_some() {
            let (element, length) = self.repetition(">", depth)?;
            let is_scalar = !element.is_aggregate() && element.vector_length().is_none();
            (is_scalar && length > 0).then(|| element.vector(length))
        } else if self.take("%\"").is_some() {
            let (name, rest) = self.rest.split_once('"')?;
            self.rest = rest;
            self.context.named_structure(name)
        } else if self.take("%").is_some() {
            self.context.named_structure(self.word())
        } else {
            self.scalar()
        }
    }

    fn scalar(&mut self) -> Option<Type> {
        let word = self.word();
        if word == "ptr" {
            if self.take("addrspace(").is_none() {
                return Some(self.context.pointer(0));
            }
            let space = decimal(self.word()).filter(|&space| space < 1 << 24)?;
            return self.take(")").map(|()| self.context.pointer(space));
        }
        let bits = word.strip_prefix('i').and_then(decimal).filter(|bits| (1..=1 << 23).contains(bits));
        bits.map(|bits| self.context.int(bits)).or_else(|| self.context.float_named(word))
    }

    fn members(&mut self, depth: u32) -> Option<Vec<Type>> {
        let mut members = Vec::new();
        while self.take("}").is_none() {
            if !members.is_empty() {
                self.take(",")?;
            }
            members.push(self.ty(depth + 1)?);
        }
        Some(members)
    }

    fn repetition(&mut self, closing: &str, depth: u32) -> Option<(Type, u32)> {
        let length = decimal(self.word())?;
        self.take("x")?;
        let element = self.ty(depth + 1)?;
        self.take(closing).map(|()| (element, length))
    }
}
