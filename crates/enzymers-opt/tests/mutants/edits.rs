//! The edits. Each gives `None` if the draft has no place for it.

use fastrand::Rng;

use crate::{
    draft::{Draft, choose_case, words_of},
    fragments,
    words::{self, pick},
};

pub type Edit = fn(&mut Draft, &mut Rng, &[String]) -> Option<()>;

/// Each with its weight.
const EDITS: [(Edit, usize); 17] = [
    (fragments::insert, 12),
    (swap_operand, 4),
    (swap_name, 3),
    (change_type, 4),
    (change_number, 3),
    (change_keyword, 2),
    (change_string, 2),
    (add_attribute, 6),
    (add_metadata, 1),
    (add_linkage, 1),
    (add_module_line, 3),
    (rename, 2),
    (move_line, 3),
    (change_body, 2),
    (change_parameters, 2),
    (borrow, 1),
    (nest_type, 1),
];

pub fn choose(rng: &mut Rng) -> Edit {
    let all: Vec<_> = EDITS.iter().flat_map(|&(edit, weight)| vec![edit; weight]).collect();
    all[rng.usize(..all.len())]
}

fn is_header(line: &str) -> bool {
    line.starts_with("define ") || line.starts_with("declare ")
}

fn is_instruction(line: &str) -> bool {
    line.starts_with(' ')
}

pub fn any_type(rng: &mut Rng) -> &'static str {
    let list = words::TYPES[rng.usize(..words::TYPES.len())];
    pick(rng, list)
}

/// Replaces the placeholders in a text from [`words`].
pub fn fill(draft: &Draft, rng: &mut Rng, text: &str) -> String {
    let lists = [
        ("$N", words::NUMBERS),
        ("$L", words::LAYOUTS),
        ("$M", words::MATH),
        ("$R", words::NAMES),
        ("$A", words::ALIAS_CLASSES),
    ];
    let mut text =
        lists.iter().fold(text.replace("$T", any_type(rng)), |text, (key, list)| text.replace(key, pick(rng, list)));
    while text.contains("$G") {
        let global = draft.word(rng, |_, word| word.starts_with('@')).map_or("null".to_owned(), |word| word.text);
        text = text.replacen("$G", &global, 1);
    }
    text
}

fn filled(draft: &Draft, rng: &mut Rng, list: &'static str) -> String {
    let text = pick(rng, list);
    fill(draft, rng, text)
}

fn swap_operand(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.operand(rng)?;
    let other = draft.earlier_value(rng, word.line, draft.type_of(&word)?).filter(|_| rng.u8(..4) > 0);
    draft.replace(&word, &other.unwrap_or_else(|| pick(rng, words::CONSTANTS).to_owned()));
    Some(())
}

/// Another callee may make a recursion, and another label an irreducible loop or an unreachable block.
fn swap_name(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let is_label = rng.bool();
    let accept = |line: &str, word: &str| {
        if is_label { line.contains(&format!("label {word}")) && word.starts_with('%') } else { word.starts_with('@') }
    };
    let (word, other) = (draft.word(rng, accept)?, draft.word(rng, accept)?);
    (word.text != other.text).then(|| draft.replace(&word, &other.text))
}

/// The lines that an edit of a word applies to: its own, its function's, or all.
fn scope(draft: &Draft, rng: &mut Rng, line: usize) -> std::ops::Range<usize> {
    match rng.u8(..3) {
        0 => line..line + 1,
        1 => draft.function_at(line).unwrap_or(line..line + 1),
        _ => 0..draft.lines.len(),
    }
}

fn is_type(word: &str) -> bool {
    ["double", "float", "ptr", "i8", "i32", "i64", "void"].contains(&word)
}

fn change_type(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.word(rng, |_, word| is_type(word))?;
    let similar = words::TYPES.into_iter().find(|list| list.split('|').any(|ty| ty == word.text));
    let ty = similar.filter(|_| rng.u8(..3) > 0).map(|list| pick(rng, list)).unwrap_or_else(|| any_type(rng));
    draft.replace_all(scope(draft, rng, word.line), &word.text, ty);
    Some(())
}

/// Also changes address spaces, alignments and the lengths of arrays.
fn change_number(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.word(rng, |_, word| word.parse::<f64>().is_ok())?;
    draft.replace_all(scope(draft, rng, word.line), &word.text, pick(rng, words::NUMBERS));
    Some(())
}

fn change_keyword(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let list_of = |word: &str| words::ALTERNATIVES.into_iter().find(|list| list.split('|').any(|other| other == word));
    let word = draft.word(rng, |_, word| list_of(word).is_some())?;
    draft.replace(&word, pick(rng, list_of(&word.text)?));
    Some(())
}

fn change_string(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.word(rng, |_, word| word.starts_with('"'))?;
    let mut text = word.text.trim_matches('"').to_owned();
    match rng.choice(words_of(0, &text)).filter(|_| rng.bool()) {
        Some(part) => text.replace_range(part.range, &filled(draft, rng, "$N|$T|")),
        None if rng.bool() => text = filled(draft, rng, "$N|$T|$L|$M|%missing|\\00|"),
        None => text = draft.word(rng, |_, word| word.starts_with('"'))?.text.replace('"', ""),
    }
    draft.replace(&word, &format!("\"{}\"", text.replace('"', "\\22")));
    Some(())
}

fn add_attribute(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let has_parameters = |line: &str| is_header(line) || line.contains("call ");
    if rng.bool() {
        let word = draft.word(rng, |line, word| has_parameters(line) && word.starts_with('%'))?;
        draft.replace(&word, &format!("{} {}", filled(draft, rng, words::PARAMETER_ATTRIBUTES), word.text));
        return Some(());
    }
    let (at, attribute) = (draft.line(rng, has_parameters)?, filled(draft, rng, words::FUNCTION_ATTRIBUTES));
    let line = &mut draft.lines[at];
    line.insert_str(line.strip_suffix('{').map_or(line.len(), str::len), &format!(" {attribute} "));
    Some(())
}

fn add_metadata(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let (at, metadata) = (draft.line(rng, |line| line.starts_with([' ', '@']))?, filled(draft, rng, words::METADATA));
    draft.lines[at] += &format!(", {metadata}");
    Some(())
}

fn add_linkage(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.word(rng, |_, word| ["define", "declare", "global", "constant", "internal"].contains(&word))?;
    let linkage = pick(rng, words::LINKAGES);
    match &*word.text {
        "internal" => draft.replace(&word, linkage),
        "define" | "declare" => draft.replace(&word, &format!("{} {linkage}", word.text)),
        _ => draft.replace(&word, &format!("{linkage} {}", word.text)),
    }
    Some(())
}

fn add_module_line(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let line = filled(draft, rng, words::MODULE_LINES);
    draft.lines.insert(if line.starts_with("target") { 0 } else { draft.lines.len() }, line);
    Some(())
}

fn rename(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.word(rng, |_, word| word.starts_with('@'))?;
    draft.replace_all(0..draft.lines.len(), &word.text, &filled(draft, rng, "@$R"));
    Some(())
}

/// Deletes, repeats or moves a line, or deletes a block.
fn move_line(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let (from, to) = (draft.line(rng, |_| true)?, draft.line(rng, is_instruction)?);
    match rng.u8(..5) {
        0 => drop(draft.lines.remove(from)),
        1 => draft.lines.swap(from, to),
        2 => draft.lines.insert(to, draft.lines[from].replacen(" = ", ".copy = ", 1)),
        3 => draft.lines[to] = "  unreachable".to_owned(),
        _ => {
            let label = draft.line(rng, |line| line.ends_with(':'))?;
            let length = draft.lines[label + 1..].iter().take_while(|line| is_instruction(line)).count();
            draft.lines.splice(label + 1..=label + length, ["  unreachable".to_owned()]);
        }
    }
    Some(())
}

/// Turns a definition into a declaration or the reverse, or repeats a function.
fn change_body(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let at = draft.line(rng, is_header)?;
    let header = draft.lines[at].clone();
    match draft.function_at(at) {
        None => {
            let result = header["declare ".len()..].split(" @").next()?;
            let exit = if result == "void" { "ret void".to_owned() } else { format!("ret {result} zeroinitializer") };
            let body = if rng.bool() { &exit } else { "unreachable" };
            draft.lines[at] = format!("{} {{\n  {body}\n}}", header.replacen("declare", "define", 1));
        }
        Some(lines) if rng.bool() => {
            let declaration = header.replacen("define", "declare", 1).replace("internal ", "");
            draft.lines.splice(lines, [declaration.trim_end_matches('{').to_owned()]);
        }
        Some(lines) => {
            draft.lines.extend_from_within(lines);
            draft.lines[at] = header.replacen('@', "@twin.", 1);
        }
    }
    Some(())
}

/// Calls are changed too, or else left with a type of their own.
fn change_parameters(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let name = draft.word(rng, |line, word| is_header(line) && word.starts_with('@'))?;
    if rng.u8(..4) == 0 {
        let line = &mut draft.lines[name.line];
        line.insert_str(line.rfind(')')?, if line.contains("()") { "..." } else { ", ..." });
        return Some(());
    }
    let (opening, ty, with_calls) = (format!("{}(", name.text), any_type(rng), rng.u8(..4) > 0);
    for (at, line) in draft.lines.iter_mut().enumerate().filter(|(at, _)| with_calls || *at == name.line) {
        let value = if at == name.line { "%added" } else { "zeroinitializer" };
        *line = line.replace(&opening, &format!("{opening}{ty} {value}, ")).replace(", )", ")");
    }
    Some(())
}

/// Adds another test's module, whose function `f` gets a new name.
fn borrow(draft: &mut Draft, rng: &mut Rng, corpus: &[String]) -> Option<()> {
    choose_case(rng, corpus).replace("@f(", "@borrowed(").lines().for_each(|line| {
        if line.starts_with("declare") { draft.add_once(line) } else { draft.lines.push(line.to_owned()) }
    });
    Some(())
}

/// A type that is deep, or wide through sharing, or contains itself.
fn nest_type(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let word = draft.word(rng, |_, word| is_type(word))?;
    let depth = *rng.choice(&[3, 14, 60, 250, 3000])?;
    let members = pick(rng, "{ $ }|{ $, $ }|{ [1 x $] }|{ [2 x $], i8 }|{ {}, $ }");
    draft.replace_all(scope(draft, rng, word.line), &word.text, &format!("%level{depth}"));
    let innermost = if rng.u8(..8) == 0 { "%level1" } else { &word.text };
    let level =
        |level: usize| format!("%level{level} = type {}", members.replace('$', &format!("%level{}", level - 1)));
    draft.lines.splice(0..0, [format!("%level0 = type {{ {innermost} }}")].into_iter().chain((1..=depth).map(level)));
    Some(())
}
