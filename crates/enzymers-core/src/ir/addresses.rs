//! Finds where the program turns a pointer into plain data, which the analyses cannot follow. A raw pointer is
//! *published* if it is stored where other code could read it, or if its address is passed to unknown code as an
//! integer.

use super::{Access, AliasClass, Function, InstData, Meaning, Op, Value};
use crate::{facts::abi::space, llvm::Opcode::*};

const DEEPEST: u32 = 12;

/// The `ptrtoint` that an integer is a displacement of, if there is exactly one.
pub fn address_in(function: &Function, value: Value) -> Option<Value> {
    fn search(function: &Function, value: Value, depth: u32) -> Option<Value> {
        let data = function.definition(value).filter(|_| depth < DEEPEST)?;
        let operand = |index: usize| search(function, data.args[index], depth + 1);
        match data.op {
            Op::Cast(LLVMPtrToInt) => Some(value),
            Op::Binary(LLVMAdd, _) => operand(0).xor(operand(1)),
            Op::Binary(LLVMSub, _) => operand(0).filter(|_| operand(1).is_none()),
            _ => None,
        }
    }
    search(function, value, 0)
}

impl AliasClass {
    /// Whether these are the fields by which an `Array` or a `Memory` finds its elements.
    pub fn is_header(self) -> bool {
        matches!(self, Self::ArrayHeader | Self::FloatArrayHeader(_) | Self::MemoryHeader)
    }
}

/// Whether other code could read what a store writes, as plain data.
fn is_published(function: &Function, access: Access, address: Value) -> bool {
    let slot = function.definition(function.base_pointer(address));
    !(access.class.is_header()
        || matches!(access.class, AliasClass::Stack | AliasClass::Immutable)
        || slot.is_some_and(|slot| matches!(slot.op, Op::Alloca { .. })))
}

/// The raw pointers that an instruction publishes. A pointer that is stored as a pointer comes with the address that it
/// is stored at, if that memory may have a shadow in which the pointer's shadow can be stored too.
pub fn published_addresses<'a>(
    function: &'a Function,
    data: &'a InstData,
) -> impl Iterator<Item = (Value, Option<Value>)> + 'a {
    let (handed, holder) = match data.op {
        Op::Store(access) if is_published(function, access, data.args[1]) => {
            (&data.args[..1], Some(data.args[1]).filter(|_| !access.float_free))
        }
        Op::Opaque(_) => (&data.args[..], None),
        Op::Call(ref call) if matches!(call.meaning, Meaning::Unknown(_)) => (&data.args[..], None),
        _ => (&[][..], None),
    };
    handed.iter().filter_map(move |&value| match address_in(function, value) {
        Some(cast) => Some((function.definition(cast)?.args[0], None)),
        None => (matches!(data.op, Op::Store(_)) && function.address_space(value) == Some(space::RAW))
            .then_some((value, holder)),
    })
}
