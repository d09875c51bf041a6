//! Writes a random callee with buffers and root lists, and a `@main` that reports all it can see.
//!
//! Every leaf is one word. Objects are made-up addresses that nothing dereferences.

use fastrand::Rng;

pub const OBSERVED_WORDS: usize = 512;

const OBJECT: &str = "ptr addrspace(10)";

/// A type, and its leaves: `o` for an object and `w` for a word of data.
type Shape = (&'static str, &'static str);

const BUFFERS: [Shape; 9] = [
    ("double", "w"),
    ("[3 x i64]", "www"),
    ("[20 x i64]", "wwwwwwwwwwwwwwwwwwww"),
    ("{ obj, i64 }", "ow"),
    ("{ double, obj }", "wo"),
    ("{ { obj } }", "o"),
    ("[2 x obj]", "oo"),
    ("{ obj, { i64, obj }, double }", "owow"),
    ("[2 x { i64, obj }]", "wowo"),
];
const ROOT_LISTS: [Shape; 3] = [("[1 x obj]", "o"), ("[2 x obj]", "oo"), ("[3 x obj]", "ooo")];
const RESULTS: [Shape; 5] = [("void", ""), ("void", ""), ("i64", "w"), ("obj", "o"), ("{ double, obj }", "wo")];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Buffer,
    RootList,
    Data,
}

struct Parameter {
    role: Role,
    shape: Shape,
    /// None if it is not batched.
    width: Option<usize>,
    pointer: &'static str,
    /// It is `writeonly` and every word is written.
    is_overwritten: bool,
}

impl Parameter {
    fn ty(&self) -> String {
        match (self.role, self.width) {
            (Role::Data, _) => "i64".into(),
            (_, Some(width)) => format!("[{width} x {}]", self.pointer),
            (_, None) => self.pointer.into(),
        }
    }

    fn attributes(&self) -> String {
        let suffix = if self.width.is_some() { "_v" } else { "" };
        let access = if self.is_overwritten { "writeonly " } else { "" };
        match self.role {
            Role::Buffer => format!("{access}\"enzyme_sret{suffix}\"=\"{}\"", self.shape.0),
            Role::RootList => format!("\"enzymejl_returnRoots{suffix}\"=\"{}\"", self.shape.1.len()),
            Role::Data => String::new(),
        }
    }
}

struct Writer {
    random: Rng,
    text: String,
    names: usize,
    reported: usize,
}

pub fn program(seed: u64, pointers_in_buffers: bool) -> String {
    let mut writer = Writer { random: Rng::with_seed(seed), text: String::new(), names: 0, reported: 0 };
    let parameters = writer.parameters();
    let result = writer.pick(&RESULTS);
    writer.line("define void @peek(ptr %p) {\nret void\n}".into());
    writer.callee(&parameters, result);
    writer.caller(&parameters, result, pointers_in_buffers);
    assert!(writer.reported <= OBSERVED_WORDS);
    writer.text.replace("obj", OBJECT)
}

impl Writer {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn value(&mut self, expression: String) -> String {
        self.names += 1;
        self.line(format!("%v{} = {expression}", self.names));
        format!("%v{}", self.names)
    }

    fn word(&mut self, pointer: &str, base: &str, index: usize) -> String {
        self.value(format!("getelementptr i64, {pointer} {base}, i64 {index}"))
    }

    fn parameters(&mut self) -> Vec<Parameter> {
        let mut roles: Vec<_> =
            (0..self.random.usize(..5)).map(|_| self.pick(&[Role::Buffer, Role::RootList, Role::Data])).collect();
        let place = self.random.usize(..=roles.len().min(1));
        roles.insert(place, self.pick(&[Role::Buffer, Role::Buffer, Role::Buffer, Role::RootList]));
        let parameter = |role| {
            let width = self.pick(&[None, None, None, Some(1), Some(2), Some(3)]).filter(|_| role != Role::Data);
            Parameter {
                role,
                shape: if role == Role::Buffer { self.pick(&BUFFERS) } else { self.pick(&ROOT_LISTS) },
                width,
                pointer: self.pick(&["ptr", "ptr", "ptr addrspace(11)"]),
                is_overwritten: role == Role::Buffer && width.is_none() && self.random.u8(..5) == 0,
            }
        };
        roles.into_iter().map(parameter).collect()
    }

    fn callee(&mut self, parameters: &[Parameter], result: Shape) {
        let declared = parameters.iter().enumerate().map(|(n, p)| format!("{} {} %p{n}, ", p.ty(), p.attributes()));
        self.line(format!("define {} @f({}i1 %flag, obj %a, obj %b) {{", result.0, declared.collect::<String>()));
        let mut sum = "1".to_owned();
        let mut lanes = Vec::new();
        for (number, parameter) in parameters.iter().enumerate() {
            match (parameter.role, parameter.width) {
                (Role::Data, _) => sum = self.mix(&sum, &format!("%p{number}")),
                (_, None) => lanes.push((parameter, format!("%p{number}"))),
                (_, Some(width)) => lanes.extend((0..width).map(|lane| {
                    (parameter, self.value(format!("extractvalue {} %p{number}, {lane}", parameter.ty())))
                })),
            }
        }
        for (parameter, base) in &lanes {
            sum = self.touch(parameter, base, sum);
        }
        self.line("br i1 %flag, label %more, label %done\ndone:".into());
        self.leave(result, &sum);
        self.line("more:".into());
        for (parameter, base) in &lanes {
            sum = self.touch(parameter, base, sum);
        }
        self.leave(result, &sum);
        self.line("}".into());
    }

    fn mix(&mut self, sum: &str, word: &str) -> String {
        let scaled = self.value(format!("mul i64 {sum}, 31"));
        self.value(format!("add i64 {scaled}, {word}"))
    }

    /// Reads and writes some words of an output. All that is read flows into the sum.
    fn touch(&mut self, parameter: &Parameter, base: &str, mut sum: String) -> String {
        let pointer = parameter.pointer;
        let writes = if parameter.is_overwritten { 4 } else { self.pick(&[0, 2, 4]) };
        if pointer == "ptr" && self.random.u8(..8) == 0 {
            self.line(format!("call void @peek(ptr {base})"));
        }
        for (index, leaf) in parameter.shape.1.chars().enumerate() {
            let address = self.word(pointer, base, index);
            if !parameter.is_overwritten && (leaf == 'w' || parameter.role == Role::RootList) && self.random.bool() {
                let old = self.value(format!("load i64, {pointer} {address}"));
                sum = self.mix(&sum, &old);
            }
            if self.random.u8(..4) < writes {
                let value =
                    if leaf == 'w' { &format!("i64 {sum}") } else { self.pick(&["obj %a", "obj %a", "obj %b"]) };
                self.line(format!("store {value}, {pointer} {address}"));
            }
        }
        sum
    }

    fn leave(&mut self, result: Shape, sum: &str) {
        let returned = match result.1 {
            "" => String::new(),
            "w" => sum.into(),
            "o" => "%b".into(),
            _ => {
                let float = self.value(format!("uitofp i64 {sum} to double"));
                let first = self.value(format!("insertvalue {} undef, double {float}, 0", result.0));
                self.value(format!("insertvalue {} {first}, obj %a, 1", result.0))
            }
        };
        self.line(format!("ret {} {returned}", result.0));
    }

    /// Initialised memory of a kind that the pass either absorbs or copies.
    fn memory(&mut self, shape: Shape) -> String {
        let words = shape.1.len();
        let base = match self.random.u8(..4) {
            0 => self.value(format!("alloca [{words} x i64]")),
            1 => {
                let larger = self.value(format!("alloca [{} x i64]", words + 1));
                self.word("ptr", &larger, 1)
            }
            _ => self.value(format!("alloca {}", shape.0)),
        };
        for index in 0..words {
            let (address, word) = (self.word("ptr", &base, index), self.random.u32(1..));
            self.line(format!("store i64 {word}, ptr {address}"));
        }
        base
    }

    fn report(&mut self, base: &str, leaves: &str, with_objects: bool) {
        for (index, _) in leaves.char_indices().filter(|&(_, leaf)| with_objects || leaf == 'w') {
            let (from, to) = (self.word("ptr", base, index), self.word("ptr", "%report", self.reported));
            let word = self.value(format!("load i64, ptr {from}"));
            self.line(format!("store i64 {word}, ptr {to}"));
            self.reported += 1;
        }
    }

    fn caller(&mut self, parameters: &[Parameter], result: Shape, pointers_in_buffers: bool) {
        self.line("define void @main(ptr %report, i64 %choice) {\n%flag = trunc i64 %choice to i1".into());
        let (mut arguments, mut memories) = (String::new(), Vec::new());
        for parameter in parameters {
            let mut argument =
                if parameter.role == Role::Data { self.random.u16(..).to_string() } else { "undef".into() };
            for lane in (0..parameter.width.unwrap_or(1)).filter(|_| parameter.role != Role::Data) {
                let mut pointer = self.memory(parameter.shape);
                memories.push((pointer.clone(), parameter.shape.1));
                if parameter.pointer != "ptr" {
                    pointer = self.value(format!("addrspacecast ptr {pointer} to {}", parameter.pointer));
                }
                let insertion =
                    format!("insertvalue {} {argument}, {} {pointer}, {lane}", parameter.ty(), parameter.pointer);
                argument = if parameter.width.is_some() { self.value(insertion) } else { pointer };
            }
            arguments += &format!("{} {} {argument}, ", parameter.ty(), parameter.attributes());
        }
        // The second call reads what the first one wrote.
        for round in 1..=self.random.u64(1..=2) {
            let [a, b] = [4096, 8192].map(|address| format!("obj inttoptr (i64 {} to obj)", address + 16 * round));
            let call = format!("call {} @f({arguments}i1 %flag, {a}, {b})", result.0);
            if result.1.is_empty() {
                self.line(call);
            } else {
                let (value, slot) = (self.value(call), self.value(format!("alloca {}", result.0)));
                self.line(format!("store {} {value}, ptr {slot}", result.0));
                self.report(&slot, result.1, true);
            }
        }
        for (base, leaves) in memories {
            self.report(&base, leaves, pointers_in_buffers || !leaves.contains('w'));
        }
        self.line("ret void\n}".into());
    }
}
