//! Executes the derivatives of `void @f(ptr %x, ptr %y)`, which reads `x` and writes `y`.
//!
//! | Line | Meaning |
//! |---|---|
//! | `; at: 2 1.5f 7i` | The contents of `x`, packed: a `double`, a `float` and an `i32`. |
//! | `; value: 3 7i` | Those of `y` after the call. Before it, `y` is zero. |
//! | `; slopes: 1.5 2 / 0 1` | The Jacobian: a row for each float of `y`, a column for each of `x`. |
//! | `; unreached: text` | The derivative may have refusals whose notes contain this. |
//!
//! Forward, reverse, split and split forward mode run at widths 1 and 3, unless the arguments name a mode or a
//! width. The tape is a block of memory that never has to grow.

use std::fmt::Write;

use enzymers_core::llvm::{Context, Function, Type};

use crate::{common::opt, jit};

/// The bytes of `x`, of `y` and of each shadow.
const BUFFER: usize = 256;
const TAPE: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Double,
    Single,
    Integer,
}

#[derive(Clone, Copy)]
struct Cell {
    kind: Kind,
    offset: usize,
    value: f64,
}

impl Cell {
    fn write(self, buffer: &mut [u8], value: f64) {
        let bytes = match self.kind {
            Kind::Double => value.to_ne_bytes().to_vec(),
            Kind::Single => (value as f32).to_ne_bytes().to_vec(),
            Kind::Integer => (value as i32).to_ne_bytes().to_vec(),
        };
        buffer[self.offset..][..bytes.len()].copy_from_slice(&bytes);
    }

    fn expect(self, buffer: &[u8], expected: f64, what: &str) -> Result<(), String> {
        let bytes = &buffer[self.offset..];
        let (found, tolerance) = match self.kind {
            Kind::Double => (f64::from_ne_bytes(*bytes.first_chunk().unwrap()), 1e-13),
            Kind::Single => (f32::from_ne_bytes(*bytes.first_chunk().unwrap()).into(), 1e-6),
            Kind::Integer => (i32::from_ne_bytes(*bytes.first_chunk().unwrap()).into(), 0.0),
        };
        let is_close = (found - expected).abs() <= tolerance * expected.abs();
        is_close.then_some(()).ok_or_else(|| format!("{what} at byte {} is {found}, not {expected}", self.offset))
    }
}

fn cells(text: &str) -> Result<Vec<Cell>, String> {
    let mut end = 0;
    let cell = |word: &str| {
        let kind = match word.chars().last() {
            Some('f') => Kind::Single,
            Some('i') => Kind::Integer,
            _ => Kind::Double,
        };
        let value = word.trim_end_matches(['f', 'i']).parse().map_err(|_| format!("`{word}` is no number"))?;
        let offset = end;
        end += if kind == Kind::Double { 8 } else { 4 };
        Ok(Cell { kind, offset, value })
    };
    text.split_whitespace().map(cell).collect()
}

fn floats(cells: &[Cell]) -> Vec<Cell> {
    cells.iter().copied().filter(|cell| cell.kind != Kind::Integer).collect()
}

struct Expected {
    x: Vec<Cell>,
    y: Vec<Cell>,
    slopes: Vec<Vec<Cell>>,
}

pub fn check(arguments: &[&str], directives: &str, module: &str) -> Result<(), String> {
    let line = |name: &str| {
        directives.lines().find_map(|line| line.strip_prefix(name)).ok_or_else(|| format!("`{name}` is missing"))
    };
    let slopes = line("; slopes:")?.split('/').map(cells).collect::<Result<_, _>>()?;
    let expected = Expected { x: cells(line("; at:")?)?, y: cells(line("; value:")?)?, slopes };
    let (columns, rows) = (floats(&expected.x).len(), floats(&expected.y).len());
    if expected.slopes.len() != rows || expected.slopes.iter().any(|row| row.len() != columns) {
        return Err(format!("the slopes must be {rows} rows of {columns}"));
    }
    let chosen =
        |option: &str, all: &[&'static str]| match arguments.iter().find_map(|given| given.strip_prefix(option)) {
            Some(value) => vec![value],
            None => all.to_vec(),
        };
    let others = arguments.iter().filter(|given| !given.starts_with("--mode=") && !given.starts_with("--width="));
    for mode in chosen("--mode=", &["forward", "reverse", "split", "split-forward"]) {
        for width in chosen("--width=", &["1", "3"]) {
            let mut all = vec!["--differentiate=f", "--activities=active,active", "--mode", mode, "--width", width];
            all.extend(others.clone());
            let finished = opt(&all, module.as_bytes());
            let width = width.parse().map_err(|_| "the width is no number")?;
            let may_throw =
                finished.messages.lines().any(|note| !line("; unreached: ").is_ok_and(|text| note.contains(text)));
            let outcome = match finished.status {
                Some(0) if !may_throw => expected.compare(&finished.text(), mode.ends_with("forward"), width),
                _ => Err(finished.messages.clone()),
            };
            outcome.map_err(|why| format!("{mode} mode at width {width}: {why}\n{}", finished.text()))?;
        }
    }
    Ok(())
}

impl Expected {
    /// There is one call for each column or row. Lane `k` is seeded `k` places on, with `k + 1`.
    fn compare(&self, derivative: &str, is_forward: bool, width: usize) -> Result<(), String> {
        let (x, y) = (floats(&self.x), floats(&self.y));
        let (x_start, y_start) = (0, (1 + width) * BUFFER);
        let ((seeded, seeds), (read, results)) =
            if is_forward { ((&x, x_start), (&y, y_start)) } else { ((&y, y_start), (&x, x_start)) };
        let length = 2 * y_start + TAPE;
        let mut bytes = vec![0; seeded.len() * length];
        for (call, memory) in bytes.chunks_mut(length).enumerate() {
            self.x.iter().for_each(|cell| cell.write(memory, cell.value));
            for lane in 0..width {
                seeded[(call + lane) % seeded.len()]
                    .write(&mut memory[seeds + (1 + lane) * BUFFER..], 1.0 + lane as f64);
            }
        }
        let mut words: Vec<u64> = bytes.chunks(8).map(|word| u64::from_ne_bytes(word.try_into().unwrap())).collect();
        jit::run(&program(derivative, width)?, &mut words, length / 8);
        let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        for (call, memory) in bytes.chunks(length).enumerate() {
            self.y.iter().try_for_each(|cell| cell.expect(&memory[y_start..], cell.value, "the value"))?;
            for (lane, (position, cell)) in
                (0..width).flat_map(|lane| read.iter().enumerate().map(move |at| (lane, at)))
            {
                let seed = (call + lane) % seeded.len();
                let slope = if is_forward { self.slopes[position][seed] } else { self.slopes[seed][position] };
                let what = format!("lane {lane} of the derivative for seed {seed}");
                cell.expect(&memory[results + (1 + lane) * BUFFER..], slope.value * (1.0 + lane as f64), &what)?;
            }
            let tape = &memory[2 * y_start..];
            if tape[..8] != tape[16..24] {
                return Err("the last sweep does not leave the tape where it should".into());
            }
        }
        Ok(())
    }
}

/// The derivative with a `@main` that calls it. Its memory is `x` and `y`, each followed by its
/// shadows, and then the tape: the cursor, the limit, where the cursor must end, and the bytes.
fn program(derivative: &str, width: usize) -> Result<String, String> {
    let context = Context::default();
    let module = context.parse_verified(derivative.as_bytes(), "derivative")?;
    let forward = module.function("d_f").ok_or("there is no d_f")?;
    let lines = derivative.lines().map(|line| match line.strip_prefix("declare ") {
        Some(rest) if rest.contains("@ijl_") || rest.contains("@julia.") => {
            format!("define {rest} {{ unreachable }}\n")
        }
        _ => format!("{line}\n"),
    });
    let mut text: String = lines.chain(["define void @main(ptr %memory, i64 %call) {\n".into()]).collect();
    let buffers = 2 * (1 + width);
    (0..=buffers).for_each(|at| _ = writeln!(text, "%b{at} = getelementptr i8, ptr %memory, i64 {}", at * BUFFER));
    for (field, offset) in [BUFFER, TAPE, BUFFER].into_iter().enumerate() {
        _ = writeln!(text, "%field{field} = getelementptr ptr, ptr %b{buffers}, i64 {field}");
        _ = writeln!(text, "%to{field} = getelementptr i8, ptr %b{buffers}, i64 {offset}");
        _ = writeln!(text, "store ptr %to{field}, ptr %field{field}");
    }
    _ = writeln!(text, "%tape = addrspacecast ptr %b{buffers} to ptr addrspace(10)");
    // No entry of the object table is used unless the derivative throws, so the tape stands in for it.
    let call = |function: Function, mut arguments: Vec<String>| {
        arguments.resize(function.parameters().len(), "ptr addrspace(10) %tape".into());
        format!("call {} @{}({})", function.signature().result(), function.name(), arguments.join(", "))
    };
    let buffer = |at: usize| format!("ptr %b{at}");
    let returned = forward.signature().result();
    let name = if returned.is_void() { "" } else { "%record = " };
    let push = module.function("d_f_push");
    let shadows: Vec<String> = (0..buffers).filter(|at| at % (1 + width) != 0).map(buffer).collect();
    let arguments = (0..buffers).filter(|at| push.is_none() || at % (1 + width) == 0).map(buffer).collect();
    _ = writeln!(text, "{name}{}", call(forward, arguments));
    if let Some(push) = push {
        text += "%end = load ptr, ptr %field0\nstore ptr %end, ptr %field2\nstore ptr %to0, ptr %field0\n";
        _ = writeln!(text, "{}", call(push, shadows.clone()));
    }
    if let Some(reverse) = module.function("d_f_reverse") {
        let mut arguments = shadows;
        let members: Vec<Type> = if returned.is_aggregate() { returned.members() } else { Vec::new() };
        for (index, ty) in members.iter().enumerate() {
            _ = writeln!(text, "%kept{index} = extractvalue {returned} %record, {index}");
            arguments.push(format!("{ty} %kept{index}"));
        }
        arguments.extend((members.is_empty() && !returned.is_void()).then(|| format!("{returned} %record")));
        _ = writeln!(text, "{}", call(reverse, arguments));
    }
    text += "ret void\n}\n";
    context.parse_verified(text.as_bytes(), "program").map(|_| text)
}
