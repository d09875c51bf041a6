//! Divides an address into a constant and a sum of other values. Two addresses with the same sum
//! are the same distance apart in every thread.

use rustc_hash::FxHashMap;

use crate::llvm::{DataLayout, Module, Opcode, Opcode::*, Value};

/// How an integer is made as wide as an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Widening {
    None,
    Signed,
    Unsigned,
}

/// Values, each with its factor.
#[derive(Clone, Default, PartialEq)]
pub struct Terms(FxHashMap<(Value, Widening), i64>);

impl Terms {
    pub fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.0.keys().map(|term| term.0)
    }
}

type Form = (Terms, i64);

/// `left + factor * right`, modulo the width of an address.
fn add((mut terms, constant): Form, factor: i64, right: Form) -> Form {
    for (term, own) in right.0.0 {
        let total = terms.0.entry(term).or_default();
        *total = total.wrapping_add(own.wrapping_mul(factor));
    }
    terms.0.retain(|_, factor| *factor != 0);
    (terms, constant.wrapping_add(right.1.wrapping_mul(factor)))
}

pub struct Forms {
    data_layout: DataLayout,
    known: FxHashMap<(Value, Widening), Form>,
}

impl Forms {
    pub fn new(module: &Module) -> Self {
        Self { data_layout: module.data_layout(), known: FxHashMap::default() }
    }

    pub fn of_address(&mut self, address: Value) -> Form {
        self.of(address, Widening::None)
    }

    fn of(&mut self, value: Value, widening: Widening) -> Form {
        if let Some(known) = self.known.get(&(value, widening)) {
            return known.clone();
        }
        let whole = || (Terms(FxHashMap::from_iter([((value, widening), 1)])), 0);
        let form = self.divide(value, widening).unwrap_or_else(whole);
        self.known.insert((value, widening), form.clone());
        form
    }

    fn divide(&mut self, value: Value, widening: Widening) -> Option<Form> {
        let constant = |value: Value| value.as_int().filter(|&number| number >= 0 || widening != Widening::Unsigned);
        if let Some(number) = constant(value) {
            return Some((Terms::default(), number));
        }
        let opcode = value.operation()?;
        let mut operand = |index| self.of(value.operand(index), widening);
        Some(match opcode {
            LLVMGetElementPtr if value.operands().len() == 2 => {
                let (base, index) = (operand(0), value.operand(1));
                let widening = if index.ty().int_width()? < 64 { Widening::Signed } else { Widening::None };
                add(base, self.data_layout.size(value.indexed_type()) as i64, self.of(index, widening))
            }
            LLVMZExt => self.of(value.operand(0), Widening::Unsigned),
            LLVMSExt if widening != Widening::Unsigned => self.of(value.operand(0), Widening::Signed),
            _ if !is_exact(value, opcode, widening) => return None,
            LLVMAdd | LLVMOr => add(operand(0), 1, operand(1)),
            LLVMSub => add(operand(0), -1, operand(1)),
            LLVMMul => add(Form::default(), constant(value.operand(1))?, operand(0)),
            _ => add(Form::default(), 1i64.checked_shl(constant(value.operand(1))?.try_into().ok()?)?, operand(0)),
        })
    }
}

/// Whether a value is a sum, a product or a left shift that gives the same on widened operands.
fn is_exact(value: Value, opcode: Opcode, widening: Widening) -> bool {
    value.as_instruction().is_some_and(|instruction| match (opcode, widening) {
        (LLVMOr, _) => instruction.is_disjoint(),
        (LLVMAdd | LLVMSub | LLVMMul | LLVMShl, Widening::None) => true,
        (LLVMAdd | LLVMSub | LLVMMul | LLVMShl, Widening::Signed) => instruction.no_wrap().0,
        (LLVMAdd | LLVMSub | LLVMMul | LLVMShl, Widening::Unsigned) => instruction.no_wrap().1,
        _ => false,
    })
}
