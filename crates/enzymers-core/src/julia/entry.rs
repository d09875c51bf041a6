//! The function that `Base.llvmcall` calls.
//!
//! `llvmcall` passes structs by value, and the root, like any Julia function, takes them by
//! reference with their objects in a list beside them. The root's arguments and result are all
//! structs, so that this is the only convention to translate.
//!
//! The parameters are the object table, the tape, each argument followed by its shadows, and last
//! the mode's own. The result is the root's, followed by the mode's own.
//!
//! | Mode | Last parameters | Further results |
//! |---|---|---|
//! | forward | | the result's tangents |
//! | reverse | the result's adjoints | the given shadows, with adjoints added |
//! | split | the result's adjoints in a box, and whether to run in reverse | the result's shadows, then as for reverse |
//! | split forward | whether to push | the result's tangents |

use crate::{
    Error, Mode, Options,
    derive::{Derivative, Role, Workspace},
    facts::abi::{self, space},
    ir::{Access, AliasClass, Builder, Function, FunctionId, Op, Value, Values},
    llvm::{Module, Position, Type},
};

pub struct Argument {
    pub ty: Type,
    /// Whether the caller has shadows for it.
    pub active: bool,
    /// The innermost level of a nested derivative takes it as a constant.
    pub outer_only: bool,
}

/// The root's arguments, without those of size zero, and its result.
pub struct Signature {
    pub arguments: Vec<Argument>,
    /// `None` if the root always throws.
    pub result: Option<Type>,
    /// Whether the result has a derivative.
    pub active_result: bool,
    /// The innermost level of a nested derivative starts with this call, so its constants need no shadows.
    pub starts_level: bool,
    /// The type that `llvmcall` expects back.
    pub returned: Type,
}

/// What a parameter of the root holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    TaskState,
    /// The bytes of the argument at this position, or of the result if there is none.
    Bytes(Option<usize>),
    Objects(Option<usize>),
}

impl Part {
    pub fn argument(self) -> Option<usize> {
        match self {
            Self::TaskState => None,
            Self::Bytes(owner) | Self::Objects(owner) => owner,
        }
    }
}

fn is_object(ty: Type) -> bool {
    ty.address_space() == Some(space::OBJECT)
}

impl Signature {
    /// What each parameter of the root holds.
    pub(crate) fn parts(&self, module: &Module, root: &Function) -> Result<Vec<Part>, Error> {
        let split = |owner: Option<usize>, ty: Type| {
            let leaves = module.data_layout().leaves(ty);
            let objects = leaves.iter().filter(|leaf| is_object(leaf.1)).count();
            [(objects < leaves.len()).then_some(Part::Bytes(owner)), (objects > 0).then_some(Part::Objects(owner))]
                .into_iter()
                .flatten()
        };
        let mut parts: Vec<Part> = self.result.into_iter().flat_map(|ty| split(None, ty)).collect();
        if root
            .origin
            .is_some_and(|origin| origin.has_attribute(Position::Parameter(parts.len()), abi::TASK_STATE_PARAMETER))
        {
            parts.push(Part::TaskState);
        }
        parts.extend(self.arguments.iter().enumerate().flat_map(|(index, argument)| split(Some(index), argument.ty)));
        let fits = parts.len() == root.params.len() && root.params.iter().all(|&param| root.ty(param).is_pointer());
        fits.then_some(parts)
            .ok_or_else(|| Error::Internal(format!("{} does not have the expected signature", root.name)))
    }

    pub(crate) fn is_active(&self, part: Part) -> bool {
        part != Part::TaskState && part.argument().map_or(self.active_result, |index| self.arguments[index].active)
    }

    pub(crate) fn is_active_inside(&self, part: Part) -> bool {
        self.is_active(part) && part.argument().is_none_or(|index| !self.arguments[index].outer_only)
    }
}

/// A struct in memory.
#[derive(Clone, Copy)]
struct Spilled {
    ty: Type,
    bytes: Value,
    objects: Value,
}

impl Spilled {
    fn new(builder: &mut Builder, ty: Type) -> Self {
        let layout = builder.module.data_layout();
        let objects = layout.leaves(ty).iter().filter(|leaf| is_object(leaf.1)).count() as u64;
        let (bytes, objects) = (builder.context().int(8).array(layout.size(ty)), builder.object_type().array(objects));
        let (list, null) = (builder.alloca(objects, false), builder.zero(builder.object_type()));
        for index in 0..objects.members().len() as u64 {
            let address = builder.field(list, 8 * index);
            builder.store(null, address, Access::new(AliasClass::Unknown, 8));
        }
        let op = Op::Alloca { ty: bytes, count: 1, alignment: layout.alignment(ty).max(8), zeroed: true };
        Self { ty, bytes: builder.value(op, &[], builder.context().pointer(space::RAW)), objects: list }
    }

    fn addresses(self, builder: &mut Builder) -> Vec<(Value, Type)> {
        let (leaves, mut object_offsets) = (builder.module.data_layout().leaves(self.ty), (0..).step_by(8));
        let address = |(offset, ty): (u64, Type)| match is_object(ty) {
            true => (builder.field(self.objects, object_offsets.next().unwrap_or_default()), ty),
            false => (builder.field(self.bytes, offset), ty),
        };
        leaves.into_iter().map(address).collect()
    }

    fn store(self, builder: &mut Builder, leaves: &[Value]) {
        for ((address, _), &leaf) in self.addresses(builder).into_iter().zip(leaves) {
            builder.store(leaf, address, Access::new(AliasClass::Unknown, 1));
        }
    }

    fn load(self, builder: &mut Builder) -> Values {
        self.addresses(builder)
            .into_iter()
            .map(|(address, ty)| builder.load(ty, address, Access::new(AliasClass::Unknown, 1)))
            .collect()
    }
}

struct Entry<'a> {
    builder: Builder<'a>,
    parts: &'a [Part],
    derivative: &'a Derivative,
    parameter_types: Vec<Type>,
    /// The value and then its shadows, for each argument and for the result.
    arguments: Vec<Vec<Spilled>>,
    result: Vec<Spilled>,
}

/// Adds the entry. Returns it, and for each argument whether it takes shadows.
pub fn add_entry(
    workspace: &mut Workspace,
    derivative: &Derivative,
    parts: &[Part],
    signature: &Signature,
    options: &Options,
) -> (FunctionId, Vec<bool>) {
    let module = workspace.module;
    let has_shadow =
        |owner| derivative.params.iter().any(|&(index, role)| role != Role::Primal && parts[index].argument() == owner);
    let shadowed: Vec<bool> = (0..signature.arguments.len())
        .map(|index| signature.arguments[index].active || has_shadow(Some(index)))
        .collect();

    let mut function = Function::inlined("entry");
    let builder = Builder::new(&mut function, module);
    let mut entry =
        Entry { builder, parts, derivative, parameter_types: Vec::new(), arguments: Vec::new(), result: Vec::new() };
    let object = entry.builder.object_type();
    for _ in 0..2 {
        entry.parameter(object);
    }
    for (argument, &shadowed) in signature.arguments.iter().zip(&shadowed) {
        let copies =
            (0..=options.width * usize::from(shadowed)).map(|_| entry.spilled_parameter(argument.ty)).collect();
        entry.arguments.push(copies);
    }
    entry.result = signature
        .result
        .map(|ty| (0..=options.width).map(|_| Spilled::new(&mut entry.builder, ty)).collect())
        .unwrap_or_default();
    let result_shadows: Vec<Spilled> =
        entry.result.iter().skip(1).copied().filter(|_| signature.active_result).collect();
    let active = entry.arguments.iter().zip(&signature.arguments).filter(|(_, argument)| argument.active);
    let given_shadows: Vec<Spilled> = active.flat_map(|(copies, _)| copies[1..].to_vec()).collect();

    let mut returned: Vec<Spilled> = entry.result.first().copied().into_iter().collect();
    match options.mode {
        Mode::Forward | Mode::RoundingError => {
            entry.forward(workspace);
            returned.extend(result_shadows);
        }
        Mode::SplitForward => {
            entry.split_forward(workspace);
            returned.extend(result_shadows);
        }
        Mode::Reverse => {
            let seeds: Vec<Values> = result_shadows.iter().map(|shadow| entry.parameter(shadow.ty)).collect();
            let record = entry.forward(workspace);
            for (shadow, seed) in result_shadows.iter().zip(seeds) {
                shadow.store(&mut entry.builder, &seed);
            }
            entry.reverse(workspace, &record);
            returned.extend(given_shadows);
        }
        Mode::Split => {
            entry.split(workspace, &result_shadows);
            returned.extend(result_shadows.into_iter().chain(given_shadows));
        }
    }
    let results: Vec<Value> = returned.into_iter().flat_map(|spilled| spilled.load(&mut entry.builder)).collect();
    entry.builder.ret(&results);
    function.origin = Some(module.add_function("", Type::function(signature.returned, &entry.parameter_types, false)));
    for sweep in derivative.sweeps() {
        // Inlined, the root returns nothing through memory, so it needs no fix-up.
        workspace.program[sweep].always_inline = true;
        workspace.program[sweep].param_attributes.clear();
    }
    (workspace.program.push(function), shadowed)
}

impl Entry<'_> {
    fn parameter(&mut self, ty: Type) -> Values {
        self.parameter_types.push(ty);
        self.builder
            .module
            .data_layout()
            .leaves(ty)
            .into_iter()
            .map(|leaf| self.builder.function.add_param(leaf.1))
            .collect()
    }

    fn spilled_parameter(&mut self, ty: Type) -> Spilled {
        let (leaves, spilled) = (self.parameter(ty), Spilled::new(&mut self.builder, ty));
        spilled.store(&mut self.builder, &leaves);
        spilled
    }

    /// Calls a sweep with the root's parameters whose role is `wanted`, and then `record`.
    fn call(&mut self, workspace: &Workspace, sweep: FunctionId, wanted: fn(Role) -> bool, record: &[Value]) -> Values {
        let callee = &workspace.program[sweep];
        let roles = self.derivative.params.iter().filter(|param| wanted(param.1));
        let argument = |(&(index, role), &param): (&(usize, Role), &Value)| {
            let copy = if let Role::Shadow { lane, .. } = role { lane + 1 } else { 0 };
            let spilled = |owner: Option<usize>| owner.map_or(&self.result, |index| &self.arguments[index])[copy];
            let address = match self.parts[index] {
                Part::TaskState => self.builder.value(Op::TaskState, &[], callee.ty(param)),
                Part::Bytes(owner) => spilled(owner).bytes,
                Part::Objects(owner) => spilled(owner).objects,
            };
            self.builder.in_space(address, callee.address_space(param).unwrap_or(space::RAW))
        };
        let args: Vec<Value> = roles.zip(&callee.params).map(argument).chain(record.iter().copied()).collect();
        self.builder.call(sweep, &args, &callee.result_types)
    }

    fn forward(&mut self, workspace: &Workspace) -> Values {
        self.call(workspace, self.derivative.forward, |_| true, &[])
    }

    fn reverse(&mut self, workspace: &Workspace, record: &[Value]) {
        self.call(workspace, self.derivative.reverse.expect("a reverse sweep"), Role::is_replayed, record);
    }

    fn split_forward(&mut self, workspace: &Workspace) {
        let in_push = self.parameter(self.builder.context().int(8))[0];
        let [record, push, done] = [(); 3].map(|()| self.builder.function.add_block());
        let in_record = self.builder.is_zero(in_push);
        self.builder.branch(in_record, record, push);
        self.builder.block = record;
        self.call(workspace, self.derivative.forward, |role| role == Role::Primal, &[]);
        self.builder.jump(done);
        self.builder.block = push;
        self.call(workspace, self.derivative.reverse.expect("a push sweep"), |role| role != Role::Primal, &[]);
        self.builder.jump(done);
        self.builder.block = done;
    }

    /// One function serves both sweeps, so that they always come from the same plan.
    fn split(&mut self, workspace: &Workspace, result_shadows: &[Spilled]) {
        let (object, byte) = (self.builder.object_type(), self.builder.context().int(8));
        let (seeds, in_reverse) = (self.parameter(object)[0], self.parameter(byte)[0]);
        let [forward, reverse, done] = [(); 3].map(|()| self.builder.function.add_block());
        let in_forward = self.builder.is_zero(in_reverse);
        self.builder.branch(in_forward, forward, reverse);
        self.builder.block = forward;
        self.forward(workspace);
        self.builder.jump(done);
        self.builder.block = reverse;
        let layout = self.builder.module.data_layout();
        for (lane, shadow) in (0..).zip(result_shadows) {
            let read = |(offset, ty): (u64, Type)| {
                let address = self.builder.field(seeds, lane * layout.size(shadow.ty) + offset);
                self.builder.load(ty, address, Access::new(AliasClass::Unknown, 1))
            };
            let seed: Values = layout.leaves(shadow.ty).into_iter().map(read).collect();
            shadow.store(&mut self.builder, &seed);
        }
        self.reverse(workspace, &[]);
        self.builder.jump(done);
        self.builder.block = done;
    }
}
