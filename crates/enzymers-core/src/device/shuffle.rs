//! Warp shuffles of floats, and their transposes.
//!
//! The hardware moves 32 bits at a time, so libraries take a float apart, shuffle the integers and put it together
//! again. [`recognise`] traces the bytes and replaces all that by one shuffle of the float, which is linear. [`expand`]
//! takes it apart again after differentiation.
//!
//! ```text
//! i  = bitcast x
//! lo = shuffle trunc(i), lane
//! hi = shuffle trunc(i >> 32), lane        =>        y = shuffle x, lane
//! y  = bitcast (lo | hi << 32)
//! ```
//!
//! A shuffle is a gather across lanes, so its transpose is a scatter with addition: each lane sums the adjoints of all
//! lanes that have read it.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::{
    intrinsics::external_callee,
    warp::{Warp, by_words},
};
use crate::{
    analysis::is_bit_cast,
    ir::{Builder, Call, Callee, Function, Inst, InstData, Meaning, Op, Value, Values},
    llvm::{self, IntPredicate::*, Module, Opcode::*, Position, Type},
};

/// The prefix of each kind of shuffle, and the position of the value among its arguments.
const SHUFFLES: &[(&str, usize)] = &[
    ("llvm.nvvm.shfl.sync.", 1),
    ("llvm.amdgcn.ds.bpermute", 1),
    ("llvm.amdgcn.readfirstlane", 0),
    ("llvm.amdgcn.readlane", 0),
    ("air.simd_shuffle.", 0),
    ("air.simd_shuffle_up.", 0),
    ("air.simd_shuffle_down.", 0),
    ("air.simd_shuffle_xor.", 0),
    ("air.simd_broadcast.", 0),
    ("air.quad_shuffle.", 0),
    ("air.quad_shuffle_up.", 0),
    ("air.quad_shuffle_down.", 0),
    ("air.quad_shuffle_xor.", 0),
];

const DEEPEST: u32 = 12;

fn value_position(callee: llvm::Function) -> Option<usize> {
    let (name, signature) = (callee.name(), callee.signature());
    let position = SHUFFLES.iter().find(|entry| name.starts_with(entry.0))?.1;
    let moved = *signature.parameters().get(position)?;
    (moved == signature.result() && moved.vector_length().is_none()).then_some(position)
}

pub fn is_shuffle(callee: llvm::Function) -> bool {
    value_position(callee).is_some()
}

/// The same shuffle for `i32`.
fn integer_form(module: &Module, callee: llvm::Function, position: usize) -> llvm::Function {
    let (name, int) = (callee.name(), module.context().int(32));
    let name = match name.strip_prefix("air.").and_then(|rest| rest.split_once('.')) {
        Some((kind, _)) => format!("air.{kind}.u.i32"),
        None => name.replace(".f32", ".i32"),
    };
    let mut parameters = callee.signature().parameters();
    parameters[position] = int;
    let form = module.declare(&name, Type::function(int, &parameters, false));
    form.add_flag(Position::Function, "convergent");
    form
}

/// Where one byte of an integer comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Zero,
    Unknown,
    /// This byte of a float, perhaps through a shuffle.
    Float {
        value: Value,
        index: usize,
        shuffle: Option<Inst>,
    },
}

fn sources(function: &Function, value: Value, depth: u32) -> Option<Vec<Source>> {
    let size = function.ty(value).int_width().filter(|bits| bits % 8 == 0)? as usize / 8;
    let data = function.definition(value).filter(|_| depth < DEEPEST)?;
    let operand = |index: usize| sources(function, data.args[index], depth + 1);
    let right = data.args.get(1).and_then(|&arg| function.as_int(arg));
    let shift = right.filter(|bits| bits % 8 == 0 && (0..8 * size as i64).contains(bits)).map(|bits| bits as usize / 8);
    let mut bytes = match data.op {
        _ if is_bit_cast(data) && function.ty(data.args[0]).is_float() => {
            (0..size).map(|index| Source::Float { value: data.args[0], index, shuffle: None }).collect()
        }
        Op::Cast(LLVMTrunc | LLVMZExt) | Op::Freeze => operand(0)?,
        Op::Cast(LLVMSExt) => [operand(0)?, vec![Source::Unknown; size]].concat(),
        Op::Binary(LLVMLShr, _) => operand(0)?.split_off(shift?),
        Op::Binary(LLVMShl, _) => [vec![Source::Zero; shift?], operand(0)?].concat(),
        Op::Binary(LLVMAnd, _) => {
            let mask = |(byte, mask)| match mask {
                0xff => byte,
                0 => Source::Zero,
                _ => Source::Unknown,
            };
            operand(0)?.into_iter().zip(right?.to_le_bytes()).map(mask).collect()
        }
        Op::Binary(LLVMOr | LLVMAdd, _) => {
            let join = |pair| if let (Source::Zero, byte) | (byte, Source::Zero) = pair { Some(byte) } else { None };
            operand(0)?.into_iter().zip(operand(1)?).map(join).collect::<Option<_>>()?
        }
        _ => {
            let shuffled = |byte| match byte {
                Source::Float { value: float, index, shuffle: None } => {
                    Source::Float { value: float, index, shuffle: function.defining_inst(value) }
                }
                _ => Source::Unknown,
            };
            operand(value_position(external_callee(data)?)?)?.into_iter().map(shuffled).collect()
        }
    };
    bytes.resize(size, Source::Zero);
    Some(bytes)
}

/// If an instruction gives a float of another lane: that float, and the shuffles that move it.
fn shuffled_float(function: &Function, inst: Inst) -> Option<(Value, Vec<Inst>)> {
    let data = &function[inst];
    let ty = function.ty(*data.results.first()?);
    ty.is_float().then_some(())?;
    if !is_bit_cast(data) {
        return Some((data.args[value_position(external_callee(data)?)?], vec![inst]));
    }
    let bytes = sources(function, data.args[0], 0)?;
    let Source::Float { value: float, shuffle: Some(first), .. } = bytes[0] else { return None };
    let callee = external_callee(&function[first]);
    let position = value_position(callee?)?;
    let moves_alike = |other: &InstData| {
        let mut pairs = other.args.iter().zip(&function[first].args).enumerate();
        external_callee(other) == callee && pairs.all(|(at, (left, right))| at == position || left == right)
    };
    let shuffle = |(at, byte): (usize, Source)| match byte {
        Source::Float { value, index, shuffle } if value == float && index == at => {
            // The new shuffle must be made by the same threads as the old ones.
            shuffle.filter(|&other| moves_alike(&function[other]) && function[other].block == function[first].block)
        }
        _ => None,
    };
    let shuffles = bytes.into_iter().enumerate().map(shuffle).collect::<Option<_>>()?;
    (function.ty(float) == ty).then_some((float, shuffles))
}

pub fn recognise(function: &mut Function, module: &Module) {
    let found: Vec<_> = function.all_insts().filter_map(|inst| Some((inst, shuffled_float(function, inst)?))).collect();
    let mut replacements = rustc_hash::FxHashMap::default();
    let mut replaced = FxHashSet::default();
    for (inst, (float, shuffles)) in found {
        let (first, builder) = (function[shuffles[0]].clone(), &mut Builder::new(function, module));
        let callee = external_callee(&first).expect("a shuffle");
        let position = value_position(callee).expect("a shuffle");
        let call = Call::new(Callee::External(integer_form(module, callee, position)), Meaning::Shuffle(position));
        let mut args = first.args.clone();
        args[position] = float;
        let place = builder.blocks[first.block].iter().position(|&other| other == shuffles[0]).expect("a placed call");
        let rest = builder.function.blocks[first.block].split_off(place);
        (builder.block, builder.origin) = (first.block, first.origin);
        let moved = builder.value(Op::Call(Rc::new(call)), &args, builder.ty(float));
        builder.function.blocks[first.block].extend(rest);
        replacements.insert(builder[inst].result(), moved);
        replaced.extend(shuffles);
    }
    if !replaced.is_empty() {
        function.replace_values(&replacements);
        let is_plain = |data: &InstData| is_bit_cast(data) || data.op.is_pure() && data.op.as_call().is_none();
        function.remove_dead_code(|function, inst| replaced.contains(&inst) || is_plain(&function[inst]));
    }
}

/// Turns the shuffles of floats into those that the device has.
pub fn expand(function: &mut Function, module: &Module) {
    function.rewrite(module, function.blocks.keys(), |builder, inst| {
        let &Meaning::Shuffle(position) = builder[inst].op.meaning()? else { return None };
        let (callee, mut args) = (external_callee(&builder[inst])?, builder[inst].args.clone());
        let moved = by_words(builder, args[position], |builder, word| {
            args[position] = word;
            builder.call_external(callee, &args)[0]
        });
        Some([moved].into_iter().collect())
    });
}

/// Sums the adjoints of all lanes that read this lane's value. `others` are the arguments of the
/// shuffle but for that value.
///
/// Each round serves the lanes that read at one distance: a shift takes one round, a butterfly two.
pub fn reverse_shuffle(builder: &mut Builder, shuffle: &InstData, others: &[Value], adjoint: Value) -> Value {
    let (Some(callee), Some(&Meaning::Shuffle(position))) = (external_callee(shuffle), shuffle.op.meaning()) else {
        unreachable!("a shuffle")
    };
    let warp = Warp::of_shuffle(builder.module, others);
    let (lane, mut args) = (warp.lane(builder), Values::from_slice(others));
    args.insert(position, lane);
    let source = builder.call_external(callee, &args)[0];
    let distance = builder.binary(LLVMSub, source, lane);
    let (is_own, zero) = (builder.is_zero(distance), builder.zero(builder.ty(adjoint)));
    let own = builder.select(is_own, adjoint, zero);
    let is_foreign = builder.compare_ints(LLVMIntNE, source, lane);
    let readers = warp.ballot(builder, is_foreign);

    let (start, [test, round, done]) = (builder.block, [(); 3].map(|()| builder.function.add_block()));
    builder.jump(test);
    builder.block = test;
    let (word, ty) = (builder.word_type(), builder.ty(adjoint));
    let (pending, total) = (builder.phi(word, &[(start, readers)]), builder.phi(ty, &[(start, own)]));
    let is_done = builder.is_zero(pending);
    builder.branch(is_done, done, round);

    builder.block = round;
    let never_zero = builder.zero(builder.context().int(1));
    let first = builder.intrinsic("llvm.cttz", &[word], &[pending, never_zero])[0];
    let first = builder.resize(LLVMZExt, first, builder.ty(lane));
    let served = warp.read(builder, distance, first);
    let is_served = builder.compare_ints(LLVMIntEQ, distance, served);
    let senders = warp.ballot(builder, is_served);
    let reader = builder.binary(LLVMSub, lane, served);
    let wrapped = builder.with_constant(LLVMAnd, reader, 63);
    let received = by_words(builder, adjoint, |builder, part| warp.read(builder, part, wrapped));
    let bit = builder.resize(LLVMZExt, wrapped, word);
    let bit = builder.binary(LLVMLShr, senders, bit);
    let (sends, exists) =
        (builder.cast(LLVMTrunc, bit, builder.ty(is_own)), builder.compare_ints(LLVMIntEQ, reader, wrapped));
    let (counts, sum) = (builder.binary(LLVMAnd, sends, exists), builder.binary(LLVMFAdd, total, received));
    let (sum, rest) = (builder.select(counts, sum, total), builder.binary(LLVMXor, pending, senders));
    builder.function.add_incoming(total, round, sum);
    builder.function.add_incoming(pending, round, rest);
    builder.jump(test);
    builder.block = done;
    total
}
