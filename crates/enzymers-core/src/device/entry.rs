//! The function that a kernel calls. Its parameters and results are scalars.
//!
//! | Mode | Parameters | Results |
//! |---|---|---|
//! | forward | each of the root's, with its tangents or shadows if it is active | the root's; the tangents of the active ones |
//! | reverse | each of the root's, with its shadows if it is an active pointer; the adjoints of the active results | the root's; the adjoints of the active floats |
//! | split, forward sweep | as in reverse, with the tape in place of the adjoints | the root's |
//! | split, reverse sweep | as in reverse; the tape | the adjoints of the active floats |
//!
//! The lanes of a batch are adjacent. After a pointer and its shadows comes the size of its array in bytes.
//! A split tape is the address of a word and the bytes after it. The word
//! has the number of bytes in use, and a fingerprint of the sweep that wrote them.
//! If another derivative launches the kernel, the first parameter and the last result are a byte with the flag of [`poles`].

use std::hash::BuildHasher;

use super::{
    Kernel, ROOT,
    intrinsics::{is_block_barrier, repeat_barrier},
    overlap::{self, PointerSpan},
    poles,
    shared::SharedArray,
    tape::State,
    trap::trap,
};
use crate::{
    Error, Mode, Options,
    analysis::{Activity, Instance},
    derive::{Derivative, Role, Workspace},
    facts::abi::space,
    ir::{Access, AliasClass, Builder, Function, FunctionId, Program, Value, Values},
    llvm::{IntPredicate::*, Opcode::*, Type},
};

pub struct Parts<'a> {
    pub kernel: &'a Kernel,
    pub options: &'a Options,
    pub activity: &'a Activity<'a>,
    pub derivative: &'a Derivative,
    pub shared: &'a [SharedArray],
    /// The size of the tape, if it has a bound.
    pub bound: Option<u64>,
}

struct Entry<'a> {
    parts: &'a Parts<'a>,
    root: &'a Function,
    instance: Instance<'a>,
    program: &'a mut Program,
    builder: Builder<'a>,
    /// For each parameter of the root: its value, and then its tangents or shadows.
    arguments: Vec<Values>,
    /// The address of the flag of [`poles`].
    flag: Value,
}

pub fn add(workspace: &mut Workspace, parts: &Parts) -> Result<FunctionId, Error> {
    let mut function = Function::inlined("entry");
    let (root, instance) = (&parts.activity.memory.program[ROOT], parts.activity.instance(Activity::ROOT, ROOT));
    let mut builder = Builder::new(&mut function, workspace.module);
    let (bit, byte) = (builder.context().int(1), builder.context().int(8));
    let given = parts.options.called_by_derivative.then(|| builder.function.add_param(byte));
    let flag = builder.alloca(bit, false);
    let is_set = given.map_or(builder.zero(bit), |given| builder.cast(LLVMTrunc, given, bit));
    builder.store(is_set, flag, poles::flag_access());
    let (program, pointer) = (&mut workspace.program, builder.ty(flag));
    let mut entry = Entry { parts, root, instance, program, builder, arguments: Vec::new(), flag };
    let extents = entry.take_arguments();
    if !parts.kernel.reverse_sweep && !parts.kernel.overlapping {
        overlap::check(&mut entry.builder, parts.activity.memory, &extents, parts.options.mode);
    }
    let mut results = match parts.options.mode {
        Mode::Reverse => entry.both_sweeps(),
        Mode::Split => entry.one_sweep()?,
        _ => entry.forward_mode(),
    };
    if given.is_some() {
        let is_set = entry.builder.load(bit, flag, poles::flag_access());
        results.push(entry.builder.cast(LLVMZExt, is_set, byte));
    }
    entry.builder.ret(&results);
    poles::expand(workspace, parts.activity, parts.options, &parts.derivative.sweeps(), pointer);
    Ok(workspace.program.push(function))
}

impl Entry<'_> {
    fn width(&self) -> usize {
        self.parts.options.width
    }

    fn parameters(&mut self, ty: Type, count: usize) -> Values {
        (0..count).map(|_| self.builder.function.add_param(ty)).collect()
    }

    fn take_arguments(&mut self) -> Vec<PointerSpan> {
        let mut extents = Vec::new();
        for (&param, &active) in self.root.params.iter().zip(&self.parts.kernel.params) {
            let ty = self.root.ty(param);
            let has_lanes = active && (ty.is_pointer() || !self.parts.options.mode.is_reverse());
            let values = self.parameters(ty, 1 + self.width() * usize::from(has_lanes));
            if ty.is_pointer() {
                let bytes = self.parameters(self.builder.word_type(), 1)[0];
                let node = self.parts.activity.memory.node(ROOT, param);
                extents.extend(node.map(|node| PointerSpan {
                    node,
                    start: values[0],
                    shadows: values[1..].into(),
                    bytes,
                }));
            }
            self.arguments.push(values);
        }
        for array in self.parts.shared {
            let lanes = 0..self.width() * usize::from(self.instance.has_shadow(array.param));
            let module = self.builder.module;
            let globals = [array.global].into_iter().chain(lanes.map(|lane| array.add_shadow(module, lane)));
            self.arguments.push(globals.map(|global| self.builder.function.constant(global)).collect());
        }
        extents
    }

    fn is_active_result(&self, index: usize) -> bool {
        self.parts.kernel.results.get(index) == Some(&true) && self.root.result_types[index].is_float()
    }

    /// Calls a sweep with the arguments whose role is `wanted`, then `rest`, then any tape.
    fn call(&mut self, sweep: FunctionId, wanted: fn(Role) -> bool, rest: &[Value], tape: Option<&State>) -> Values {
        let argument = |&(index, role): &(usize, Role)| match role {
            Role::Primal => self.arguments[index][0],
            Role::Tangent { lane } | Role::Shadow { lane, .. } => self.arguments[index][1 + lane],
        };
        let mut args: Vec<Value> =
            self.parts.derivative.params.iter().filter(|param| wanted(param.1)).map(argument).collect();
        args.extend(rest);
        args.extend(tape.map(|tape| tape.pass_to(&mut self.builder, self.program, sweep)));
        args.push(self.flag);
        self.builder.call(sweep, &args, &self.program[sweep].result_types)
    }

    /// Divides a sweep's results into the root's, each with the lanes that come with it, and the rest.
    fn divide(&self, mut results: &[Value]) -> (Vec<Values>, Values) {
        let own = |(index, ty): (usize, &Type)| {
            let is_returned = ty.is_pointer() || !self.parts.options.mode.is_reverse();
            let count = 1 + self.width() * usize::from(is_returned && self.instance.result_has_shadow(index));
            Values::from_slice(results.split_off(..count).expect("a result for each of the root's"))
        };
        (self.root.result_types.iter().enumerate().map(own).collect(), results.into())
    }

    fn forward_mode(&mut self) -> Vec<Value> {
        let results = self.call(self.parts.derivative.forward, |_| true, &[], None);
        let results = self.divide(&results).0;
        let mut all: Vec<Value> = results.iter().map(|lanes| lanes[0]).collect();
        for (index, lanes) in results.iter().enumerate() {
            let zero = self.builder.zero(self.root.result_types[index]);
            let count = self.width() * usize::from(self.is_active_result(index));
            all.extend((1..=count).map(|lane| lanes.get(lane).copied().unwrap_or(zero)));
        }
        all
    }

    /// Gives the root's results and the record that stays in registers.
    fn forward_sweep(&mut self, tape: &State) -> (Vec<Value>, Values) {
        let results = self.call(self.parts.derivative.forward, |role| !role.is_tangent(), &[], Some(tape));
        let (results, record) = self.divide(&results);
        (results.iter().map(|lanes| lanes[0]).collect(), record)
    }

    /// Adds the parameters for the adjoints of the results, and gives those that the reverse sweep takes.
    fn take_seeds(&mut self) -> Vec<Value> {
        let mut seeds = Vec::new();
        for (index, &ty) in self.root.result_types.iter().enumerate().filter(|(_, ty)| ty.is_float()) {
            let lanes = match self.is_active_result(index) {
                true => self.parameters(ty, self.width()),
                false => Values::from_elem(self.builder.zero(ty), self.width()),
            };
            seeds.extend(lanes.into_iter().filter(|_| self.instance.result_has_shadow(index)));
        }
        seeds
    }

    fn reverse_sweep(&mut self, rest: &[Value], tape: &State) -> Vec<Value> {
        self.call(self.parts.derivative.reverse.expect("a reverse sweep"), Role::is_replayed, rest, Some(tape))
            .into_vec()
    }

    fn both_sweeps(&mut self) -> Vec<Value> {
        let seeds = self.take_seeds();
        let bytes = self.parts.bound.unwrap_or(self.parts.kernel.tape_bytes);
        let slab = self.builder.alloca(self.builder.word_type().array(bytes.div_ceil(8)), false);
        let limit = self.parts.bound.is_none().then(|| self.builder.field(slab, bytes));
        let tape = State::new(&mut self.builder, slab, limit);
        let (mut results, record) = self.forward_sweep(&tape);
        results.extend(self.reverse_sweep(&[&seeds[..], &record].concat(), &tape));
        results
    }

    fn fingerprint(&self) -> i64 {
        let forward = &self.program[self.parts.derivative.forward];
        let shape: Vec<_> =
            forward.all_insts().map(|inst| (std::mem::discriminant(&forward[inst].op), &forward[inst].args)).collect();
        (rustc_hash::FxBuildHasher.hash_one(shape) >> 33 | 1) as i64
    }

    fn one_sweep(&mut self) -> Result<Vec<Value>, Error> {
        let (kernel, fingerprint, access) =
            (self.parts.kernel, self.fingerprint(), Access::new(AliasClass::Unknown, 8));
        let seeds = if kernel.reverse_sweep { self.take_seeds() } else { Vec::new() };
        let header = self.parameters(self.builder.context().pointer(space::RAW), 1)[0];
        let builder = &mut self.builder;
        let (start, ty) = (builder.field(header, 8), builder.word_type());
        if !kernel.reverse_sweep {
            let limit = self
                .parts
                .bound
                .is_none_or(|bound| bound > kernel.tape_bytes)
                .then(|| builder.field(start, kernel.tape_bytes));
            let tape = State::new(builder, start, limit);
            let (results, builder) = (self.forward_sweep(&tape).0, &mut self.builder);
            let [end, start] = [tape.cursor(builder), start].map(|address| builder.cast(LLVMPtrToInt, address, ty));
            let used = builder.binary(LLVMSub, end, start);
            let described = builder.with_constant(LLVMOr, used, fingerprint << 32);
            builder.store(described, header, access);
            return Ok(results);
        }
        let described = builder.load(ty, header, access);
        let (used, most) =
            (builder.with_constant(LLVMXor, described, fingerprint << 32), builder.word(kernel.tape_bytes as i64));
        let is_foreign = builder.compare_ints(LLVMIntUGT, used, most);
        builder.when(is_foreign, |builder| trap(builder, "the tape is not from this thunk's forward sweep"));
        let end = builder.offset(start, used);
        let tape = State::new(builder, end, None);
        self.clear_shared_shadows()?;
        Ok(self.reverse_sweep(&seeds, &tape))
    }

    /// A split reverse sweep may run in a kernel of its own, where shared memory starts undefined.
    fn clear_shared_shadows(&mut self) -> Result<(), Error> {
        let arrays = self.parts.shared.iter().zip(&self.arguments[self.parts.kernel.params.len()..]);
        let shadows: Vec<_> =
            arrays.flat_map(|(array, values)| values[1..].iter().map(move |&shadow| (array, shadow))).collect();
        if shadows.is_empty() {
            return Ok(());
        }
        let root = self.root;
        let plain_barrier = |inst| {
            let constants: Option<Vec<_>> = root[inst].args.iter().map(|&arg| root.as_constant(arg)).collect();
            constants.filter(|_| is_block_barrier(&root[inst])).map(|constants| (inst, constants))
        };
        let (barrier, constants) = root.all_insts().find_map(plain_barrier).ok_or_else(|| Error::Device {
            message: "a split derivative has active shared memory, but no barrier for the whole block".into(),
            hint: "Call `sync_threads()` in the function, or use `autodiff_deferred`.",
            frames: Vec::new(),
        })?;
        let args: Vec<Value> = constants.into_iter().map(|constant| self.builder.function.constant(constant)).collect();
        repeat_barrier(&mut self.builder, root, barrier, &args);
        for (array, shadow) in shadows {
            array.clear(&mut self.builder, shadow);
        }
        repeat_barrier(&mut self.builder, root, barrier, &args);
        Ok(())
    }
}
