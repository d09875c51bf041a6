//! Lowering signatures and calls, where leaves are put together into aggregates again.

use super::Lowerer;
use crate::{
    facts::abi,
    ir::{Call, Callee, Function},
    llvm::{self, Bundle, Linkage, Module, Position, Type},
};

/// Parameters beyond those of the origin are appended to its signature.
pub(super) fn declare(module: &Module, function: &Function) -> llvm::Function {
    let context = module.context();
    let (result, mut parameters) = match (function.origin, &function.result_types[..]) {
        (Some(origin), _) => (origin.signature().result(), origin.signature().parameters()),
        (None, []) => (context.void(), Vec::new()),
        (None, &[only]) => (only, Vec::new()),
        (None, several) => (context.structure(several), Vec::new()),
    };
    let inherited = parameters.len();
    let covered: usize = parameters.iter().map(|&ty| module.data_layout().leaves(ty).len()).sum();
    parameters.extend(function.params[covered..].iter().map(|&param| function.ty(param)));
    let declared = module.add_function(&function.name, Type::function(result, &parameters, false));
    declared.set_linkage(Linkage::LLVMInternalLinkage);
    if let Some(origin) = function.origin {
        declared.set_calling_convention(origin.calling_convention());
        for position in (0..inherited).map(Position::Parameter).chain([Position::Result]) {
            for attribute in origin.attributes(position) {
                declared.add_attribute(position, attribute);
            }
        }
    }
    for &(param, attribute) in &function.param_attributes {
        let index = function.params.iter().position(|&other| other == param).expect("a parameter");
        declared.add_attribute(Position::Parameter(index + inherited - covered), attribute);
    }
    declared.add_flag(Position::Function, if function.always_inline { "alwaysinline" } else { "noinline" });
    // As in Julia's own code, so that a stack overflow is caught and backtraces work.
    declared.set_attribute_text(Position::Function, "probe-stack", "inline-asm");
    declared.set_attribute_text(Position::Function, "frame-pointer", "all");
    declared
}

impl Lowerer<'_> {
    pub(super) fn flatten(&self, value: llvm::Value) -> Vec<llvm::Value> {
        match value.ty() {
            ty if ty.is_void() => Vec::new(),
            ty if ty.is_aggregate() => (0..ty.members().len() as u32)
                .flat_map(|index| self.flatten(self.builder.extract_value(value, index)))
                .collect(),
            _ => vec![value],
        }
    }

    pub(super) fn assemble(&self, ty: Type, leaves: &mut dyn Iterator<Item = llvm::Value>) -> llvm::Value {
        if !ty.is_aggregate() {
            return leaves.next().expect("a value for each leaf");
        }
        let members: Vec<_> = ty.members().into_iter().map(|member| self.assemble(member, leaves)).collect();
        // LLVM would make a new constant of the whole for each constant member that is inserted.
        let constants: Vec<_> = members.iter().map(|&m| if m.is_constant() { m } else { m.ty().zero() }).collect();
        let variables = (0..).zip(members).filter(|(_, member)| !member.is_constant());
        variables
            .fold(ty.const_aggregate(&constants), |whole, (at, member)| self.builder.insert_value(whole, member, at))
    }

    pub(super) fn call(&self, call: &Call, args: &[llvm::Value]) -> llvm::Instruction {
        let (callee, args) = match call.callee {
            Callee::Defined(id) => (*self.declarations[&id], args),
            Callee::External(function) => (*function, args),
            Callee::Indirect => (args[args.len() - 1], &args[..args.len() - 1]),
        };
        let signature = match (call.callee, call.template) {
            (Callee::Defined(_), _) | (_, None) => callee.global_type(),
            (_, Some(template)) => template.call_signature(),
        };
        let (args, roots) = args.split_at(args.len() - call.roots);
        let mut leaves = args.iter().copied();
        let mut arguments: Vec<_> =
            signature.parameters().into_iter().map(|ty| self.assemble(ty, &mut leaves)).collect();
        let fixed = arguments.len();
        arguments.extend(leaves);
        let bundles = Vec::from_iter(
            (!roots.is_empty()).then(|| Bundle { tag: abi::ROOTS_BUNDLE.into(), operands: roots.to_vec() }),
        );
        let lowered = self.builder.call(signature, callee, &arguments, &bundles);
        let positions = (0..fixed).map(Position::Parameter).chain([Position::Result, Position::Function]);
        match (call.template, callee.as_function()) {
            (Some(template), _) => {
                lowered.set_calling_convention(template.calling_convention());
                lowered.set_fast_math_flags(template.fast_math_flags());
                if let Some(range) = template.metadata("range") {
                    lowered.set_metadata("range", range);
                }
                for position in positions {
                    for attribute in template.attributes(position) {
                        lowered.add_attribute(position, attribute);
                    }
                }
            }
            (None, Some(callee)) => {
                lowered.set_calling_convention(callee.calling_convention());
                for position in (0..fixed).map(Position::Parameter) {
                    for attribute in callee.attributes(position) {
                        lowered.add_attribute(position, attribute);
                    }
                }
            }
            (None, None) => {}
        }
        if call.guarded {
            lowered.add_flag(Position::Function, Call::GUARDED);
            for (position, name) in Call::PROMISES {
                lowered.remove_attribute(position, name);
            }
        }
        lowered
    }
}
