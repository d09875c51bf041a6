//! The new signature of a function, and where each of its old outputs lives in it.

use super::{
    Convention, ROOT_LIST,
    classify::{Classifier, Output},
    copying::Address,
    encoding::{TypeDecoder, is_storable},
    leaves::{gc_count, is_all_gc, object_type},
    pointers::base_and_offset,
    rebuild::{Attributes, plain_calls, renumbered},
};
use crate::{
    Code, Diagnostic,
    llvm::{Attribute, DataLayout, Function, Instruction, Module, Position, Type},
    passes::Result,
};

/// The bit of the `memory` attribute that allows writing through arguments.
const WRITES_ARGUMENTS: u64 = 2;

/// The calling conventions of SPIR's kernels, x86's interrupt handlers, and AMD's shaders and kernels.
const WITHOUT_SRET: [u32; 10] = [76, 83, 87, 88, 89, 90, 91, 93, 104, 105];

/// An output and its place in the merged result.
pub struct Placed {
    pub output: Output,
    /// The offset of its field. A paired root list has its buffer's.
    offset: u64,
    pub first_slot: u64,
    /// The callee neither writes nor keeps it.
    pub is_read_only: bool,
    pub is_write_only: bool,
    pub is_fully_written: bool,
    /// What the callee's `align` attribute promises.
    pub alignment: Option<u64>,
}

pub struct Plan {
    /// The old function, which is gone once its body is rewritten.
    pub function: Function,
    pub convention: Convention,
    pub layout: DataLayout,
    pub calls: Vec<Instruction>,
    pub outputs: Vec<Placed>,
    pub merged: Type,
    /// The type of the root parameter's memory, if there is one.
    pub roots: Option<Type>,
}

/// The memory behind the new parameters.
#[derive(Clone, Copy)]
pub struct ResultMemory {
    pub result: Address,
    pub roots: Option<Address>,
}

impl ResultMemory {
    pub fn slot(self, layout: DataLayout, number: u64) -> Option<Address> {
        self.roots.map(|roots| roots.moved(number * layout.size(object_type(roots.base.ty().context()))))
    }

    /// Where an old parameter now points.
    pub fn home(self, layout: DataLayout, placed: &Placed) -> Address {
        let slots = self.slot(layout, placed.first_slot).filter(|_| placed.output.is_list());
        slots.unwrap_or(self.result.moved(placed.offset))
    }
}

impl Plan {
    pub fn new(
        module: &Module,
        function: Function,
        convention: Convention,
        types: &TypeDecoder,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Option<Self>> {
        let layout = module.data_layout();
        let mut outputs = Classifier { layout, function, convention }.outputs(types, warnings)?;
        if outputs.is_empty() {
            return Ok(None);
        }
        if WITHOUT_SRET.contains(&function.calling_convention()) {
            let message = "the function's calling convention does not allow an sret";
            return Err(Diagnostic::new(Code::C5, message).at(*function).inside(function));
        }
        let result = Some(function.signature().result()).filter(|ty| !ty.is_void());
        let context = module.context();
        if is_all_gc(context.structure(&field_types(result, &outputs))) {
            for output in &mut outputs {
                output.partner = None;
            }
        }
        let fields = field_types(result, &outputs);
        let structure = context.structure(&fields);
        if !is_storable(structure) {
            let message = format!("the merged result {structure} has no usable size");
            return Err(Diagnostic::new(Code::C9, message).at(*function).inside(function));
        }
        let merged = if let [only] = fields[..] { only } else { structure };
        let slots = gc_count(merged);
        let roots = (slots > 0 && !is_all_gc(merged)).then(|| object_type(context).array(slots));

        let order = field_order(&outputs);
        let numbers: Vec<_> = (0..outputs.len())
            .map(|at| order.iter().position(|&owner| owner == at || outputs[owner].partner == Some(at)))
            .map(|number| number.expect("an output has a field or a partner with one") + usize::from(result.is_some()))
            .collect();
        let place = |(output, number): (Output, usize)| {
            let first_slot = fields[..number].iter().copied().map(gc_count).sum();
            Placed::new(function, output, layout.member_offset(structure, number as u32), first_slot)
        };
        let outputs = outputs.into_iter().zip(numbers).map(place).collect();
        let plan = Self { function, convention, layout, calls: plain_calls(function)?, outputs, merged, roots };
        plan.check_arguments()?;
        Ok(Some(plan))
    }

    fn check_arguments(&self) -> Result<()> {
        for call in &self.calls {
            for index in self.outputs.iter().map(|placed| placed.output.index) {
                let (base, offset) = base_and_offset(self.layout, call.operand(index as u32));
                if base.is_undefined() || (base.is_zero() && offset == Some(0)) {
                    let message = format!("argument {index} receives a result, but it is {base}");
                    return Err(Diagnostic::new(Code::C8, message).at(**call).inside(call.block().function()));
                }
            }
        }
        Ok(())
    }

    /// The indices, among `count` old arguments, of those that stay.
    pub fn kept(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).filter(|&index| self.outputs.iter().all(|placed| placed.output.index != index))
    }

    /// The number of parameters that come before those that stay.
    pub fn leading(&self) -> usize {
        1 + usize::from(self.roots.is_some())
    }

    /// The new attributes of the function, or of a call with `count` arguments.
    pub fn attributes(&self, new: Function, count: usize, old: impl Fn(Position) -> Vec<Attribute>) -> Attributes {
        let context = self.merged.context();
        let mut all = vec![(Position::Parameter(0), context.type_attribute("sret", self.merged))];
        if let Some(roots) = self.roots {
            all.push((Position::Parameter(1), context.string_attribute(ROOT_LIST, &gc_count(roots).to_string())));
        }
        for attribute in old(Position::Function) {
            let attribute = if attribute.is_named("memory") {
                context.enum_attribute("memory", attribute.number().unwrap_or(0) | WRITES_ARGUMENTS)
            } else if attribute.is_named("enzyme_ReadOnlyOrThrow") {
                context.string_attribute("enzyme_LocalReadOnlyOrThrow", "")
            } else {
                renumbered(attribute, new, |index| self.leading() + self.kept(index).count())
            };
            all.push((Position::Function, attribute));
        }
        for (to, from) in (self.leading()..).zip(self.kept(count)) {
            let attributes = old(Position::Parameter(from)).into_iter().filter(|a| !a.is_named("returned"));
            all.extend(attributes.map(|attribute| (Position::Parameter(to), attribute)));
        }
        all
    }
}

impl Placed {
    fn new(function: Function, output: Output, offset: u64, first_slot: u64) -> Self {
        let position = Position::Parameter(output.index);
        let has = |name| function.has_attribute(position, name);
        let is_unwritten = has("readonly") || has("readnone") || !output.uses.may_write();
        Self {
            offset,
            first_slot,
            is_read_only: is_unwritten && (has("nocapture") || !output.uses.may_capture()),
            is_write_only: has("writeonly"),
            is_fully_written: !output.is_list() && output.uses.fully_write(function, output.ty),
            alignment: function.attribute(position, "align").and_then(Attribute::number),
            output,
        }
    }
}

/// The outputs that have a field: the buffers, then the returned root lists.
fn field_order(outputs: &[Output]) -> Vec<usize> {
    let buffers = (0..outputs.len()).filter(|&at| !outputs[at].is_list());
    buffers.chain((0..outputs.len()).filter(|&at| outputs[at].is_list() && outputs[at].partner.is_none())).collect()
}

fn field_types(result: Option<Type>, outputs: &[Output]) -> Vec<Type> {
    result.into_iter().chain(field_order(outputs).into_iter().map(|at| outputs[at].ty)).collect()
}
