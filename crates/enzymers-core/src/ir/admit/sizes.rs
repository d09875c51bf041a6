//! Limits on types. The analyses keep a record for each byte of memory, and a value for each leaf of an aggregate.

use super::unsupported;
use crate::{
    Error,
    llvm::{Attribute, DataLayout, Function, Module, Opcode::*, Position, Type, TypeKind, TypeSizes},
};

#[derive(Clone, Copy)]
struct Limit {
    bytes: u64,
    members: u64,
}

const VALUE: Limit = Limit { bytes: 1 << 16, members: 1 << 17 };
/// A stack slot, a global variable, or what an attribute such as `sret` says that a pointer points to.
const MEMORY: Limit = Limit { bytes: 1 << 26, members: 1 << 24 };
const ADDRESSED: Limit = Limit { bytes: u64::MAX, members: u64::MAX };
/// A vector or an integer is taken apart and put together in time that is quadratic in its size.
const LARGEST_LEAF: u64 = 1 << 11;

struct Survey {
    layout: DataLayout,
    sizes: TypeSizes,
}

impl Survey {
    fn fits(&mut self, ty: Type, count: u64, limit: Limit) -> bool {
        // The members come first, since LLVM's sizes overflow.
        self.sizes.members(ty) <= limit.members
            && (!ty.is_sized() || ty.has_fixed_size() && self.layout.size(ty).saturating_mul(count) <= limit.bytes)
    }

    fn fits_as_value(&mut self, ty: Type) -> bool {
        if !ty.is_sized() {
            return !ty.is_aggregate() && ty.kind() != TypeKind::LLVMTargetExtTypeKind;
        }
        self.fits(ty, 1, VALUE) && self.layout.leaves(ty).iter().all(|leaf| self.layout.size(leaf.1) <= LARGEST_LEAF)
    }

    fn function_fits(&mut self, function: Function) -> bool {
        let mut values = rustc_hash::FxHashSet::from_iter(function.signature().parameters());
        values.insert(function.signature().result());
        let pointees =
            |attributes: Vec<Attribute>| attributes.into_iter().filter_map(Attribute::ty).map(|ty| (ty, 1, MEMORY));
        let positions = |count| (0..count).map(Position::Parameter);
        let mut memory: Vec<_> =
            positions(function.parameters().len()).flat_map(|at| pointees(function.attributes(at))).collect();
        for instruction in function.instructions() {
            for value in instruction.operands().into_iter().chain([*instruction]) {
                values.insert(value.ty());
                memory.extend(value.is_global_variable().then(|| (value.global_type(), 1, MEMORY)));
            }
            match instruction.opcode() {
                LLVMAlloca => {
                    let count = instruction.operand(0).as_int().map_or(1, i64::unsigned_abs);
                    memory.push((instruction.allocated_type(), count, MEMORY));
                }
                LLVMGetElementPtr => memory.push((instruction.indexed_type(), 1, ADDRESSED)),
                LLVMCall => memory.extend(
                    positions(instruction.arguments().len()).flat_map(|at| pointees(instruction.attributes(at))),
                ),
                _ => {}
            }
        }
        values.into_iter().all(|ty| self.fits_as_value(ty))
            && memory.into_iter().all(|(ty, count, limit)| self.fits(ty, count, limit))
    }
}

pub fn check_sizes(module: &Module) -> Result<(), Error> {
    let mut survey = Survey { layout: module.data_layout(), sizes: TypeSizes::default() };
    match module.functions().into_iter().find(|&function| !survey.function_fits(function)) {
        Some(function) => Err(unsupported(format!("a scalable or very large type in {}", function.name()))),
        None => Ok(()),
    }
}
