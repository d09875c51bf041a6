//! Run-time checks that a shadow still has the structure of its object.
//!
//! Derivative code addresses a shadow with the sizes and indices of its object. That is safe while every change to the
//! object is mirrored. But code without a derivative may change it, or may return it under a second name that has no
//! shadow or another one. Where [that is possible](crate::analysis::Activity::shadows_may_lag), each step from an
//! object to its parts first compares the two, and refuses if the shadow has fallen behind:
//!
//! ```text
//! elements = load array.data          refuse if load array.size != load shadow.size
//!                               =>    elements = load array.data
//!                                     shadow_elements = load shadow.data
//! ```
//!
//! A failed check only throws, as a bounds check does, and it stands beside a load that LLVM has already moved out
//! of the loops that do not change it. All lanes have the same structure, so the first one answers for them.

use super::Linearizer;
use crate::{
    Refusal,
    facts::abi::{Symbol, offset},
    ir::{Access, AliasClass, Function, Inst, InstData, Meaning, Op, Value},
    llvm::{
        IntPredicate::*,
        Opcode::{LLVMAnd, LLVMOr},
    },
};

/// Whether a store sets the length of an existing array with floats. Julia writes that as a copy without an alias
/// class, so the array is recognised by another access to its header.
fn sets_size(function: &Function, store: Inst) -> bool {
    let (size, address) = (function[store].args[0], function[store].args[1]);
    let array = function.base_pointer(address);
    let is_at_size = |data: &InstData| {
        matches!(data.op, Op::Offset { .. }) && function.as_int(data.args[1]) == Some(offset::ARRAY_SIZE as i64)
    };
    let reads_header = |data: &InstData| {
        matches!(data.op, Op::Load(access) if matches!(access.class, AliasClass::FloatArrayHeader(_)))
            && function.base_pointer(data.args[0]) == array
    };
    function.ty(size).int_width() == Some(64)
        && function.is_object(array)
        && function.definition(address).is_some_and(is_at_size)
        && function.definition(array).is_none_or(|data| data.op.meaning() != Some(&Meaning::Allocate))
        && function.all_insts().any(|inst| reads_header(&function[inst]))
}

impl Linearizer<'_, '_, '_> {
    /// The object that an access goes to and its shadow, unless only this function and its callees can reach it.
    fn exposed_pair(&mut self, address: Value) -> Option<(Value, Value)> {
        let object = self.source.base_pointer(address);
        let &shadow = self.lanes[object].first().filter(|_| self.activity.escapes(address))?;
        Some((self.primal(object), shadow))
    }

    fn load_words(&mut self, (object, shadow): (Value, Value), offset: u64, class: AliasClass) -> (Value, Value) {
        let [first, second] = [object, shadow].map(|holder| {
            let address = self.builder.field(holder, offset);
            self.builder.load(self.builder.word_type(), address, Access::new(class, 8))
        });
        (first, second)
    }

    /// Whether a `Memory` is longer than its shadow.
    fn is_longer(&mut self, memories: (Value, Value)) -> Value {
        let (length, shadow_length) = self.load_words(memories, offset::MEMORY_LENGTH, AliasClass::MemoryHeader);
        self.builder.compare_ints(LLVMIntSGT, length, shadow_length)
    }

    /// Comes after a load of a pointer, and of its shadow.
    pub(super) fn check_loaded_part(&mut self, load: Inst, access: Access) {
        let (source, address, part) = (self.source, self.source[load].args[0], self.source[load].result());
        let is_checked = self.engine.activity.shadows_may_lag && source.ty(part).is_pointer();
        let Some(&part_shadow) = self.lanes[part].first().filter(|_| is_checked) else { return };
        let Some(holders) = self.exposed_pair(address) else { return };
        let holder = source.base_pointer(address);
        let is_field = |op: &Op| matches!(op, Op::Load(access) if access.class == AliasClass::Mutable);
        let lags = match access.class {
            AliasClass::FloatArrayHeader(dimensions) if source.is_object(holder) && !source.is_object(part) => {
                self.has_other_size(holders, dimensions)
            }
            // A field, as in a `Dict`. The `Memory` of an `Array` may have spare capacity that its shadow lacks.
            AliasClass::MemoryHeader if source.definition(holder).is_some_and(|data| is_field(&data.op)) => {
                self.is_longer(holders)
            }
            AliasClass::Elements | AliasClass::Mutable if source.is_object(part) => {
                self.has_other_type(load, part_shadow)
            }
            _ => return,
        };
        self.engine.host.refuse_if(&mut self.builder, lags, Refusal::ShadowLags);
    }

    fn has_other_size(&mut self, arrays: (Value, Value), dimensions: u8) -> Value {
        let mut differs = self.builder.zero(self.builder.context().int(1));
        for dimension in 0..u64::from(dimensions) {
            let (own, other) = self.load_words(arrays, offset::ARRAY_SIZE + 8 * dimension, AliasClass::ArrayHeader);
            let is_unequal = self.builder.compare_ints(LLVMIntNE, own, other);
            differs = self.builder.binary(LLVMOr, differs, is_unequal);
        }
        differs
    }

    /// Whether a loaded object has a shadow that is null or of another type.
    fn has_other_type(&mut self, load: Inst, shadow: Value) -> Value {
        let object = self.primal(self.source[load].result());
        let null = self.builder.zero(self.builder.object_type());
        let is_assigned = self.builder.compare_ints(LLVMIntNE, object, null);
        let mut differs = self.builder.is_zero(shadow);
        // Julia gives the size of the target where the declared type is concrete.
        let is_concrete = self.source[load].origin.is_some_and(|origin| {
            origin.metadata("dereferenceable").or(origin.metadata("dereferenceable_or_null")).is_some()
        });
        if !is_concrete {
            let any_object = self.builder.value(Op::ObjectTable, &[], self.builder.object_type());
            let [own, other] = [object, shadow].map(|value| {
                let is_null = self.builder.is_zero(value);
                let readable = self.builder.select(is_null, any_object, value);
                self.builder.call_runtime(Symbol::TypeOf, self.builder.object_type(), &[readable])[0]
            });
            let has_other_tag = self.builder.compare_ints(LLVMIntNE, own, other);
            differs = self.builder.binary(LLVMOr, differs, has_other_tag);
        }
        self.builder.binary(LLVMAnd, is_assigned, differs)
    }

    /// Comes before a store. A vector grows into its spare capacity, which its shadow must have too. A shadow that
    /// the user has made may lack it, so this is checked in every derivative.
    pub(super) fn check_capacity(&mut self, store: Inst) {
        let (source, size, address) = (self.source, self.source[store].args[0], self.source[store].args[1]);
        if !sets_size(source, store) {
            return;
        }
        let Some(arrays) = self.exposed_pair(address) else { return };
        let [memory, shadow_memory] = [arrays.0, arrays.1].map(|array| {
            let address = self.builder.field(array, offset::ARRAY_MEMORY);
            self.builder.load(self.builder.object_type(), address, Access::new(AliasClass::ArrayHeader, 8))
        });
        let (before, shadow_before) = self.load_words(arrays, offset::ARRAY_SIZE, AliasClass::ArrayHeader);
        let after = self.primal(size);
        let (grows, is_longer) =
            (self.builder.compare_ints(LLVMIntSGT, after, before), self.is_longer((memory, shadow_memory)));
        let lacks_room = self.builder.binary(LLVMAnd, grows, is_longer);
        let has_other_size = self.builder.compare_ints(LLVMIntNE, before, shadow_before);
        let lags = self.builder.binary(LLVMOr, lacks_room, has_other_size);
        self.engine.host.refuse_if(&mut self.builder, lags, Refusal::ShadowLags);
    }
}
