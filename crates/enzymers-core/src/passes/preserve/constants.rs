//! Reading the constants that front ends write into registrations.

use crate::llvm::{Opcode, Type, Value};

/// An aggregate without operands holds only numbers or zeros, and can be huge at no cost. No registration
/// is this long, so its first members are enough to refuse it.
const MOST_PLAIN_MEMBERS: u32 = 8;

fn is_byte_array(ty: Type) -> bool {
    ty.is_aggregate() && ty.repetition().is_some_and(|(element, _)| element.int_width() == Some(8))
}

/// The members of a constant struct, or of a constant array that is not a string.
pub fn members(constant: Value) -> Option<Vec<Value>> {
    let is_aggregate = constant.is_constant() && constant.ty().is_aggregate() && !is_byte_array(constant.ty());
    let count = || MOST_PLAIN_MEMBERS.max(constant.operands().len() as u32);
    is_aggregate.then(|| (0..count()).map_while(|index| constant.member(index)).collect())
}

pub fn without_casts(constant: Value) -> Value {
    use Opcode::*;
    match constant.expression_opcode() {
        Some(LLVMBitCast | LLVMAddrSpaceCast | LLVMPtrToInt | LLVMIntToPtr | LLVMTrunc) => {
            without_casts(constant.operand(0))
        }
        Some(LLVMGetElementPtr) if constant.operands()[1..].iter().all(|index| index.is_zero()) => {
            without_casts(constant.operand(0))
        }
        _ => constant,
    }
}

/// What a constant stands for, behind casts and the first members of aggregates.
pub fn innermost(constant: Value) -> Value {
    let constant = without_casts(constant);
    let first = (constant.is_constant() && constant.ty().is_aggregate()).then(|| constant.member(0));
    first.flatten().map_or(constant, innermost)
}

/// The text that a constant points to.
pub fn c_string(constant: Value) -> Option<String> {
    let global = Some(innermost(constant)).filter(|global| global.is_global_variable())?;
    let array = global.initializer().filter(|array| is_byte_array(array.ty()))?;
    let bytes = (0..).map_while(|index| array.member(index)?.as_int()).take_while(|&byte| byte != 0);
    Some(String::from_utf8_lossy(&bytes.map(|byte| byte as u8).collect::<Vec<_>>()).into_owned())
}
