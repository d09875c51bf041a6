//! The words of the text form, which the printer and the parser share.

use crate::{
    ir::{self, Access, AliasClass, Meaning, Op},
    llvm::{FloatPredicate::*, IntPredicate::*, Opcode::*, Ordering, Ordering::*},
};

/// The word for a variant of an enum: its name in lower case, without what LLVM puts before it.
pub fn word(variant: &impl std::fmt::Debug) -> String {
    let name: String = format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
    let prefixes = ["LLVMAtomicOrdering", "LLVMReal", "LLVM"];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_lowercase()
}

pub fn mnemonic(op: &Op) -> String {
    match op {
        Op::Binary(opcode, _) | Op::Cast(opcode) | Op::Opaque(opcode) => word(opcode),
        Op::CompareInts(predicate) => word(predicate).replacen("int", "icmp.", 1),
        Op::CompareFloats(predicate, _) => format!("fcmp.{}", word(predicate)),
        Op::Load(access) | Op::Store(access) | Op::AtomicAdd(access) | Op::AddTo(access) | Op::Restore(access) => {
            format!("{}.{}", word(op), word(&access.class))
        }
        Op::Watch(watch, _) => format!("watch.{}", word(watch)),
        Op::Call(_) => "call".into(),
        _ => word(op),
    }
}

/// An operation for each mnemonic that needs no more than flags to be complete.
#[rustfmt::skip]
pub fn plain_ops() -> Vec<Op> {
    let flags = Default::default();
    let binary = [
        LLVMAdd, LLVMSub, LLVMMul, LLVMUDiv, LLVMSDiv, LLVMURem, LLVMSRem, LLVMShl, LLVMLShr, LLVMAShr, LLVMAnd, LLVMOr,
        LLVMXor, LLVMFAdd, LLVMFSub, LLVMFMul, LLVMFDiv, LLVMFRem,
    ];
    let casts = [
        LLVMTrunc, LLVMZExt, LLVMSExt, LLVMFPToUI, LLVMFPToSI, LLVMUIToFP, LLVMSIToFP, LLVMFPTrunc, LLVMFPExt,
        LLVMPtrToInt, LLVMIntToPtr, LLVMBitCast, LLVMAddrSpaceCast,
    ];
    let of_ints = [
        LLVMIntEQ, LLVMIntNE, LLVMIntUGT, LLVMIntUGE, LLVMIntULT, LLVMIntULE, LLVMIntSGT, LLVMIntSGE, LLVMIntSLT,
        LLVMIntSLE,
    ];
    let of_floats = [
        LLVMRealPredicateFalse, LLVMRealOEQ, LLVMRealOGT, LLVMRealOGE, LLVMRealOLT, LLVMRealOLE, LLVMRealONE,
        LLVMRealORD, LLVMRealUNO, LLVMRealUEQ, LLVMRealUGT, LLVMRealUGE, LLVMRealULT, LLVMRealULE, LLVMRealUNE,
        LLVMRealPredicateTrue,
    ];
    let mut ops = vec![
        Op::Negate(flags), Op::Freeze, Op::Select(flags), Op::Offset { in_bounds: false }, Op::ExtractElement,
        Op::InsertElement, Op::TaskState, Op::ObjectTable, Op::Tape, Op::Scale { divide: false, strong: false },
        Op::CheckNan, Op::NotePole, Op::PopBytes, Op::TapeAddress, Op::KeepAlive, Op::ReverseBoxed, Op::Return, Op::Unreachable,
    ];
    ops.extend(binary.map(|opcode| Op::Binary(opcode, flags)));
    ops.extend(casts.map(Op::Cast));
    let watches = {
        use ir::Watch::*;
        [Pole, Absorber, AbsorberAdjoint, PoleAdjoint, Unseen, Loss]
    };
    ops.extend(watches.map(|watch| Op::Watch(watch, Default::default())));
    ops.extend([LLVMFence, LLVMAtomicRMW, LLVMAtomicCmpXchg].map(Op::Opaque));
    ops.extend(of_ints.map(Op::CompareInts));
    ops.extend(of_floats.map(|predicate| Op::CompareFloats(predicate, flags)));
    for access in AliasClass::all().map(|class| Access::new(class, ALIGNMENT)) {
        ops.extend([Op::Load(access), Op::Store(access), Op::AtomicAdd(access), Op::AddTo(access), Op::Restore(access)]);
    }
    ops
}

/// The alignment that is not written.
pub const ALIGNMENT: u32 = 8;

/// LLVM's fast-math flags, from the lowest bit up.
pub const FAST_MATH: [&str; 7] = ["reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn"];

pub const ORDERINGS: [Ordering; 6] = [
    LLVMAtomicOrderingUnordered,
    LLVMAtomicOrderingMonotonic,
    LLVMAtomicOrderingAcquire,
    LLVMAtomicOrderingRelease,
    LLVMAtomicOrderingAcquireRelease,
    LLVMAtomicOrderingSequentiallyConsistent,
];

/// The flags of an operation that are simply on or off.
pub fn switches(op: &mut Op) -> Vec<(&'static str, &mut bool)> {
    match op {
        Op::Binary(_, flags) => {
            vec![("nsw", &mut flags.no_signed_wrap), ("nuw", &mut flags.no_unsigned_wrap), ("exact", &mut flags.exact)]
        }
        Op::Offset { in_bounds } => vec![("inbounds", in_bounds)],
        Op::Alloca { zeroed, .. } => vec![("zeroed", zeroed)],
        Op::Load(access) | Op::Store(access) | Op::AtomicAdd(access) | Op::AddTo(access) | Op::Restore(access) => vec![
            ("volatile", &mut access.volatile),
            ("invariant", &mut access.invariant),
            ("float_free", &mut access.float_free),
        ],
        Op::Call(call) => vec![("guarded", &mut std::rc::Rc::make_mut(call).guarded)],
        Op::Scale { divide, strong } => vec![("divide", divide), ("strong", strong)],
        Op::Jump { simd, .. } | Op::Branch { simd, .. } => vec![("simd", simd)],
        _ => Vec::new(),
    }
}

pub fn fast_math(op: &mut Op) -> Option<&mut u32> {
    match op {
        Op::Binary(_, flags) | Op::Negate(flags) | Op::CompareFloats(_, flags) | Op::Select(flags) => {
            Some(&mut flags.fast_math)
        }
        _ => None,
    }
}

pub fn show_meaning(meaning: &Meaning) -> String {
    match meaning {
        Meaning::Unknown(name) => format!("Unknown({})", quote(name)),
        _ => format!("{meaning:?}"),
    }
}

/// Reads the meanings that a call can have without its callee's declaration saying so.
#[rustfmt::skip]
pub fn read_meaning(text: &str) -> Option<Meaning> {
    use Meaning::*;
    if let Some(name) = text.strip_prefix("Unknown(") {
        return Some(Unknown(unquote(name.strip_suffix(')')?)?.into()));
    }
    let position = text.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap_or(0);
    let simple = [
        Allocate, AllocateMemory, Acquire(None), Acquire(Some(position)), Release(position), BoxFloat, Loaded,
        Wrap { array: false }, Wrap { array: true }, Address, WriteBarrier, Copy { may_overlap: false },
        Copy { may_overlap: true }, Fill, Boxed, EnterHandler, Throw, CurrentException, Pure, Harmless, Inactive,
        Barrier, Shuffle(position),
    ];
    simple.into_iter().chain(ir::Math::all().map(Meaning::Math)).find(|meaning| show_meaning(meaning) == text)
}

/// A name as LLVM writes it.
pub fn quote(name: &str) -> String {
    if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)) {
        return name.to_owned();
    }
    let escape = |letter: char| match letter {
        '"' | '\\' | '\0'..' ' => format!("\\{:02X}", letter as u32),
        _ => letter.to_string(),
    };
    format!("\"{}\"", name.chars().map(escape).collect::<String>())
}

pub fn unquote(text: &str) -> Option<String> {
    let Some(quoted) = text.strip_prefix('"') else { return Some(text.to_owned()) };
    let mut pieces = quoted.strip_suffix('"')?.split('\\');
    let mut name = pieces.next()?.to_owned();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        name.push(u8::from_str_radix(code, 16).ok()?.into());
        name.push_str(rest);
    }
    Some(name)
}
