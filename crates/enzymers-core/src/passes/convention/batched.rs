//! `enzyme-fixup-batched-julia`: scalarises a parameter that is a batch of result pointers into one parameter for each
//! lane.
//!
//! ```text
//! define void @f([2 x ptr] "enzyme_sret_v"="T" %out)
//! =>
//! define void @f(ptr "enzyme_sret"="T" %out.0, ptr "enzyme_sret"="T" %out.1)
//! ```
//!
//! It runs before the pass that merges results, which knows only plain pointers.

use super::{
    BATCHED, BUFFER, definitions,
    encoding::TypeDecoder,
    rebuild::{Attributes, at_entry, call_like, plain_calls, renumbered, succeed},
};
use crate::{
    Code, Diagnostic,
    llvm::{Attribute, Builder, Function, Instruction, Module, Opcode, Position, Type, Value},
    passes::{Outcome, Result},
};

/// Attributes that are invalid on a pointer, or on more than one parameter.
const NOT_FOR_LANES: [&str; 6] = ["returned", "nest", "swiftself", "swiftasync", "zeroext", "signext"];

/// The widest batch. LLVM copies all of a function's attributes to add one, so the time is quadratic in this.
const MOST_LANES: u64 = 1 << 10;

struct Split {
    function: Function,
    /// The width of each parameter that is split.
    widths: Vec<Option<u32>>,
    calls: Vec<Instruction>,
}

pub fn split_batches(module: &Module, only: &[Function], registered: &[Type]) -> Result<Outcome> {
    let splits = definitions(only).filter_map(|f| Split::new(f).transpose()).collect::<Result<Vec<_>>>()?;
    let types = TypeDecoder::new(module, registered);
    let dso_local = module.dso_local_among(splits.iter().map(|split| split.function));
    for split in &splits {
        let function = split.rewrite_function(module, &types, dso_local.contains(&split.function));
        for &call in &split.calls {
            split.rewrite_call(function, call, &types);
        }
    }
    Ok(Outcome { changed: !splits.is_empty(), warnings: Vec::new() })
}

pub fn batched_attribute(function: Function, index: usize) -> Option<&'static str> {
    BATCHED.into_iter().find(|name| function.has_attribute(Position::Parameter(index), name))
}

fn width(function: Function, index: usize, parameter: Value) -> Result<Option<u32>> {
    let ty = parameter.ty();
    let lanes = ty.repetition().filter(|(lane, _)| ty.is_aggregate() && lane.is_pointer());
    match (lanes, batched_attribute(function, index)) {
        (None, Some(name)) => {
            let message = format!("\"{name}\" is on a parameter that is not an array of pointers");
            Err(Diagnostic::new(Code::C2, message).at(parameter).inside(function))
        }
        (Some((lane, length)), name) if name.is_some() || matches!(lane.address_space(), Some(11..=13)) => {
            if length > MOST_LANES {
                let message = format!("a batch has {length} lanes, and at most {MOST_LANES} can be split");
                return Err(Diagnostic::new(Code::C2, message).at(parameter).inside(function));
            }
            Ok(Some(length as u32))
        }
        _ => Ok(None),
    }
}

impl Split {
    fn new(function: Function) -> Result<Option<Self>> {
        let parameters = function.parameters();
        let widths = parameters.iter().enumerate().map(|(index, &parameter)| width(function, index, parameter));
        let widths = widths.collect::<Result<Vec<_>>>()?;
        if widths.iter().all(Option::is_none) {
            return Ok(None);
        }
        if widths[0] > Some(1) && function.has_attribute(Position::Parameter(1), "sret") {
            let message = "splitting the first parameter would move the sret beyond the second place";
            return Err(Diagnostic::new(Code::C5, message).at(parameters[1]).inside(function));
        }
        Ok(Some(Self { function, widths, calls: plain_calls(function)? }))
    }

    /// Variadic arguments are never split.
    fn width(&self, index: usize) -> Option<u32> {
        self.widths.get(index).copied().flatten()
    }

    fn first_lane(&self, index: usize) -> usize {
        (0..index).map(|earlier| self.width(earlier).unwrap_or(1) as usize).sum()
    }

    /// The new attributes of a function or a call with `count` arguments.
    fn attributes(
        &self,
        function: Function,
        count: usize,
        old: impl Fn(Position) -> Vec<Attribute>,
        types: &TypeDecoder,
    ) -> Attributes {
        let mut all: Attributes = old(Position::Result).into_iter().map(|a| (Position::Result, a)).collect();
        for attribute in old(Position::Function) {
            all.push((Position::Function, renumbered(attribute, function, |index| self.first_lane(index))));
        }
        for index in 0..count {
            for attribute in old(Position::Parameter(index)) {
                if self.width(index).is_none() || !NOT_FOR_LANES.iter().any(|name| attribute.is_named(name)) {
                    let attribute = without_suffix(attribute, function, types);
                    let lanes = self.first_lane(index)..self.first_lane(index + 1);
                    all.extend(lanes.map(|lane| (Position::Parameter(lane), attribute)));
                }
            }
        }
        all
    }

    fn rewrite_function(&self, module: &Module, types: &TypeDecoder, is_dso_local: bool) -> Function {
        let (old, signature) = (self.function, self.function.signature());
        let lanes = |(ty, width): (Type, &Option<u32>)| width.map_or(vec![ty], |w| vec![ty.element(); w as usize]);
        let parameters: Vec<_> = signature.parameters().into_iter().zip(&self.widths).flat_map(lanes).collect();
        let attributes = self.attributes(old, self.widths.len(), |at| old.attributes(at), types);
        let signature = Type::function(signature.result(), &parameters, signature.is_variadic());
        let new = module.transplant(old, signature, is_dso_local);
        for (position, attribute) in attributes {
            new.add_attribute(position, attribute);
        }

        let (builder, parameters) = (at_entry(new), new.parameters());
        for (index, parameter) in old.parameters().into_iter().enumerate() {
            let lanes = &parameters[self.first_lane(index)..self.first_lane(index + 1)];
            if self.width(index).is_none() {
                succeed(parameter, lanes[0]);
                continue;
            }
            let (name, mut array) = (parameter.name(), parameter.ty().undef());
            for (number, &lane) in (0..).zip(lanes) {
                if !name.is_empty() {
                    lane.set_name(&format!("{name}.{number}"));
                }
                array = builder.insert_value(array, lane, number);
            }
            succeed(parameter, array);
        }
        old.erase();
        new
    }

    fn rewrite_call(&self, function: Function, old: Instruction, types: &TypeDecoder) {
        let builder = Builder::new(function.ty().context());
        builder.move_before(old);
        let mut arguments = Vec::new();
        for (index, argument) in old.arguments().into_iter().enumerate() {
            match self.width(index) {
                Some(width) => arguments.extend((0..width).map(|lane| extract_lane(&builder, argument, lane))),
                None => arguments.push(argument),
            }
        }
        let new = call_like(&builder, old, function, &arguments);
        new.copy_tail_marker(old, false);
        for (position, attribute) in self.attributes(function, old.arguments().len(), |at| old.attributes(at), types) {
            new.add_attribute(position, attribute);
        }
        if !old.ty().is_void() {
            succeed(*old, *new);
        }
        old.erase();
    }
}

fn without_suffix(attribute: Attribute, function: Function, types: &TypeDecoder) -> Attribute {
    let Some(key) = BATCHED.into_iter().find(|name| attribute.is_named(name)) else { return attribute };
    let (key, text) = (key.trim_end_matches("_v"), attribute.text().unwrap_or_default());
    let printed = (key == BUFFER).then(|| types.at_address(&text)).flatten().map(|ty| ty.to_string());
    function.ty().context().string_attribute(key, &printed.unwrap_or(text))
}

/// Takes a lane from where it was inserted, so that the next pass sees which lanes are allocas.
fn extract_lane(builder: &Builder, array: Value, lane: u32) -> Value {
    let insertion = |value: Value| value.as_instruction().filter(|i| i.opcode() == Opcode::LLVMInsertValue);
    // The bound ends a cycle, which unreachable code may hold.
    let mut chain =
        std::iter::successors(insertion(array), |link| insertion(link.operand(0))).take(4 * MOST_LANES as usize);
    chain.find(|link| link.indices() == [lane]).map_or_else(|| builder.extract_value(array, lane), |l| l.operand(1))
}
