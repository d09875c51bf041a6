//! Making and reading constants.

use super::{Opcode, Type, Value, value::raw_values};

impl Type {
    pub fn zero(self) -> Value {
        Value(ffi!(LLVMConstNull(self.0)))
    }

    pub fn undef(self) -> Value {
        Value(ffi!(LLVMGetUndef(self.0)))
    }

    /// An integer of this type, or a vector that repeats it.
    pub fn const_int(self, value: i64) -> Value {
        self.splat(Value(ffi!(LLVMConstInt(self.scalar().0, value as u64, 1))))
    }

    /// A float of this type, or a vector that repeats it.
    pub fn const_float(self, value: f64) -> Value {
        self.splat(Value(ffi!(LLVMConstReal(self.scalar().0, value))))
    }

    /// A constant of this struct or array type.
    pub fn const_aggregate(self, members: &[Value]) -> Value {
        match self.repetition() {
            Some((element, _)) => element.const_array_of(members),
            None => Value(ffi!(LLVMConstNamedStruct(self.0, raw_values(members), members.len() as u32))),
        }
    }

    fn splat(self, scalar: Value) -> Value {
        self.vector_length().map_or(scalar, |length| Value::const_vector(&vec![scalar; length as usize]))
    }

    /// A constant array with elements of this type.
    pub fn const_array_of(self, elements: &[Value]) -> Value {
        Value(ffi!(LLVMConstArray2(self.0, raw_values(elements), elements.len() as u64)))
    }

    /// A constant pointer as a pointer of this type.
    pub fn const_pointer_cast(self, pointer: Value) -> Value {
        Value(ffi!(LLVMConstPointerCast(pointer.0, self.0)))
    }
}

impl Value {
    pub fn const_vector(elements: &[Value]) -> Value {
        Value(ffi!(LLVMConstVector(raw_values(elements), elements.len() as u32)))
    }

    pub fn is_constant(self) -> bool {
        ffi!(LLVMIsConstant(self.0)) != 0
    }

    /// Whether this is undef or poison.
    pub fn is_undefined(self) -> bool {
        ffi!(LLVMIsUndef(self.0)) != 0
    }

    /// Whether this is a constant whose bits are all zero.
    pub fn is_zero(self) -> bool {
        ffi!(LLVMIsNull(self.0)) != 0
    }

    /// The sign-extended value of an integer constant of at most 64 bits.
    pub fn as_int(self) -> Option<i64> {
        let is_integer = !ffi!(LLVMIsAConstantInt(self.0)).is_null();
        (is_integer && self.ty().int_width()? <= 64).then(|| ffi!(LLVMConstIntGetSExtValue(self.0)))
    }

    pub fn as_float(self) -> Option<f64> {
        let mut loses_precision = 0;
        let is_float = !ffi!(LLVMIsAConstantFP(self.0)).is_null();
        is_float.then(|| ffi!(LLVMConstRealGetDouble(self.0, &mut loses_precision)))
    }

    /// A member of a constant struct, array or vector.
    pub fn member(self, index: u32) -> Option<Value> {
        Self::nullable(ffi!(LLVMGetAggregateElement(self.0, index)))
    }

    /// The operation of a constant expression.
    pub fn expression_opcode(self) -> Option<Opcode> {
        (!ffi!(LLVMIsAConstantExpr(self.0)).is_null()).then(|| ffi!(LLVMGetConstOpcode(self.0)))
    }
}
