//! Adapters for rules that take by reference what the engine passes by value.

use crate::{
    Code, Diagnostic,
    llvm::{Builder, Function, Linkage, Module, Opcode, Position, Type, TypeSizes, Value},
    passes::Result,
};

/// LLVM takes a value apart into all of its members.
const MOST_MEMBERS: u64 = 1 << 16;

#[derive(Clone, Copy)]
enum Passing {
    Unchanged,
    /// The adapter takes a value of this type.
    Spilled(Type),
    /// The adapter returns a value of this type.
    Result(Type),
}

pub struct Rule {
    pub function: Function,
    parameters: Vec<Passing>,
}

impl Rule {
    /// `by_reference` counts the parameters that are not `sret`.
    pub fn new(function: Function, by_reference: &[usize]) -> Result<Self> {
        let mut parameters = Vec::new();
        let mut numbers = 0..;
        for (index, parameter) in function.parameters().into_iter().enumerate() {
            let type_in = |name| function.attribute(Position::Parameter(index), name)?.ty();
            parameters.push(if let Some(ty) = type_in("sret") {
                Passing::Result(ty)
            } else if numbers.next().is_some_and(|number| by_reference.contains(&number)) {
                Passing::Spilled(["byval", "byref", "elementtype"].into_iter().find_map(type_in).ok_or_else(|| {
                    let message = "a by-reference parameter needs a byval, byref or elementtype attribute";
                    Diagnostic::new(Code::P6, message).at(parameter).inside(function)
                })?)
            } else {
                Passing::Unchanged
            });
        }
        let rule = Self { function, parameters };
        let is_too_large = |passing: &Passing| match *passing {
            Passing::Spilled(ty) | Passing::Result(ty) => TypeSizes::default().members(ty) > MOST_MEMBERS,
            Passing::Unchanged => false,
        };
        if let Some(index) = rule.parameters.iter().position(is_too_large).filter(|_| rule.needs_adapter()) {
            let message = "a by-reference parameter is too large to be passed by value";
            return Err(Diagnostic::new(Code::P6, message).at(function.parameters()[index]).inside(function));
        }
        Ok(rule)
    }

    fn needs_adapter(&self) -> bool {
        self.parameters.iter().any(|passing| matches!(passing, Passing::Spilled(_)))
    }

    /// Defines `fixbyval_<name>`, if the rule takes anything by reference.
    pub fn adapter(&self, module: &Module) -> Option<Function> {
        self.needs_adapter().then_some(())?;
        let (rule, context) = (self.function, module.context());
        let adapter = module.add_function(&format!("fixbyval_{}", rule.name()), self.signature());
        adapter.set_linkage(Linkage::LLVMInternalLinkage);
        let builder = Builder::new(context);
        builder.move_to_end(adapter.append_block());

        let (mut arguments, mut result) = (Vec::new(), None);
        let mut inputs = adapter.parameters().into_iter().enumerate();
        for (index, (passing, parameter)) in self.parameters.iter().zip(rule.parameters()).enumerate() {
            let position = Position::Parameter(index);
            let argument = if let Passing::Result(ty) = *passing {
                result.insert((ty, self.allocate(&builder, position, ty))).1
            } else {
                let (place, input) = inputs.next().expect("the adapter has each parameter that is not sret");
                input.set_name(&parameter.name());
                if let Passing::Spilled(ty) = *passing {
                    let slot = self.allocate(&builder, position, ty);
                    builder.store(input, slot);
                    slot
                } else {
                    let attributes = rule.attributes(position).into_iter();
                    for attribute in attributes {
                        adapter.add_attribute(Position::Parameter(place), attribute);
                    }
                    input
                }
            };
            let is_cast = argument.ty() != parameter.ty();
            arguments.push(if is_cast {
                builder.cast(Opcode::LLVMAddrSpaceCast, argument, parameter.ty())
            } else {
                argument
            });
        }
        let call = builder.call(rule.signature(), *rule, &arguments, &[]);
        call.set_calling_convention(rule.calling_convention());
        for position in (0..arguments.len()).map(Position::Parameter).chain([Position::Result]) {
            for attribute in rule.attributes(position) {
                call.add_attribute(position, attribute);
            }
        }
        let result = result.map(|(ty, slot)| *builder.load(ty, slot));
        builder.ret(result.or((!call.ty().is_void()).then_some(*call)));
        Some(adapter)
    }

    fn signature(&self) -> Type {
        let (mut result, mut types) = (self.function.signature().result(), Vec::new());
        for (passing, ty) in self.parameters.iter().zip(self.function.signature().parameters()) {
            match *passing {
                Passing::Unchanged => types.push(ty),
                Passing::Spilled(value) => types.push(value),
                Passing::Result(value) => result = value,
            }
        }
        Type::function(result, &types, false)
    }

    /// A stack slot that is as aligned as the rule's parameter expects.
    fn allocate(&self, builder: &Builder, position: Position, ty: Type) -> Value {
        let slot = builder.alloca(ty, ty.context().int(32).const_int(1));
        let expected = self.function.attribute(position, "align").and_then(|align| align.number());
        slot.set_alignment(slot.alignment().max(expected.and_then(|bytes| bytes.try_into().ok()).unwrap_or(1)));
        *slot
    }
}
