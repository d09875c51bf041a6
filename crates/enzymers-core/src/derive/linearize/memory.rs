//! Shadow memory: linearisation of allocations, loads and stores.
//!
//! A shadow has the layout of its object. Where the object has a float, the shadow has its tangent. Where it has a
//! pointer, the shadow points to the target's shadow. Integers are the same in both, so that a shadow array has the
//! right length. Each allocation and store is *mirrored* to keep this true:
//!
//! ```text
//! a = allocate                   da = allocate; clear da; a = allocate
//! store x, a          =>         store x, a;        store dx, da           a float
//! store p, a + 8                 store p, a + 8;    store dp, da + 8       a pointer
//! store n, a + 16                store n, a + 16;   store n, da + 16       an integer
//! ```
//!
//! In reverse mode only the accesses to a shadow's floats are linear. The rest stays in the forward sweep, so the
//! reverse sweep finds each shadow built, with zeros for its floats.
//!
//! An object that cannot reach a float is its own shadow, and stores to it are not mirrored.

use super::Linearizer;
use crate::{
    Refusal,
    analysis::constant_table,
    derive::write_barrier,
    facts::{
        self,
        abi::{Symbol, space},
    },
    ir::{Access, AliasClass, Function, Inst, Meaning, Object, Op, Side, Value, Values},
    llvm::Opcode::*,
};

impl Linearizer<'_, '_, '_> {
    fn lane_class(&self, lane: usize) -> AliasClass {
        if self.levels().is_forward_lane(lane) { AliasClass::ForwardLane } else { AliasClass::Shadow }
    }

    fn shadow_access(&self, primal: Access, lane: usize) -> Access {
        // Lanes are disjoint, except with forward mode inside reverse mode. There an inner tangent may also be an
        // argument, and two lanes then add to the same adjoint.
        let side = (!self.levels().has_forward_inside_reverse())
            .then_some(Side::Shadow { lane: lane as u32, width: self.width() as u32 });
        Access { side, region: primal.region, ..Access::new(self.lane_class(lane), primal.alignment) }
    }

    /// Puts the access that was copied last into the alias scope that no shadow overlaps.
    fn mark_primal_access(&mut self) {
        if let Some((_, data)) = self.builder.function.insts.last_mut()
            && let Op::Load(access) | Op::Store(access) = &mut data.op
        {
            access.side = Some(Side::Primal);
        }
    }

    /// Defines the shadow of a pointer that is computed without reading memory.
    pub(super) fn derived_pointer(&mut self, inst: Inst) {
        let data = &self.source[inst];
        let result = data.result();
        let object = self.source.as_object(result).filter(|_| self.source.address_space(result) != Some(space::RAW));
        match (&data.op, data.op.meaning(), object) {
            (&Op::Alloca { ty, count, alignment, .. }, ..) => {
                let op = Op::Alloca { ty, count, alignment, zeroed: true };
                self.for_lanes(result, |this, _| this.builder.value(op.clone(), &[], this.source.ty(result)));
            }
            // Use the shadow object itself, not a cast of its raw address. Julia's GC lowering would give such a cast
            // neither a root nor write barriers.
            (.., Some(object)) => {
                let (shadows, address_space) =
                    (self.constant_shadows[&object.index].clone(), self.source.address_space(result));
                self.for_lanes(result, |this, lane| {
                    this.builder.in_space(shadows[lane], address_space.unwrap_or(space::OBJECT))
                });
            }
            (_, Some(&Meaning::Object(object)), _) => {
                let shadows = self.shadow_constant_object(inst, object);
                self.for_lanes(result, |this, lane| {
                    let inside = this.builder.in_space(shadows[lane], space::INTERIOR);
                    this.builder.call_runtime(Symbol::AddressOfObject, this.source.ty(result), &[inside])[0]
                });
            }
            (Op::Cast(LLVMIntToPtr) | Op::ExtractElement, ..) => self.foreign_pointer(result),
            _ => self.for_lanes(result, |this, lane| this.copy_lane(inst, lane)[0]),
        }
    }

    /// The temporary shadows of a constant object. They are looked up in the entry block, because the look-up may
    /// collect, which must not happen while an object is being initialised.
    fn shadow_constant_object(&mut self, inst: Inst, object: Object) -> Values {
        if !self.constant_shadows.contains_key(&object.index) {
            let block = std::mem::replace(&mut self.builder.block, Function::ENTRY);
            let rest = std::mem::take(&mut self.builder.function.blocks[Function::ENTRY]);
            let (slots, rest) = rest
                .split_at(rest.iter().take_while(|&&inst| matches!(self.builder[inst].op, Op::Alloca { .. })).count());
            self.builder.function.blocks[Function::ENTRY].extend(slots);
            let raw = self.builder.copy(self.source, inst, &[])[0];
            let primal = self.builder.in_space(raw, space::OBJECT);
            let shadows = (0..self.width())
                .map(|lane| self.engine.host.literal_shadow(&mut self.builder, primal, lane))
                .collect();
            self.constant_shadows.insert(object.index, shadows);
            self.builder.function.blocks[Function::ENTRY].extend(rest);
            self.builder.block = block;
        }
        self.constant_shadows[&object.index].clone()
    }

    /// Gives a global table of constants a shadow of zeros on the stack. The adjoints that are added to it are
    /// discarded.
    pub(super) fn shadow_constant_table(&mut self, pointer: Value) {
        let Some(table) = self.source.as_constant(pointer).and_then(constant_table) else { return };
        // Other functions would not see what is stored in the shadow of a variable.
        let is_variable = !table.is_read_only() && !self.builder.module.global_has_metadata(table, facts::INACTIVE);
        if is_variable && self.activity.holds_active_floats(pointer) {
            self.refuse(Refusal::ForeignMemory);
        }
        let address_space = self.source.address_space(pointer).unwrap_or(space::RAW);
        // The pointer may be displaced from the table's start, as it is for indices that count from one.
        let size = self.builder.module.data_layout().size(table.global_type());
        let margin = if self.source.as_constant(pointer) == Some(table) { 0 } else { size };
        let bytes = self.builder.context().int(8).array(size + 2 * margin);
        self.for_lanes(pointer, |this, _| {
            let zeros = this.builder.alloca(bytes, true);
            this.builder.within(Function::ENTRY, |builder| {
                let displacement = builder.word(margin as i64);
                let start = if margin == 0 { zeros } else { builder.offset(zeros, displacement) };
                builder.in_space(start, address_space)
            })
        });
    }

    /// Defines the shadow of a pointer that comes from code without a derivative.
    pub(super) fn foreign_pointer(&mut self, pointer: Value) {
        if !self.activity.is_shadowed(pointer) {
            return;
        }
        if self.source.is_object(pointer) {
            let object = self.primal(pointer);
            self.for_lanes(pointer, |this, lane| this.engine.host.temporary_shadow(&mut this.builder, object, lane));
        } else if self.activity.accesses_active_floats(pointer) {
            self.refuse(Refusal::ForeignMemory);
        }
    }

    pub(super) fn load(&mut self, inst: Inst, access: Access) {
        let (address, result) = (self.source[inst].args[0], self.source[inst].result());
        let ty = self.source.ty(result);
        self.check_addresses(inst);
        self.copy_primal(inst);
        if ty.is_float() && self.activity.is_active(result) {
            self.mark_primal_access();
            self.for_lanes(result, |this, lane| {
                if this.is_outer_only(result, lane) {
                    return this.builder.zero(ty);
                }
                let shadow = this.lane(address, lane);
                this.builder.load(ty, shadow, this.shadow_access(access, lane))
            });
        } else if !self.activity.is_shadowed(address) {
            self.foreign_pointer(result);
        } else if self.may_load_pending(inst) {
            self.for_lanes(result, |this, lane| this.load_element_shadow(inst, access, lane));
            self.check_loaded_part(inst, access);
        } else if self.activity.is_shadowed(result) && !access.float_free {
            self.for_lanes(result, |this, lane| this.copy_lane(inst, lane)[0]);
            self.check_loaded_part(inst, access);
        }
        if self.activity.is_repeatable(inst) {
            let is_ordinary = |lane: usize| ty.is_pointer() || self.levels().is_forward_lane(lane);
            let lanes = self.lanes[result].iter().filter(|_| !self.may_load_pending(inst)).enumerate();
            let shadows: Values = lanes.filter(|&(lane, _)| is_ordinary(lane)).map(|(_, &loaded)| loaded).collect();
            for loaded in shadows.into_iter().chain([self.primal(result)]) {
                self.out.repeatable.insert(loaded);
            }
        }
    }

    pub(super) fn store(&mut self, inst: Inst, access: Access) {
        let [value, address] = self.source[inst].args[..] else { unreachable!("a store has two operands") };
        let is_float = self.source.ty(value).is_float();
        let is_table = self.source.as_constant(self.source.base_pointer(address)).is_some();
        if is_float && self.activity.is_active(value) && (is_table || !self.activity.accesses_active_floats(address)) {
            self.refuse(Refusal::ForeignMemory);
        }
        self.check_addresses(inst);
        self.check_capacity(inst);
        self.copy_primal(inst);
        let is_mirrored = if is_float {
            self.activity.accesses_active_floats(address)
        } else {
            self.activity.is_shadowed(address) && !access.float_free
        };
        if is_mirrored && is_float {
            self.mark_primal_access();
        }
        for lane in (0..self.width()).filter(|_| is_mirrored) {
            let (stored, shadow) = (self.lane(value, lane), self.lane(address, lane));
            let mirrored = if is_float { self.shadow_access(access, lane) } else { access };
            match self.source[inst].op {
                Op::AtomicAdd(_) if self.lanes[value].is_empty() => {}
                Op::AtomicAdd(_) => {
                    let op = Op::AtomicAdd(Access { ordering: access.ordering, ..mirrored });
                    self.builder.inst(op, &[stored, shadow], &[]);
                }
                _ => self.builder.store(stored, shadow, mirrored),
            }
            if self.source.is_object(value) && self.source.as_constant(value).is_none() {
                self.needs_barrier = !self.barrier_for_store(shadow, stored);
            }
        }
    }

    /// Emits a write barrier for a store to a shadow, if the parent object is known, and gives whether it is. The
    /// original store may have none, because its parent is new or its child is a constant, but neither need hold for
    /// the shadows.
    fn barrier_for_store(&mut self, address: Value, child: Value) -> bool {
        let Some(parent) = self.parent_object(address) else { return false };
        write_barrier(self.engine.host, &mut self.builder, parent, child);
        true
    }

    /// The object that an address of the linearised function lies in, if that is known.
    pub(super) fn parent_object(&self, address: Value) -> Option<Value> {
        let base = self.builder.base_pointer(address);
        let parent = match self.builder.definition(base) {
            Some(data) if data.op.meaning() == Some(&Meaning::Loaded) => data.args[0],
            _ => base,
        };
        self.builder.is_object(parent).then_some(parent)
    }

    /// Mirrors an allocation. The shadow is allocated first and cleared at once, because the next allocation may
    /// collect and must find it valid.
    pub(super) fn allocate(&mut self, inst: Inst, is_memory: bool) {
        let data = &self.source[inst];
        let instances = self.source.as_object(data.args[2]).and_then(|object| object.instances);
        let is_float_free = instances.is_some_and(|id| self.engine.table.is_float_free(id));
        let has_pointers = instances.is_none_or(|id| self.engine.table.has_pointers(id));
        let args = self.primals(&data.args);
        if self.activity.is_shadowed(data.result()) && !is_float_free {
            self.for_lanes(data.result(), |this, _| {
                let shadow = this.builder.copy(this.source, inst, &args)[0];
                this.clear_new_object(shadow, args[1], is_memory, has_pointers);
                shadow
            });
        }
        self.copy_primal(inst);
        if has_pointers && self.precedes_pending_load(inst) {
            let object = self.primal(data.result());
            self.clear_new_object(object, args[1], is_memory, has_pointers);
        }
    }

    fn clear_new_object(&mut self, object: Value, bytes: Value, is_memory: bool, has_pointers: bool) {
        if is_memory {
            self.builder.clear_new_memory(object, bytes);
        } else {
            let start = self.builder.field(object, 0);
            self.builder.clear(start, bytes, has_pointers);
        }
    }

    /// Mirrors `unsafe_wrap`. The new shadow wraps the shadow of the elements, and never owns them.
    pub(super) fn wrap(&mut self, inst: Inst) {
        let data = &self.source[inst];
        self.copy_primal(inst);
        if self.lanes[data.args[1]].is_empty() {
            self.foreign_pointer(data.result());
        } else if self.activity.is_shadowed(data.result()) {
            let mut args = self.primals(&data.args);
            args[3] = self.builder.zero(self.source.ty(data.args[3]));
            self.for_lanes(data.result(), |this, lane| {
                args[1] = this.lane(data.args[1], lane);
                this.builder.copy(this.source, inst, &args)[0]
            });
        }
    }

    pub(super) fn box_float(&mut self, inst: Inst) {
        let data = &self.source[inst];
        self.copy_primal(inst);
        if self.activity.is_shadowed(data.result()) {
            self.for_lanes(data.result(), |this, lane| this.box_tangent(data.args[0], lane));
        }
    }

    /// A new box of one lane of a `Float32` or a `Float64`.
    pub(super) fn box_tangent(&mut self, float: Value, lane: usize) -> Value {
        let zero = self.builder.zero(self.source.ty(float));
        let shadow = self.new_box(zero);
        let (tangent, address) = (self.lane(float, lane), self.builder.field(shadow, 0));
        self.builder.store(tangent, address, Access::new(self.lane_class(lane), 4));
        self.out.shadows.insert(shadow);
        shadow
    }

    pub(super) fn new_box(&mut self, float: Value) -> Value {
        let is_single = self.builder.size_of(self.builder.ty(float)) == 4;
        let symbol = if is_single { Symbol::BoxFloat32 } else { Symbol::BoxFloat64 };
        self.builder.call_runtime(symbol, self.builder.object_type(), &[float])[0]
    }

    /// Mirrors a copy or a fill of bytes that are not floats. The shadow is copied from the destination after the
    /// original copy, which is right even if the destination is its own shadow.
    pub(super) fn mirror_bytes(&mut self, inst: Inst) {
        let data = &self.source[inst];
        let [destination, source, bytes] = [data.args[0], data.args[1], data.args[2]];
        self.copy_primal(inst);
        for &result in &data.results {
            self.lanes[result] = self.lanes[destination].clone();
        }
        let is_fill = !self.source.ty(source).is_pointer();
        for lane in (0..self.width())
            .filter(|_| self.activity.is_shadowed(destination) && !super::calls::is_float_free(data))
            .collect::<Vec<_>>()
        {
            if is_fill {
                self.copy_lane(inst, lane);
            } else {
                let (shadow, written, bytes) =
                    (self.lane(destination, lane), self.primal(destination), self.primal(bytes));
                self.builder.move_bytes(shadow, written, bytes);
            }
        }
    }
}
