//! Linearisation: forward-mode differentiation by source transformation.
//!
//! The function is copied block by block. Each active float gets a *tangent*, and each pointer to active memory gets a
//! *shadow*, which points to memory of the same layout that holds the tangents. A batch has one of each for every
//! *lane*.
//!
//! ```text
//! function f(p, c)             function d_f(p, dp, c)
//!   x = load p                   x  = load p
//!                                dx = load dp
//!   y = fmul x, c                y  = fmul x, c
//!                                dy = scale dx, c
//!   store y, p                   store y, p
//!                                store dy, dp
//! ```
//!
//! # Invariants
//!
//! Reverse mode relies on these.
//!
//! - Tangents pass only through linear instructions: sums, negation, [`Op::Scale`], selects, phis, conversions, moves
//!   between vector lanes, loads and stores of shadow memory, and calls of other linearised functions. The other
//!   operands of those instructions are ordinary values.
//! - No ordinary value depends on a tangent. [`Linearized::tangents`] says which values are tangents.
//! - Shadow pointers are ordinary values. The linearised function allocates shadows and links them together wherever
//!   the original does so for its own objects.
//! - The control flow is the original's. Blocks that end in a throw are copied without derivatives.
//!
//! A construct without a derivative is not an error here. It becomes code that throws a refusal if it is reached.

mod addresses;
mod arithmetic;
mod calls;
mod complements;
mod heap;
mod marks;
mod memory;
mod nested;
mod overflow;
mod pending;
mod poles;
mod referents;
mod registered;
mod structure;
mod threads;
mod ties;
mod typed_rules;
mod unknown_calls;

pub use marks::Marks;
pub use pending::allows_pending_elements;
pub use referents::Referent;

use std::cell::OnceCell;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Engine, Instances};
use crate::{
    Levels, Refusal,
    analysis::Instance,
    facts::abi::space,
    ir::{Builder, Cfg, Function, FunctionId, Inst, InstData, Op, Value, Values},
    llvm::{Position, Type},
};

/// What a parameter or a result of a linearised function is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Role {
    Primal,
    Tangent {
        lane: usize,
    },
    /// A shadow pointer, or a float in a [forward lane](Levels::is_forward_lane). If `replayed`, the pointer may be to
    /// the stack, so it cannot be taped and the caller passes it to the reverse sweep again.
    Shadow {
        lane: usize,
        replayed: bool,
    },
}

impl Role {
    fn of_lane(lane: usize, levels: Levels, is_pointer: bool, replayed: bool) -> Self {
        match levels.is_forward_lane(lane) {
            true => Self::Shadow { lane, replayed: false },
            false if is_pointer => Self::Shadow { lane, replayed },
            false => Self::Tangent { lane },
        }
    }

    pub fn is_tangent(self) -> bool {
        matches!(self, Self::Tangent { .. })
    }

    pub fn is_replayed(self) -> bool {
        matches!(self, Self::Shadow { replayed: true, .. })
    }
}

#[derive(Default)]
pub struct Linearized {
    pub function: Function,
    /// The original parameter or result that each belongs to, and its role.
    pub params: Vec<(usize, Role)>,
    pub results: Vec<(usize, Role)>,
    pub tangents: EntitySet<Value>,
    /// The shadows of the pointers that the function's instructions define.
    pub shadows: EntitySet<Value>,
    /// The values that compute partial derivatives, which the original function does not need.
    pub partials: EntitySet<Value>,
    /// Results of loads from memory that is not overwritten before the reverse sweep.
    pub repeatable: EntitySet<Value>,
    pub marks: Marks,
}

impl Linearized {
    /// Says of `new` all that is known of `old`, whose instruction it repeats.
    pub fn copy_marks(&mut self, old: Value, new: Value) {
        let marks = &mut self.marks;
        let own = [&mut self.tangents, &mut self.shadows, &mut self.partials, &mut self.repeatable];
        let others =
            [&mut marks.recomputed, &mut marks.elementwise_shadows, &mut marks.lasting, &mut marks.to_adjoints];
        for set in own.into_iter().chain(others) {
            set.extend(set.contains(old).then_some(new));
        }
    }
}

struct Linearizer<'a, 'e, 'r> {
    engine: &'a mut Engine<'e, 'r>,
    source: &'e Function,
    activity: Instance<'e>,
    /// In a nested derivative, the activity for the innermost level alone. `None` if nothing is active for it.
    inner: Option<Instance<'e>>,
    builder: Builder<'a>,
    out: Linearized,
    primals: SecondaryMap<Value, Option<Value>>,
    /// A tangent or a shadow for each lane. Empty for a zero tangent, and for a pointer that is its own shadow.
    lanes: SecondaryMap<Value, Values>,
    /// The shadows of constant objects, by their index in the object table.
    constant_shadows: FxHashMap<usize, Values>,
    /// For a sine or a cosine, the other one of the same angle.
    complements: FxHashMap<Value, Inst>,
    /// The last store of an object was mirrored without a write barrier.
    needs_barrier: bool,
    /// The operands of all instructions of `source`. Only a call with a rule asks for them.
    used_values: OnceCell<FxHashSet<Value>>,
}

pub(super) fn linearize(engine: &mut Engine, instances: Instances, id: FunctionId) -> Linearized {
    let (memory, module) = (engine.activity.memory, engine.host.module);
    let (source, activity) = (&memory.program[id], engine.activity.instance(instances.all, id));
    let inner = instances.inner.map(|instance| engine.inner.instance(instance, id));
    let mut function = Function::new(format!("d_{}", source.name));
    for _ in 1..source.blocks.len() {
        function.add_block();
    }
    let (out, primals, lanes, constant_shadows) = Default::default();
    let builder = Builder::new(&mut function, module);
    let mut linearizer = Linearizer {
        engine,
        source,
        activity,
        inner,
        builder,
        out,
        primals,
        lanes,
        constant_shadows,
        complements: complements::find(source),
        needs_barrier: false,
        used_values: OnceCell::new(),
    };
    linearizer.signature();
    linearizer.mark_signature();
    linearizer.body(&memory.cfgs[id]);
    if linearizer.engine.options.mode.is_reverse() {
        linearizer.mark_pointers();
    }
    let mut out = linearizer.out;
    out.marks.recursive = memory.sccs[memory.scc_of(id)].recursive;
    Linearized { function, ..out }
}

/// The roles of a function's results. Each original one is followed by its lanes.
fn result_roles(source: &Function, activity: Instance, width: usize, levels: Levels) -> Vec<(usize, Role)> {
    let roles = |(index, ty): (usize, &Type)| {
        let is_pointer = ty.is_pointer();
        let lanes = (0..if activity.result_has_shadow(index) { width } else { 0 })
            .map(move |lane| Role::of_lane(lane, levels, is_pointer, false));
        [Role::Primal].into_iter().chain(lanes).map(move |role| (index, role))
    };
    source.result_types.iter().enumerate().flat_map(roles).collect()
}

fn param_roles(source: &Function, activity: Instance, width: usize, levels: Levels) -> Vec<(usize, Role)> {
    let roles = |(index, &param): (usize, &Value)| {
        let address_space = source.address_space(param);
        let replayed = address_space != Some(space::OBJECT) && activity.accesses_active_floats(param);
        let lanes = (0..if activity.has_shadow(param) { width } else { 0 })
            .map(move |lane| Role::of_lane(lane, levels, address_space.is_some(), replayed));
        [Role::Primal].into_iter().chain(lanes).map(move |role| (index, role))
    };
    source.params.iter().enumerate().flat_map(roles).collect()
}

impl Linearizer<'_, '_, '_> {
    fn width(&self) -> usize {
        self.engine.options.width
    }

    fn levels(&self) -> Levels {
        self.engine.options.levels
    }

    fn signature(&mut self) {
        self.out.params = param_roles(self.source, self.activity, self.width(), self.levels());
        self.out.results = result_roles(self.source, self.activity, self.width(), self.levels());
        self.builder.function.result_types =
            self.out.results.iter().map(|role| self.source.result_types[role.0]).collect();
        let result_buffers = self.result_buffer_attributes();
        for (index, role) in self.out.params.clone() {
            let original = self.source.params[index];
            let param = self.builder.function.add_param(self.source.ty(original));
            self.define(original, role, param);
            self.builder
                .function
                .param_attributes
                .extend(result_buffers.get(index).map(|&attribute| (param, attribute)));
        }
    }

    /// The marks by which the fix-up pass knows the buffers that objects are returned in.
    fn result_buffer_attributes(&self) -> Vec<crate::llvm::Attribute> {
        let returned = self.source.origin.and_then(|origin| origin.attribute(Position::Parameter(0), "sret")?.ty());
        let leaves = returned.map(|ty| self.builder.module.data_layout().leaves(ty)).unwrap_or_default();
        let objects = leaves.iter().filter(|leaf| leaf.1.address_space() == Some(space::OBJECT)).count();
        let Some(returned) = returned.filter(|_| objects > 0) else { return Vec::new() };
        let context = self.builder.context();
        let roots =
            (objects < leaves.len()).then(|| context.string_attribute("enzymejl_returnRoots", &objects.to_string()));
        [context.string_attribute("enzyme_sret", &returned.to_string())].into_iter().chain(roots).collect()
    }

    fn body(&mut self, cfg: &Cfg) {
        let source = self.source;
        for &block in &cfg.order {
            self.builder.block = block;
            for &inst in &source.blocks[block] {
                self.builder.origin = source[inst].origin;
                match source[inst].op {
                    Op::Phi(_) => self.start_phi(&source[inst], cfg.can_return(block)),
                    _ if cfg.can_return(block) => self.instruction(inst),
                    _ => self.copy_primal(inst),
                }
            }
        }
        for phi in cfg.order.iter().flat_map(|&block| source.phis(block)).map(|phi| &source[phi]) {
            for (from, value) in phi.incoming().filter(|edge| cfg.predecessors[phi.block].contains(&edge.0)) {
                let (own, incoming) = (self.primal(phi.result()), self.primal(value));
                self.builder.function.add_incoming(own, from, incoming);
                for (lane, own) in self.lanes[phi.result()].clone().into_iter().enumerate() {
                    let incoming = self.lane(value, lane);
                    self.builder.function.add_incoming(own, from, incoming);
                }
            }
        }
    }

    fn start_phi(&mut self, data: &InstData, can_return: bool) {
        let (result, ty) = (data.result(), self.source.ty(data.result()));
        self.primals[result] = Some(self.builder.phi(ty, &[]));
        if can_return && self.activity.has_shadow(result) {
            self.for_lanes(result, |this, _| this.builder.phi(ty, &[]));
        }
    }

    fn instruction(&mut self, inst: Inst) {
        let data = &self.source[inst];
        self.refuse_escaping_bits(data);
        let unwatched = self.watch_handed(data);
        match data.op {
            Op::Load(access) => self.load(inst, access),
            Op::Store(access) => self.store(inst, access),
            Op::AtomicAdd(access) => self.store(inst, access),
            Op::Call(_) | Op::Opaque(_) => {
                self.call(inst);
                self.mark_recomputed(inst);
            }
            Op::Return => {
                let results = self.arguments(&data.args, &self.out.results.clone());
                self.builder.inst(Op::Return, &results, &[]);
            }
            _ => self.pure(inst),
        }
        for (float, lanes) in unwatched.into_iter().rev() {
            self.lanes[float] = lanes;
        }
        self.mark_thread_access(inst);
    }

    fn pure(&mut self, inst: Inst) {
        if !self.is_computed_early(inst) {
            self.copy_primal(inst);
        }
        match self.source[inst].results[..] {
            [result] if self.activity.is_shadowed(result) => self.derived_pointer(inst),
            [result] if self.activity.has_shadow(result) => self.arithmetic(inst),
            _ => {}
        }
    }

    fn primal(&mut self, value: Value) -> Value {
        match self.source.as_constant(value) {
            Some(constant) => self.builder.function.constant(constant),
            None => self.primals[value].expect("a definition before each use"),
        }
    }

    fn primals(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.primal(value)).collect()
    }

    fn copy_primal(&mut self, inst: Inst) {
        let args = self.primals(&self.source[inst].args);
        for (&result, copy) in self.source[inst].results.iter().zip(self.builder.copy(self.source, inst, &args)) {
            self.primals[result] = Some(copy);
        }
    }

    /// One lane of a float's tangent or of a pointer's shadow. Any other value stands for itself.
    fn lane(&mut self, value: Value, lane: usize) -> Value {
        if self.lanes[value].is_empty() && self.activity.is_shadowed(value) {
            self.shadow_constant_table(value);
        }
        match self.lanes[value].get(lane) {
            Some(&found) => found,
            None if self.source.ty(value).is_float() => self.builder.zero(self.source.ty(value)),
            None => self.primal(value),
        }
    }

    /// Repeats an instruction on one lane of its arguments.
    fn copy_lane(&mut self, inst: Inst, lane: usize) -> Values {
        let args: Values = self.source[inst].args.iter().map(|&arg| self.lane(arg, lane)).collect();
        self.builder.copy(self.source, inst, &args)
    }

    fn define(&mut self, original: Value, role: Role, value: Value) {
        match role {
            Role::Primal => self.primals[original] = Some(value),
            Role::Tangent { .. } | Role::Shadow { .. } => self.lanes[original].push(value),
        }
        if role.is_tangent() {
            self.out.tangents.insert(value);
        }
    }

    /// Defines each lane of a value's tangent or shadow.
    fn for_lanes(&mut self, original: Value, mut build: impl FnMut(&mut Self, usize) -> Value) {
        let is_float = self.source.ty(original).is_float();
        let lanes: Values = (0..self.width()).map(|lane| self.in_lane(lane, |this| build(this, lane))).collect();
        for (lane, &tangent) in lanes.iter().enumerate() {
            if is_float && self.builder.as_constant(tangent).is_none() && !self.levels().is_forward_lane(lane) {
                self.out.tangents.insert(tangent);
            }
        }
        for &lane in lanes.iter().filter(|_| !is_float) {
            self.out.shadows.insert(lane);
        }
        self.lanes[original] = lanes;
    }

    fn arguments(&mut self, values: &[Value], roles: &[(usize, Role)]) -> Values {
        let argument = |&(index, role): &(usize, Role)| match role {
            Role::Primal => self.primal(values[index]),
            Role::Tangent { lane } | Role::Shadow { lane, .. } => self.lane(values[index], lane),
        };
        roles.iter().map(argument).collect()
    }

    /// Throws an error here, if this point is reached.
    fn refuse(&mut self, refusal: Refusal) {
        let error = self.engine.host.error(&mut self.builder, refusal);
        self.engine.host.throw(&mut self.builder, error);
    }
}
