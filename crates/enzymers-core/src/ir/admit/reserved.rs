//! The functions that the engine knows by name, and whose signatures it relies on.

use crate::{
    Error,
    facts::abi::{self, space},
    ir::{Marker, Meaning, meaning::bound_name},
    llvm::{Function, Instruction, Module, Type, TypeKind, Value, is_intrinsic_name},
};

/// The functions of the C library, with their [shapes](abi::shape_of).
const SIGNATURES: &[(&str, &str)] = &[
    ("memcpy memmove", "*ppn"),
    ("free", "*p"),
    ("sinh cosh", "gg"),
    ("sinhf coshf", "ff"),
    ("hypot", "ggg"),
    ("hypotf", "fff"),
];

/// Families of intrinsics that are recognised by their prefix. LLVM checks only the signatures of its own.
const FAMILIES: [&str; 8] = ["memcpy", "memmove", "memset", "dbg.", "lifetime.", "masked.", "vector.", "experimental."];

fn is_letter(letter: u8, ty: Type) -> bool {
    let (context, space) = (ty.context(), ty.address_space());
    match letter {
        b'r' => space == Some(space::RAW),
        b'o' => space == Some(space::OBJECT),
        b'd' => space == Some(space::INTERIOR),
        b'c' => space == Some(space::CALLEE_ROOTED),
        b'l' => space == Some(space::LOADED),
        b'p' => space.is_some(),
        b'i' => ty.int_width() == Some(32),
        b'w' => ty.int_width() == Some(64),
        b'n' => ty.int_width().is_some(),
        b'f' => ty == context.float(),
        b'g' => ty == context.double(),
        b't' => ty.kind() == TypeKind::LLVMTokenTypeKind,
        b'h' => ty == context.structure(&[context.int(32), context.pointer(space::RAW)]),
        b'*' => ty.is_void() || space.is_some(),
        _ => ty.is_void(),
    }
}

fn shape_of(name: &str) -> Option<&'static str> {
    let in_libc = SIGNATURES.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    in_libc.map(|entry| entry.1).or_else(|| abi::shape_of(name))
}

fn has_shape(name: &str, signature: Type) -> bool {
    let Some(shape) = shape_of(name) else { return true };
    let (letters, types) = (shape.trim_end_matches('.'), [vec![signature.result()], signature.parameters()].concat());
    signature.is_variadic() == shape.ends_with('.')
        && letters.len() == types.len()
        && letters.bytes().zip(types).all(|(letter, ty)| is_letter(letter, ty))
}

fn fits(function: Function) -> bool {
    let (name, signature) = (function.name(), function.signature());
    let (parameters, result) = (signature.parameters(), signature.result());
    let is_object = |ty: Type| ty.address_space() == Some(space::OBJECT);
    let is_own = match Meaning::of(function) {
        Meaning::Marker(Marker::Cut | Marker::Absorb | Marker::Pole) => result.is_float() && parameters == [result],
        Meaning::Marker(Marker::Graft) => result.is_float() && parameters == [result; 2],
        Meaning::Marker(Marker::HasDerivative | Marker::RanksFirstHigher) => {
            result.int_width() == Some(8) && matches!(parameters[..], [only] if only.is_float())
        }
        Meaning::Marker(Marker::Typed) => is_object(result) && parameters == [result; 2],
        Meaning::Object(object) => {
            result.address_space() == Some(space::RAW) && parameters.is_empty() && object.index < 1 << 32
        }
        Meaning::TypedRule(rule) => {
            let layout = |ty: Type| if ty.is_aggregate() { ty.members() } else { vec![ty] };
            let is_leaf = |ty: Type| {
                is_object(ty)
                    || ty.vector_length().is_none() && (ty.is_float() || ty.int_width().is_some_and(|bits| bits <= 64))
            };
            rule.leaf_count() == parameters.len()
                && parameters.iter().copied().all(is_leaf)
                && (result.is_void() || layout(result).into_iter().all(is_leaf))
        }
        _ if name.starts_with("enzymers.") => false,
        _ if is_intrinsic_name(&name) => {
            // LLVM allows a vector as the length of a copy.
            let is_bulk = matches!(Meaning::of(function), Meaning::Copy { .. } | Meaning::Fill);
            return !is_bulk || parameters.get(2).is_some_and(|ty| ty.int_width().is_some());
        }
        _ => {
            let family = name.strip_prefix("llvm.").filter(|rest| FAMILIES.iter().any(|stem| rest.starts_with(stem)));
            return has_shape(&name, signature) && family.is_none();
        }
    };
    is_own && function.is_declaration() && !signature.is_variadic() && is_only_called(function)
}

fn is_only_called(function: Function) -> bool {
    let is_plain = |call: Instruction| {
        call.called_function() == Some(function)
            && call.call_signature() == function.signature()
            && !call.arguments().contains(&function)
    };
    function.each_user().all(|user| user.as_instruction().is_some_and(is_plain))
}

/// Whether the engine may declare a function of this name, which a variable or an alias would then be taken for.
fn is_reserved(name: &str) -> bool {
    shape_of(name).is_some() || name.starts_with("enzymers.") || is_intrinsic_name(name)
}

pub fn check(module: &Module) -> Result<(), Error> {
    let refuse = |name: String| Err(Error::Input(format!("`{name}` is reserved for another signature")));
    for function in module.functions() {
        if !fits(function) {
            return refuse(function.name());
        }
        for call in function.instructions().filter(|instruction| instruction.is_call()) {
            let name = call.called_function().map(|callee| callee.name()).or_else(|| bound_name(call.callee()));
            if let Some(name) = name.filter(|name| !has_shape(name, call.call_signature())) {
                return refuse(name);
            }
        }
    }
    let mut names = module.globals().into_iter().chain(module.aliases()).map(Value::name);
    names.find(|name| is_reserved(name)).map_or(Ok(()), refuse)
}
