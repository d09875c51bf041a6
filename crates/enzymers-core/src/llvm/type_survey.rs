//! The types in a module, and how much work it is to walk one.
//!
//! A few lines of named structs can describe a type that is endless, or has more members than memory has bytes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Module, Opcode, Position, Type, TypeKind, Value};

pub const DEEPEST_TYPE: u32 = 256;
const MOST_PARTS: u64 = 1 << 18;

impl Type {
    /// The types that are named in this one.
    fn parts(self) -> Vec<Type> {
        match self.repetition() {
            Some((element, _)) => vec![element],
            None if self.kind() == TypeKind::LLVMFunctionTypeKind => [self.parameters(), vec![self.result()]].concat(),
            None => self.members(),
        }
    }
}

impl Module {
    /// The types of all globals, instructions, constants and attributes, some `others`, and the types inside those.
    pub fn types_with(&self, others: &[Type]) -> FxHashSet<Type> {
        let (mut types, mut constants) = (FxHashSet::from_iter(others.iter().copied()), Vec::new());
        for global in self.globals() {
            types.insert(global.global_type());
            constants.extend(global.initializer());
        }
        for function in self.functions() {
            types.insert(function.signature());
            let positions = (0..function.parameters().len()).map(Position::Parameter);
            types.extend(positions.flat_map(|at| function.attributes(at)).filter_map(|attribute| attribute.ty()));
            for instruction in function.instructions() {
                types.insert(instruction.ty());
                constants.extend(instruction.operands().into_iter().filter(|operand| operand.is_constant()));
                match instruction.opcode() {
                    Opcode::LLVMAlloca => _ = types.insert(instruction.allocated_type()),
                    Opcode::LLVMGetElementPtr => _ = types.insert(instruction.indexed_type()),
                    _ if instruction.is_call_site() => {
                        let positions = (0..instruction.arguments().len()).map(Position::Parameter);
                        types.extend(positions.flat_map(|at| instruction.attributes(at)).filter_map(|a| a.ty()));
                    }
                    _ => {}
                }
            }
        }
        let mut seen = FxHashSet::<Value>::default();
        while let Some(constant) = constants.pop() {
            types.insert(constant.ty());
            if constant.is_constant() && !constant.is_global_value() && seen.insert(constant) {
                types
                    .extend((constant.operation() == Some(Opcode::LLVMGetElementPtr)).then(|| constant.indexed_type()));
                constants.extend(constant.operands());
            }
        }
        let mut pending: Vec<_> = types.iter().copied().collect();
        while let Some(ty) = pending.pop() {
            pending.extend(ty.parts().into_iter().filter(|&part| types.insert(part)));
        }
        types
    }
}

#[derive(Clone, Copy)]
struct Size {
    depth: u32,
    /// The types in its printed form, with named structs written out.
    parts: u64,
    /// The same, with each element of an array or a vector counted.
    members: u64,
}

/// Measures each type once.
#[derive(Default)]
pub struct TypeSizes(FxHashMap<Type, Size>);

impl TypeSizes {
    /// The error follows "a type that".
    pub fn check(&mut self, ty: Type) -> Result<(), String> {
        match self.measure(ty, DEEPEST_TYPE) {
            None => Err(format!("contains itself or is nested more than {DEEPEST_TYPE} deep")),
            Some(size) if size.parts > MOST_PARTS => Err(format!("has more than {MOST_PARTS} fields")),
            Some(_) => Ok(()),
        }
    }

    /// The number of members at any depth, empty ones included.
    pub fn members(&mut self, ty: Type) -> u64 {
        self.measure(ty, DEEPEST_TYPE).map_or(u64::MAX, |size| size.members)
    }

    fn measure(&mut self, ty: Type, depth_left: u32) -> Option<Size> {
        if let Some(&size) = self.0.get(&ty) {
            return (size.depth <= depth_left).then_some(size);
        }
        let (mut size, length) = (Size { depth: 0, parts: 1, members: 0 }, ty.repetition().map_or(1, |all| all.1));
        for part in ty.parts() {
            let inner = self.measure(part, depth_left.checked_sub(1)?)?;
            size.depth = size.depth.max(inner.depth + 1);
            size.parts = size.parts.saturating_add(inner.parts);
            size.members = size.members.saturating_add(inner.members.saturating_add(1).saturating_mul(length));
        }
        self.0.insert(ty, size);
        Some(size)
    }
}
