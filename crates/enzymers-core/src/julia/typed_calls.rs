//! The calling convention of typed calls. `engine/rules/frame.jl` in the package is the other half.
//!
//! Leaves travel in a *frame* of two arrays on the stack: one has a word for each scalar, and the other the objects,
//! which Julia's collector finds there. Each array has the operands' leaves and then the result's, first for the values
//! and then for each lane.
//!
//! ```text
//! y, dy = f(x, a)        scalars:   address of the objects,   x, y,   dx, dy
//!                        objects:   site, tape,               a,      da
//! ```
//!
//! The tape points to the frame, and Julia's `invoke` runs the site's method instance on the first two objects. So the
//! callee is compiled at its first call, and again whenever a method that it uses has changed.

use super::{JuliaHost, Request, tape::set_frame};
use crate::{
    derive::{CallLeaf, RuleSweep, TypedCall, call_helper, tape::tape},
    facts::abi::{Symbol, space},
    ir::{Access, AliasClass, Builder, Function, Value, Values},
};

/// The words of each array before its leaves.
const SCALARS_HEADER: usize = 1;
const OBJECTS_HEADER: usize = 2;

// The offsets of the first fields of the package's `TypedSite`.
const ENTRY: u64 = 0;
const INSTANCE: u64 = 8;

struct Frame<'a> {
    call: &'a TypedCall,
    scalars: Value,
    objects: Value,
}

/// The index of a leaf in the array of objects, or in that of scalars.
fn index(call: &TypedCall, leaf: CallLeaf, is_object: bool) -> usize {
    let count = |end: usize| call.leaves[..end].iter().filter(|ty| ty.is_pointer() == is_object).count();
    let header = if is_object { OBJECTS_HEADER } else { SCALARS_HEADER };
    header + leaf.lane * count(call.leaves.len()) + count(leaf.position)
}

impl<'a> Frame<'a> {
    fn new(builder: &mut Builder, call: &'a TypedCall) -> Self {
        let end = CallLeaf { position: 0, lane: call.width + 1 };
        let scalars = builder.alloca(builder.word_type().array(index(call, end, false) as u64), false);
        let objects = builder.alloca(builder.object_type().array(index(call, end, true) as u64), true);
        builder.store(objects, scalars, access());
        Self { call, scalars, objects }
    }

    fn address(&self, builder: &mut Builder, leaf: CallLeaf) -> Value {
        let is_object = self.call.leaves[leaf.position].is_pointer();
        builder.field(if is_object { self.objects } else { self.scalars }, 8 * index(self.call, leaf, is_object) as u64)
    }
}

fn access() -> Access {
    Access::new(AliasClass::Unknown, 8)
}

pub fn call(
    host: &mut JuliaHost,
    builder: &mut Builder,
    call: &TypedCall,
    sweep: RuleSweep,
    given: &[(CallLeaf, Value)],
    wanted: &[CallLeaf],
) -> Values {
    let guarded = call.guarded && sweep != RuleSweep::Reverse;
    let request = Request::TypedCall { number: call.number, sweep, operands: call.operands.clone(), guarded };
    let site = host.object(builder, request, call.frames.clone());
    let args: Values = [site].into_iter().chain(given.iter().map(|entry| entry.1)).collect();
    // The call is a function of its own, so that reverse mode does not see the frame.
    let name = format!("typed_call_{}", host.program.len());
    call_helper(host, builder, Function::inlined(&name), &args, |_, builder, params| {
        let frame = Frame::new(builder, call);
        for (&(leaf, _), &value) in given.iter().zip(&params[1..]) {
            let address = frame.address(builder, leaf);
            builder.store(value, address, access());
        }
        invoke(builder, params[0], &frame, guarded);
        let load = |&leaf: &CallLeaf| {
            let address = frame.address(builder, leaf);
            builder.load(call.leaves[leaf.position], address, access())
        };
        let results: Values = wanted.iter().map(load).collect();
        builder.ret(&results);
    })
}

fn invoke(builder: &mut Builder, site: Value, frame: &Frame, guarded: bool) {
    let (object, tape) = (builder.object_type(), tape(builder));
    for (offset, argument) in [(0, site), (8, tape)] {
        let address = builder.field(frame.objects, offset);
        builder.store(argument, address, access());
    }
    set_frame(builder, frame.scalars);
    let [entry, instance] = [ENTRY, INSTANCE].map(|offset| {
        let address = builder.field(site, offset);
        let constant = Access { invariant: true, ..Access::new(AliasClass::Constant, 8) };
        let raw = builder.load(builder.context().pointer(space::RAW), address, constant);
        builder.in_space(raw, space::OBJECT)
    });
    let count = builder.int(builder.context().int(32), OBJECTS_HEADER as i64);
    let returned = builder.call_runtime(Symbol::Invoke, object, &[entry, frame.objects, count, instance])[0];
    if guarded {
        builder.guard(returned);
    }
}
