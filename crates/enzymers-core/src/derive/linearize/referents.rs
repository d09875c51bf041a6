//! What a host must know about a sweep's pointers to save the state of a [time loop](crate::derive::Host::allow_checkpoints): which of
//! them are shadows, and what its parameters point to.

use super::Linearizer;
use crate::{
    analysis::{TypeTable, declared_layout},
    facts::{Layout, Slot, abi},
    ir::Value,
    llvm::Position,
};

/// What a parameter points to, if that is not an object.
#[derive(Clone)]
pub enum Referent {
    /// A struct that is passed by reference. It has no objects, or they are passed in a list beside it.
    Bytes {
        size: u64,
        /// The offsets of its raw pointers to floats.
        pointers: Vec<u64>,
    },
    /// A list of this many objects.
    Objects(u64),
    /// The parameter is a `Ptr`.
    Elements { has_floats: bool },
}

impl Referent {
    fn of_struct(layout: &Layout, table: &TypeTable) -> Self {
        if !layout.fields.is_empty() && layout.fields.iter().all(|field| matches!(field.slot, Slot::Object(_))) {
            return Self::Objects(layout.fields.len() as u64);
        }
        let pointers = layout.fields.iter().filter(|field| points_to_floats(field.slot, table));
        Self::Bytes { size: layout.size, pointers: pointers.map(|field| field.offset).collect() }
    }
}

fn points_to_floats(slot: Slot, table: &TypeTable) -> bool {
    matches!(slot, Slot::Data(Some(id)) if !table.is_float_free(id))
}

impl Linearizer<'_, '_, '_> {
    /// Runs once the body is linearised.
    pub(super) fn mark_pointers(&mut self) {
        let of_values = self.lanes.iter().map(|(value, lanes)| (self.primals[value], lanes));
        let levels = self.levels();
        for (primal, lanes) in of_values.chain(self.constant_shadows.values().map(|lanes| (None, lanes))) {
            for (_, &shadow) in lanes.iter().enumerate().filter(|lane| !levels.is_forward_lane(lane.0)) {
                if self.builder.ty(shadow).is_pointer() && Some(shadow) != primal {
                    self.out.marks.to_adjoints.insert(shadow);
                }
            }
        }
        for (param, referent) in self.referents() {
            for &pointer in self.primals[param].iter().chain(&self.lanes[param]) {
                self.out.marks.referents.insert(pointer, referent.clone());
            }
        }
    }

    /// Leaves out the buffers for results, which come before the task's state and start uninitialised.
    fn referents(&self) -> Vec<(Value, Referent)> {
        let (source, table) = (self.source, self.engine.table);
        let origin = source.origin.filter(|origin| origin.parameters().len() == source.params.len());
        let Some(origin) = origin else { return Vec::new() };
        let is_state = |index: &usize| origin.has_attribute(Position::Parameter(*index), abi::TASK_STATE_PARAMETER);
        let describe = |index: usize| {
            let param = Some(source.params[index]).filter(|&param| !source.is_object(param))?;
            match declared_layout(origin, Position::Parameter(index))?.slot_at(0)?.0 {
                Slot::Object(id) => Some((param, Referent::of_struct(table.get(id?)?, table))),
                slot @ Slot::Data(_) => Some((param, Referent::Elements { has_floats: points_to_floats(slot, table) })),
                _ => None,
            }
        };
        let first = (0..source.params.len()).find(is_state).unwrap_or(0);
        (first..source.params.len()).filter_map(describe).collect()
    }
}
