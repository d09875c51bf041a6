//! Splits a load or a store so that each float in it is moved as a float, whatever type the program uses.
//!
//! ```text
//! i = load i64, p            =>      f = load float, p
//!   ; {0: f32, 4: int4}              n = load i32, p + 4
//!                                    i = zext(bits(f)) | zext(n) << 32
//! ```
//!
//! The value is put together again with integer operations, and [`float_moves`](super::float_moves) removes those where
//! the float is later taken out whole. `bits` is a marker, because LLVM would fold a plain bit cast back into the load.
//! A store to part of a float loads the rest of it first.

use crate::{
    analysis::Byte,
    facts::{FloatKind, abi::space},
    ir::{Access, Builder, Marker, Value},
    llvm::{Opcode::*, Type},
};

/// Some bytes of memory, and what they hold.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub address: Value,
    pub bytes: &'a [Byte],
    pub access: Access,
}

/// A part of a span: one float, or a run of other bytes. A float may start before the span or end after it.
#[derive(Clone, Copy)]
struct Piece {
    start: i64,
    size: i64,
    float: Option<(FloatKind, bool)>,
}

/// Reinterprets a value, through a marker if it goes from or to a float.
pub fn reinterpret(builder: &mut Builder, value: Value, ty: Type) -> Value {
    let source = builder.ty(value);
    match (source.is_float(), ty.is_float()) {
        _ if source == ty => value,
        (true, true) => {
            let bits = reinterpret(builder, value, builder.context().int(8 * builder.size_of(ty) as u32));
            reinterpret(builder, bits, ty)
        }
        _ if ty.int_width().is_some() && source.int_width().is_some() => builder.resize(LLVMZExt, value, ty),
        _ if builder.as_constant(value).is_some() => builder.cast(LLVMBitCast, value, ty),
        (false, false) => builder.cast(LLVMBitCast, value, ty),
        _ => builder.marker(Marker::Bits, ty, &[value])[0],
    }
}

/// Moves an integer's bytes up by `bytes`, which may be negative, into an integer of type `ty`.
fn shift(builder: &mut Builder, mut value: Value, bytes: i64, ty: Type) -> Value {
    if bytes < 0 {
        value = builder.with_constant(LLVMLShr, value, -8 * bytes);
    }
    value = builder.resize(LLVMZExt, value, ty);
    if bytes > 0 { builder.with_constant(LLVMShl, value, 8 * bytes) } else { value }
}

impl<'a> Span<'a> {
    pub fn part(self, builder: &mut Builder, start: usize, size: usize) -> Self {
        let address = builder.field(self.address, start as u64);
        Self { address, bytes: &self.bytes[start..start + size], access: self.access.part(start as u64) }
    }

    /// Whether a plain access of this type moves the floats here, and nothing else, as floats.
    pub fn suits(self, ty: Type) -> bool {
        let kind = FloatKind::of(ty);
        self.bytes.iter().enumerate().all(|(position, &byte)| match byte {
            _ if ty.is_pointer() => true,
            Byte::Float { kind: held, index, .. } => {
                kind == Some(held) && position as u64 % held.size() == index.into()
            }
            Byte::Integer => kind.is_none(),
            Byte::Pointer { object, .. } => object && ty.int_width() != Some(64),
            Byte::Overlaid => kind.is_some(),
            Byte::Contradictory => false,
            Byte::Untouched | Byte::Unknown | Byte::Padding => true,
        })
    }

    /// The float that fills the span, and whether it is part of a union.
    pub fn only_float(self) -> Option<(FloatKind, bool)> {
        match self.bytes {
            &[Byte::Float { kind, index: 0, shared }, ..] if kind.size() == self.bytes.len() as u64 => {
                Some((kind, shared))
            }
            _ => None,
        }
    }

    fn is_only_pointer(self) -> bool {
        matches!(self.bytes, [Byte::Pointer { index: 0, .. }, _, _, _, _, _, _, _])
    }

    /// Marks the access as one to refuse if no type fits the bytes.
    fn refuse_if_ambiguous(self, builder: &mut Builder) -> bool {
        let ambiguous =
            self.bytes.iter().any(|byte| matches!(byte, Byte::Overlaid | Byte::Contradictory | Byte::Pointer { .. }));
        if ambiguous {
            builder.marker(Marker::Untyped, builder.context().void(), &[self.address]);
        }
        ambiguous
    }

    fn pieces(self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut position = 0;
        while let Some(rest @ [first, ..]) = self.bytes.get(position as usize..) {
            let piece = match *first {
                Byte::Float { kind, index, shared } => {
                    Piece { start: position - i64::from(index), size: kind.size() as i64, float: Some((kind, shared)) }
                }
                _ => Piece {
                    start: position,
                    size: rest.iter().take_while(|byte| !byte.may_be_float()).count() as i64,
                    float: None,
                },
            };
            position = piece.start + piece.size;
            pieces.push(piece);
        }
        pieces
    }

    fn locate(self, builder: &mut Builder, piece: Piece) -> (Value, Access, Type) {
        let bytes = builder.word(piece.start);
        let address = if piece.start == 0 { self.address } else { builder.offset(self.address, bytes) };
        (address, self.access.part(piece.start.unsigned_abs()), builder.context().int(8 * piece.size as u32))
    }

    fn load_piece(self, builder: &mut Builder, piece: Piece) -> Value {
        let (address, access, bits) = self.locate(builder, piece);
        let Some((kind, shared)) = piece.float else { return builder.load(bits, address, access) };
        let float = builder.load(kind.ty(builder.context()), address, access);
        if shared { builder.marker(Marker::Payload, bits, &[float])[0] } else { reinterpret(builder, float, bits) }
    }

    pub fn load(self, builder: &mut Builder, ty: Type) -> Value {
        if self.is_only_pointer() && ty.int_width() == Some(64) {
            let pointer = builder.load(builder.context().pointer(space::RAW), self.address, self.access.part(0));
            return builder.cast(LLVMPtrToInt, pointer, ty);
        }
        if self.suits(ty) || self.refuse_if_ambiguous(builder) {
            return builder.load(ty, self.address, self.access);
        }
        let whole = builder.context().int(8 * self.bytes.len() as u32);
        let mut bits = None;
        for piece in self.pieces() {
            let loaded = self.load_piece(builder, piece);
            let placed = shift(builder, loaded, piece.start, whole);
            bits = Some(bits.map_or(placed, |bits| builder.binary(LLVMOr, bits, placed)));
        }
        reinterpret(builder, bits.expect("an access is not empty"), ty)
    }

    pub fn store(self, builder: &mut Builder, value: Value) {
        if self.is_only_pointer() && builder.ty(value).int_width() == Some(64) {
            let pointer = builder.cast(LLVMIntToPtr, value, builder.context().pointer(space::RAW));
            return builder.store(pointer, self.address, self.access);
        }
        if self.suits(builder.ty(value)) || self.refuse_if_ambiguous(builder) {
            return builder.store(value, self.address, self.access);
        }
        let length = self.bytes.len() as i64;
        let whole = reinterpret(builder, value, builder.context().int(8 * length as u32));
        for piece in self.pieces() {
            let (address, access, ty) = self.locate(builder, piece);
            let mut bits = shift(builder, whole, -piece.start, ty);
            let (first, end) = ((-piece.start).max(0), (length - piece.start).min(piece.size));
            if end - first < piece.size {
                let written = (u64::MAX >> (64 - 8 * (end - first)) << (8 * first)) as i64;
                let old = self.load_piece(builder, piece);
                let old = builder.value(crate::ir::Op::Freeze, &[old], ty);
                let kept = builder.with_constant(LLVMAnd, old, !written);
                bits = builder.binary(LLVMOr, kept, bits);
            }
            let stored = piece.float.map_or(bits, |(kind, _)| reinterpret(builder, bits, kind.ty(builder.context())));
            builder.store(stored, address, access);
        }
    }
}
