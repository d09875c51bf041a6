//! An aggregate is lifted as the list of its leaves.

use super::{Lifter, flags};
use crate::{
    ir::{Op, Values},
    llvm::{self, Opcode::*, Type},
};

impl Lifter<'_> {
    pub(super) fn leaf_types(&self, ty: Type) -> Vec<Type> {
        self.layout.leaves(ty).into_iter().map(|leaf| leaf.1).collect()
    }

    pub(super) fn leaves(&mut self, value: llvm::Value) -> Values {
        if let Some(leaves) = self.values.get(&value) {
            return leaves.clone();
        }
        let ty = value.ty();
        if ty.is_aggregate() {
            let member = |(index, ty): (u32, Type)| value.member(index).unwrap_or_else(|| ty.undef());
            return (0..).zip(ty.members()).flat_map(|entry| self.leaves(member(entry))).collect();
        }
        let function = &mut self.builder.function;
        [if value.is_undefined() { function.placeholder(ty) } else { function.constant(value) }].into_iter().collect()
    }

    pub(super) fn all_leaves(&mut self, values: Vec<llvm::Value>) -> Values {
        values.into_iter().flat_map(|value| self.leaves(value)).collect()
    }

    /// Where the member at `path` starts among the leaves of an aggregate.
    fn first_leaf(&mut self, mut ty: Type, path: &[u32]) -> usize {
        let mut position = 0;
        for &index in path {
            let counts = || ty.members().into_iter().map(|member| self.layout.leaves(member).len());
            let starts = || counts().scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
            position += self.leaf_starts.entry(ty).or_insert_with(starts)[index as usize];
            ty = ty.member(index);
        }
        position
    }

    pub(super) fn extract(&mut self, instruction: llvm::Instruction) -> Values {
        let whole = instruction.operand(0);
        let first = self.first_leaf(whole.ty(), &instruction.indices());
        let range = first..first + self.layout.leaves(instruction.ty()).len();
        if !self.values.contains_key(&whole) {
            let leaves = self.leaves(whole);
            self.values.insert(whole, leaves);
        }
        self.values[&whole][range].into()
    }

    pub(super) fn insert(&mut self, instruction: llvm::Instruction) -> Values {
        let whole = instruction.operand(0);
        // A chain of insertions passes one list along. That of a phi is still needed for its edges.
        let is_phi = whole.as_instruction().is_some_and(|whole| whole.opcode() == LLVMPHI);
        let passed_on = (!is_phi && whole.each_user().nth(1).is_none()).then(|| self.values.remove(&whole)).flatten();
        let mut leaves = passed_on.unwrap_or_else(|| self.leaves(whole));
        let (first, part) = (self.first_leaf(whole.ty(), &instruction.indices()), self.leaves(instruction.operand(1)));
        leaves[first..][..part.len()].copy_from_slice(&part);
        leaves
    }

    /// Lifts an instruction that treats each leaf of an aggregate alike.
    pub(super) fn by_leaf(&mut self, instruction: llvm::Instruction) -> Values {
        let types = self.leaf_types(instruction.ty());
        if instruction.opcode() == LLVMPHI {
            return types.into_iter().map(|ty| self.builder.phi(ty, &[])).collect();
        }
        let operands: Vec<Values> = instruction.operands().into_iter().map(|operand| self.leaves(operand)).collect();
        match instruction.opcode() {
            LLVMSelect => {
                let args = |leaf: usize| [operands[0][0], operands[1][leaf], operands[2][leaf]];
                let op = Op::Select(flags(instruction));
                types
                    .into_iter()
                    .enumerate()
                    .map(|(leaf, ty)| self.builder.value(op.clone(), &args(leaf), ty))
                    .collect()
            }
            _ => operands[0].iter().zip(types).map(|(&leaf, ty)| self.builder.value(Op::Freeze, &[leaf], ty)).collect(),
        }
    }
}
