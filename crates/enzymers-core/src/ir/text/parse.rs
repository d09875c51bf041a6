//! From text to the IR.
//!
//! LLVM's C API reads types and constants only as part of a module. So the first step takes each line apart and
//! collects those, the second has LLVM read them along with the declarations, and the third builds the functions.

use std::{rc::Rc, str::FromStr};

use rustc_hash::FxHashMap;

use super::names::{
    ALIGNMENT, FAST_MATH, ORDERINGS, fast_math, mnemonic, plain_ops, read_meaning, switches, unquote, word,
};
use crate::{
    Error,
    ir::{
        Block, Call, Callee, Definition, Function, FunctionId, InstData, LoopHint, Meaning, Op, Program, Side, Value,
        ValueData, Values,
    },
    llvm::{self, ContextRef, Module, Type},
};

/// Values and blocks keep their numbers, so a table is as long as the largest.
const LARGEST_NUMBER: u32 = 1 << 22;

/// What LLVM is given to read. Only an intrinsic may take a token.
const TYPES: &str = "llvm.enzymers.types";
const CONSTANTS: &str = "enzymers.constants";

type Parsed<T> = Result<T, String>;

/// Splits at each `separator` that is outside brackets and quotes, and trims the parts.
fn split<'t>(text: &'t str, separator: &str) -> Vec<&'t str> {
    let (mut parts, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    for (at, letter) in text.char_indices() {
        if at >= start && depth == 0 && !is_quoted && text[at..].starts_with(separator) {
            parts.push(text[start..at].trim());
            start = at + separator.len();
        }
        match letter {
            '"' => is_quoted = !is_quoted,
            '(' | '[' | '{' | '<' if !is_quoted => depth += 1,
            ')' | ']' | '}' | '>' if !is_quoted && !text[..at].ends_with('-') => depth -= 1,
            _ => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// The same at the first one only. Without one, the second part is empty.
fn split_first<'t>(text: &'t str, separator: &str) -> (&'t str, &'t str) {
    let text = text.trim();
    let first = split(text, separator)[0];
    (first, text[first.len()..].split_once(separator).map_or("", |parts| parts.1.trim()))
}

fn items(text: &str) -> Vec<&str> {
    if text.is_empty() { Vec::new() } else { split(text, ",") }
}

fn bracketed(text: &str) -> Parsed<Vec<&str>> {
    let inside = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inside.map(items).ok_or_else(|| format!("`{text}` is not a list in brackets"))
}

fn number<T: FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| format!("`{text}` is not a number that fits"))
}

/// The number in a name such as `v3`.
fn numbered(letter: char, text: &str) -> Option<u32> {
    text.strip_prefix(letter)?.parse().ok().filter(|&number| number <= LARGEST_NUMBER)
}

fn block(text: &str) -> Parsed<Block> {
    numbered('b', text).map(Block::from_u32).ok_or_else(|| format!("`{text}` is not a block"))
}

/// A list such as `v0: double, v1: ptr`.
fn typed_values(text: &str) -> Parsed<Vec<(Value, &str)>> {
    let typed = |item| match split_first(item, ":") {
        (name, ty) if !ty.is_empty() => Some((Value::from_u32(numbered('v', name)?), ty)),
        _ => None,
    };
    items(text)
        .into_iter()
        .map(|item| typed(item).ok_or_else(|| format!("`{item}` is not a value and its type")))
        .collect()
}

/// A line of a function, taken apart.
#[derive(Default)]
struct Line<'t> {
    number: usize,
    /// The values that it defines, with their types.
    defined: Vec<(Value, &'t str)>,
    /// A mnemonic, a block's label with its colon, or the number of a function.
    head: &'t str,
    /// What stands before the arguments: a callee, a list, the length of a stack slot, or the name of a function.
    detail: &'t str,
    /// The type of a stack slot, or those of a function's results.
    types: Vec<&'t str>,
    args: Vec<&'t str>,
    targets: Vec<Block>,
    flags: Vec<&'t str>,
}

impl<'t> Line<'t> {
    fn read(number: usize, text: &'t str) -> Parsed<Self> {
        let parts = split(text, " !");
        let (body, arrow) = split_first(parts[0].trim_start_matches('*'), "->");
        let mut line = Self { number, flags: parts[1..].to_vec(), ..Self::default() };
        let (before, operation) = match split_first(body, " = ") {
            (operation, "") => ("", operation),
            both => both,
        };
        let (head, mut rest) = split_first(operation, " ");
        if head == "function" {
            let (name, params) = split_first(rest, "(");
            (line.head, line.detail, line.types) = (before, name, bracketed(arrow)?);
            line.defined = typed_values(params.strip_suffix(')').ok_or("the parameters are not in parentheses")?)?;
            return Ok(line);
        }
        match head {
            "call" | "phi" | "shuffle" => (line.detail, rest) = split_first(rest, " "),
            "alloca" => {
                let (count, ty) = split_first(rest, " x ");
                (line.detail, line.types, rest) = (count, vec![ty], "");
            }
            _ => {}
        }
        (line.head, line.defined, line.args) = (head, typed_values(before)?, items(rest));
        if !arrow.is_empty() {
            line.targets = bracketed(arrow)?.into_iter().map(block).collect::<Parsed<_>>()?;
        }
        Ok(line)
    }

    fn error(&self, why: String) -> Error {
        Error::Input(format!("line {}: {why}", self.number))
    }
}

/// Reads the [text form](super). The program is empty if there is only LLVM's IR. It is not verified.
pub fn parse(context: ContextRef, text: &str, name: &str) -> Result<(Module, Program), Error> {
    let (mut functions, mut foreign, mut is_inside) = (Vec::<Vec<Line>>::new(), String::new(), false);
    for (number, whole) in (1..).zip(text.lines()) {
        let code = split_first(whole, ";").0;
        let is_header = code.split_once(" = function ").is_some_and(|parts| numbered('f', parts.0).is_some());
        let is_label = code.split_once(':').is_some_and(|parts| numbered('b', parts.0).is_some());
        is_inside = is_header || is_inside && (code.is_empty() || is_label || whole.starts_with([' ', '*']));
        if is_header {
            functions.push(Vec::new());
        }
        match functions.last_mut() {
            Some(_) if code.is_empty() => {}
            Some(lines) if is_inside => {
                lines.push(Line::read(number, code).map_err(|why| Line { number, ..Line::default() }.error(why))?);
            }
            _ => foreign += whole,
        }
        // LLVM's messages then have the right line numbers.
        foreign.push('\n');
    }
    let reader = Reader::new(context, foreign, name, &functions)?;
    let program = functions.iter().map(|lines| reader.function(lines)).collect::<Result<_, _>>()?;
    Ok((reader.module, program))
}

struct Reader<'t> {
    module: Module,
    types: FxHashMap<&'t str, Type>,
    constants: FxHashMap<&'t str, llvm::Value>,
    functions: FxHashMap<&'t str, FunctionId>,
    ops: FxHashMap<String, Op>,
}

impl<'t> Reader<'t> {
    fn new(context: ContextRef, mut source: String, name: &str, functions: &[Vec<Line<'t>>]) -> Result<Self, Error> {
        let lines = || functions.iter().flatten();
        let types: Vec<&str> =
            lines().flat_map(|line| line.defined.iter().map(|value| &value.1).chain(&line.types)).copied().collect();
        // Values and globals are one word, and a constant is its type and more.
        let constants: Vec<&str> =
            lines().flat_map(|line| &line.args).copied().filter(|arg| split(arg, " ").len() > 1).collect();
        let [types, constants] = [types, constants].map(|mut all| {
            all.sort_unstable();
            all.dedup();
            all
        });
        source += &format!("declare void @{TYPES}({})\n", types.join(", "));
        source += &format!("define void @{CONSTANTS}() {{\n");
        source.extend(constants.iter().map(|constant| format!("  freeze {constant}\n")));
        source += "  ret void\n}\n";
        let module = context.parse_verified(source.as_bytes(), name).map_err(Error::Input)?;

        let [of_types, of_constants] = [TYPES, CONSTANTS].map(|name| module.function(name).expect("what was added"));
        let types = types.into_iter().zip(of_types.signature().parameters()).collect();
        let constants = constants.into_iter().zip(of_constants.instructions());
        let constants = constants.map(|(text, freeze)| (text, freeze.operand(0))).collect();
        of_types.erase();
        of_constants.erase();
        let functions =
            (0..).zip(functions).map(|(index, lines)| (lines[0].head, FunctionId::from_u32(index))).collect();
        let ops = plain_ops().into_iter().map(|op| (mnemonic(&op), op)).collect();
        Ok(Self { module, types, constants, functions, ops })
    }

    fn ty(&self, text: &str) -> Parsed<Type> {
        self.types.get(text).copied().ok_or_else(|| format!("`{text}` is not a type"))
    }

    fn global(&self, text: &str) -> Parsed<llvm::Value> {
        let find = |name: String| {
            let function = self.module.function(&name).map(|function| *function);
            function.or_else(|| self.module.global_variable(&name))
        };
        text.strip_prefix('@').and_then(unquote).and_then(find).ok_or_else(|| format!("`{text}` is not defined"))
    }

    fn function(&self, lines: &[Line]) -> Result<Function, Error> {
        let mut function = Function::default();
        // Values may be used before their lines, and constants must not take their numbers.
        let mut defined = FxHashMap::default();
        let unused = self.module.context().int(1).undef();
        for line in lines {
            for &(value, ty) in &line.defined {
                while !function.values.is_valid(value) {
                    function.values.push(ValueData { ty: unused.ty(), definition: Definition::Constant(unused) });
                }
                let ty = self.ty(ty).map_err(|why| line.error(why))?;
                function.values[value] = ValueData { ty, definition: Definition::Parameter };
                if defined.insert(value.to_string(), value).is_some() {
                    return Err(line.error(format!("{value} is defined twice")));
                }
            }
        }
        self.header(&mut function, &lines[0]).map_err(|why| lines[0].error(why))?;
        let mut current = None;
        for line in &lines[1..] {
            let read = match (line.head.strip_suffix(':'), current) {
                (Some(label), _) => Self::label(&mut function, label, line).map(|block| current = Some(block)),
                (None, Some(block)) => self.instruction(&mut function, block, line, &defined),
                (None, None) => Err("an instruction is in no block".into()),
            };
            read.map_err(|why| line.error(why))?;
        }
        Ok(function)
    }

    fn header(&self, function: &mut Function, line: &Line) -> Parsed<()> {
        function.name = unquote(line.detail).ok_or("the function's name is malformed")?;
        function.origin = self.module.function(&function.name);
        function.params = line.defined.iter().map(|param| param.0).collect();
        function.result_types = line.types.iter().map(|ty| self.ty(ty)).collect::<Parsed<_>>()?;
        function.add_block();
        function.always_inline = match line.flags[..] {
            [] => false,
            ["inline"] => true,
            _ => return Err("a function has no flag but `!inline`".into()),
        };
        Ok(())
    }

    fn label(function: &mut Function, label: &str, line: &Line) -> Parsed<Block> {
        let block = block(label)?;
        make_blocks(function, &[block]);
        match line.flags[..] {
            [] => None,
            ["rare"] => function.loop_hints.insert(block, LoopHint::Rare),
            ["parallel"] => function.loop_hints.insert(block, LoopHint::Parallel),
            _ => return Err("a block has no flag but `!rare` or `!parallel`".into()),
        };
        Ok(block)
    }

    fn instruction(
        &self,
        function: &mut Function,
        block: Block,
        line: &Line,
        defined: &FxHashMap<String, Value>,
    ) -> Parsed<()> {
        let mut op = self.op(line)?;
        for flag in &line.flags {
            set_flag(&mut op, flag)?;
        }
        if op.targets() != line.targets || !has_counts(&op, line.args.len(), line.defined.len()) {
            return Err(format!("`{}` has the wrong number of arguments, results or targets", line.head));
        }
        make_blocks(function, if let Op::Phi(blocks) = &op { blocks } else { op.targets() });
        let mut argument = |text: &&str| match (defined.get(*text), self.constants.get(text)) {
            (Some(&value), _) => Ok(value),
            (_, Some(&constant)) => Ok(function.constant(constant)),
            _ => self.global(text).map(|global| function.constant(global)),
        };
        let args = line.args.iter().map(&mut argument).collect::<Parsed<_>>()?;
        let results: Values = line.defined.iter().map(|result| result.0).collect();
        for &result in &results {
            function.values[result].definition = Definition::Result(function.insts.next_key());
        }
        let inst = function.insts.push(InstData { op, args, results, block, origin: None });
        function.blocks[block].push(inst);
        Ok(())
    }

    fn op(&self, line: &Line) -> Parsed<Op> {
        Ok(match (line.head, &line.targets[..]) {
            ("jump", &[target]) => Op::Jump { target: [target], simd: false },
            ("branch", &[then, otherwise]) => Op::Branch { targets: [then, otherwise], simd: false },
            ("jump" | "branch", _) => return Err(format!("`{}` has the wrong number of targets", line.head)),
            ("switch", targets) => Op::Switch(targets.to_vec()),
            ("phi", _) => Op::Phi(bracketed(line.detail)?.into_iter().map(block).collect::<Parsed<_>>()?),
            ("shuffle", _) => Op::Shuffle(bracketed(line.detail)?.into_iter().map(number).collect::<Parsed<_>>()?),
            ("alloca", _) => {
                let (ty, count) = (self.ty(line.types[0])?, number(line.detail)?);
                Op::Alloca { ty, count, alignment: ALIGNMENT, zeroed: false }
            }
            ("call", _) => Op::Call(Rc::new(match self.functions.get(line.detail) {
                Some(&callee) => Call::new(Callee::Defined(callee), Meaning::Defined),
                None if line.detail == "indirect" => {
                    Call::new(Callee::Indirect, Meaning::Unknown("a function pointer".into()))
                }
                None => {
                    let callee = self.global(line.detail)?.as_function().ok_or("the callee is not a function")?;
                    Call::new(Callee::External(callee), Meaning::of(callee))
                }
            })),
            (head, _) => self.ops.get(head).ok_or_else(|| format!("`{head}` is not an operation"))?.clone(),
        })
    }
}

fn make_blocks(function: &mut Function, blocks: &[Block]) {
    for &block in blocks {
        while !function.blocks.is_valid(block) {
            function.add_block();
        }
    }
}

fn set_flag(op: &mut Op, flag: &str) -> Parsed<()> {
    let unknown = || format!("`!{flag}` is not a flag of this operation");
    if let Some((_, is_on)) = switches(op).into_iter().find(|switch| switch.0 == flag) {
        *is_on = true;
        return Ok(());
    }
    if let Some(bit) = FAST_MATH.iter().position(|&name| name == flag) {
        *fast_math(op).ok_or_else(unknown)? |= 1 << bit;
        return Ok(());
    }
    let (key, value) = split_first(flag, "=");
    match (op, key) {
        (Op::Alloca { alignment, .. }, "align") => *alignment = number(value)?,
        (Op::Call(call), "roots") => Rc::make_mut(call).roots = number::<u32>(value)? as usize,
        (Op::Call(call), "means") => Rc::make_mut(call).meaning = read_meaning(value).ok_or_else(unknown)?,
        (Op::Load(access) | Op::Store(access) | Op::AtomicAdd(access) | Op::AddTo(access) | Op::Restore(access), _) => {
            match key {
                "align" => access.alignment = number(value)?,
                "atomic" => {
                    access.ordering = ORDERINGS.into_iter().find(|known| word(known) == value).ok_or_else(unknown)?
                }
                "primal" => access.side = Some(Side::Primal),
                "lane" => {
                    let (lane, width) = split_first(value, "/");
                    access.side = Some(Side::Shadow { lane: number(lane)?, width: number(width)? });
                }
                "region" => access.region = Some(number(value)?),
                "invariant_loops" => access.invariant_loops = number(value)?,
                "undoable" => access.undoable = true,
                _ => return Err(unknown()),
            }
        }
        _ => return Err(unknown()),
    }
    Ok(())
}

/// Whether an operation takes this many arguments and gives this many results. The verifier relies on that.
fn has_counts(op: &Op, args: usize, results: usize) -> bool {
    let expected = match op {
        Op::Alloca { .. } | Op::TaskState | Op::ObjectTable | Op::Tape => (0, 1),
        Op::Negate(_) | Op::Cast(_) | Op::Freeze | Op::Load(_) | Op::TapeAddress => (1, 1),
        Op::Binary(..) | Op::CompareInts(_) | Op::CompareFloats(..) | Op::Offset { .. } => (2, 1),
        Op::ExtractElement | Op::Shuffle(_) | Op::Scale { .. } | Op::CheckNan | Op::Watch(..) => (2, 1),
        Op::Select(_) | Op::InsertElement => (3, 1),
        Op::Store(_) | Op::AtomicAdd(_) | Op::AddTo(_) | Op::Restore(_) => (2, 0),
        Op::Phi(blocks) => (blocks.len(), 1),
        Op::ReverseBoxed | Op::Jump { .. } | Op::Unreachable => (0, 0),
        Op::Branch { .. } | Op::PopBytes | Op::NotePole => (1, 0),
        Op::Switch(targets) => return args == targets.len() && args > 0 && results == 0,
        Op::KeepAlive | Op::Return => (args, 0),
        Op::Call(call) => return args >= call.roots + usize::from(call.callee == Callee::Indirect),
        Op::Opaque(_) => return true,
    };
    (args, results) == expected
}
