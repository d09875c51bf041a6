//! The run-time tests that make it safe to [speculate](super::speculate) an instruction: domain checks for mathematical
//! functions, and bounds checks for loads and stores.

use crate::{
    facts::abi::{
        offset::{ARRAY_MEMORY, MEMORY_DATA, MEMORY_LENGTH},
        space,
    },
    ir::{Access, AliasClass, Builder, Function, Math, Meaning, Op, Value},
    llvm::{FloatPredicate::*, IntPredicate::*, Opcode::*, Type},
};

/// The condition under which one of Julia's mathematical functions throws, if there is one.
pub fn outside_domain(builder: &mut Builder, math: Math, operands: &[Value]) -> Option<Value> {
    use Math::*;
    let (x, ty) = (operands[0], builder.ty(operands[0]));
    let compare = |builder: &mut Builder, value, predicate, bound: f64| {
        let bound = builder.float(ty, bound);
        builder.compare_floats(predicate, value, bound)
    };
    Some(match math {
        Sqrt | FourthRoot | Log | Log2 | Log10 => compare(builder, x, LLVMRealOLT, 0.0),
        Log1p => compare(builder, x, LLVMRealOLT, -1.0),
        Acosh => compare(builder, x, LLVMRealOLT, 1.0),
        Asin | Acos | Atanh | ErfInverse => {
            let size = builder.magnitude(x);
            compare(builder, size, LLVMRealUGT, 1.0)
        }
        Sin(_) | Cos(_) | Tan(_) | Shift => {
            let size = builder.magnitude(x);
            compare(builder, size, LLVMRealUEQ, f64::INFINITY)
        }
        ErfcInverse => {
            let (below, above) = (compare(builder, x, LLVMRealULT, 0.0), compare(builder, x, LLVMRealOGT, 2.0));
            builder.binary(LLVMOr, below, above)
        }
        Pow => {
            let whole = builder.intrinsic("llvm.trunc", &[ty], &[operands[1]])[0];
            let is_fraction = builder.compare_floats(LLVMRealUNE, whole, operands[1]);
            let is_negative = compare(builder, x, LLVMRealOLT, 0.0);
            builder.binary(LLVMAnd, is_negative, is_fraction)
        }
        _ => return None,
    })
}

/// The pointer that an address starts from, and the numbers of bytes that are added to it.
pub fn split_address(function: &Function, address: Value) -> (Value, Vec<Value>) {
    let (mut base, mut offsets) = (address, Vec::new());
    while let Some(data) = function.definition(base) {
        match data.op {
            Op::Offset { .. } => offsets.push(data.args[1]),
            Op::Cast(LLVMAddrSpaceCast) => {}
            _ => break,
        }
        base = data.args[0];
    }
    (base, offsets)
}

/// If a raw address is computed from the pointer to an array's elements: where that was loaded from, and how.
pub fn array_header(function: &Function, address: Value) -> Option<(Value, Access)> {
    let load = function.definition(split_address(function, address).0)?;
    let Op::Load(access) = load.op else { return None };
    let is_header = match access.class {
        AliasClass::MemoryHeader => function.is_object(function.base_pointer(load.args[0])),
        class => class.is_header(),
    };
    (is_header && function.address_space(address) == Some(space::RAW)).then_some((load.args[0], access))
}

/// For a pointer to the elements of an array: the `Memory` that holds them, and that pointer in its raw form.
fn memory_of(builder: &mut Builder, pointer: Value) -> Option<(Value, Value)> {
    let data = builder.definition(pointer)?;
    if data.op.meaning() == Some(&Meaning::Loaded) {
        return Some((data.args[0], data.args[1]));
    }
    let (header, access) = array_header(builder, pointer)?;
    if access.class == AliasClass::MemoryHeader {
        return Some((builder.base_pointer(header), pointer));
    }
    let field = builder.field(header, ARRAY_MEMORY);
    Some((builder.load(builder.object_type(), field, access), pointer))
}

pub enum Readable {
    Always,
    Unless(Value),
    Unknown,
}

/// Whether a value of type `ty` can be loaded from an address.
///
/// A field can. An element gets a test against the length of its `Memory`, since under `@inbounds` the shortcut may be
/// all that keeps the index valid, as in `t == 0 ? y[i] : (1 - t) * y[i] + t * y[i + 1]`.
pub fn readable(builder: &mut Builder, address: Value, ty: Type, access: Access) -> Readable {
    let (base, offsets) = split_address(builder, address);
    let Some((memory, mut element)) = memory_of(builder, base) else {
        let is_field = offsets.iter().all(|&offset| builder.as_int(offset).is_some());
        let is_slot = builder.definition(base).is_some_and(|data| matches!(data.op, Op::Alloca { .. }));
        let is_typed = !matches!(access.class, AliasClass::Unknown | AliasClass::Elements | AliasClass::Selectors);
        let is_managed = matches!(builder.address_space(base), Some(space::OBJECT | space::INTERIOR));
        // LLVM makes a phi of addresses from a phi of loads, which ran before the test.
        let is_merged = builder.address_space(base) == Some(space::LOADED)
            && builder.definition(base).is_some_and(|data| matches!(data.op, Op::Phi(_)));
        return if is_field && (is_slot || is_typed || is_managed || is_merged) {
            Readable::Always
        } else {
            Readable::Unknown
        };
    };
    // Elements are at least as large as what is read, and no larger than the steps that the address takes.
    let stride =
        offsets.iter().fold(0, |stride, &offset| gcd(stride, step(builder, offset, 4))).max(builder.size_of(ty));
    let advance = |builder: &mut Builder, pointer, bytes| {
        builder.value(Op::Offset { in_bounds: false }, &[pointer, bytes], builder.ty(pointer))
    };
    for &offset in &offsets {
        element = advance(builder, element, offset);
    }
    let header = Access::new(AliasClass::MemoryHeader, 8);
    let (length, start) = (builder.field(memory, MEMORY_LENGTH), builder.field(memory, MEMORY_DATA));
    let (length, start) =
        (builder.load(builder.word_type(), length, header), builder.load(builder.ty(element), start, header));
    let bytes = builder.with_constant(LLVMMul, length, stride as i64);
    let end = advance(builder, start, bytes);
    let (before, after) =
        (builder.compare_ints(LLVMIntULT, element, start), builder.compare_ints(LLVMIntUGE, element, end));
    Readable::Unless(builder.binary(LLVMOr, before, after))
}

/// Like [`readable`], for an address at any offset in a stack slot.
pub fn readable_in_slot(builder: &mut Builder, address: Value, ty: Type) -> Option<Readable> {
    let (base, offsets) = split_address(builder, address);
    let Op::Alloca { ty: held, count, .. } = builder.definition(base)?.op else { return None };
    let last = builder.word((builder.size_of(held) * count).checked_sub(builder.size_of(ty))? as i64);
    let offset = offsets.into_iter().reduce(|sum, offset| builder.binary(LLVMAdd, sum, offset))?;
    Some(Readable::Unless(builder.compare_ints(LLVMIntUGT, offset, last)))
}

/// The factor by which an index was scaled to give this offset, or zero for a constant.
fn step(function: &Function, offset: Value, depth: usize) -> u64 {
    if function.as_int(offset).is_some() {
        return 0;
    }
    let Some(data) = function.definition(offset).filter(|_| depth > 0) else { return 1 };
    match (&data.op, data.args.get(1).and_then(|&right| function.as_int(right))) {
        (Op::Binary(LLVMShl, _), Some(bits @ 0..32)) => 1 << bits,
        (Op::Binary(LLVMMul, _), Some(factor)) => factor.unsigned_abs(),
        (Op::Binary(LLVMAdd | LLVMSub | LLVMOr, _), _) => {
            gcd(step(function, data.args[0], depth - 1), step(function, data.args[1], depth - 1))
        }
        _ => 1,
    }
}

fn gcd(left: u64, right: u64) -> u64 {
    if right == 0 { left } else { gcd(right, left % right) }
}
