//! A module as lines of text, edited step by step so that it stays valid.

use std::{collections::HashMap, fs, ops::Range};

use enzymers_core::llvm::Context;
use fastrand::Rng;

use crate::{common, edits, scratch_path};

/// Most edits of text break it, so each gets several tries.
const TRIES: usize = 12;
/// The table of device functions is long and dull.
const LONGEST_CASE: usize = 8000;

/// The modules of the file tests, without their comments.
pub fn corpus() -> Vec<String> {
    let code = |text: &str| text.lines().filter(|line| !line.starts_with(';')).collect::<Vec<_>>().join("\n");
    let is_llvm = |text: &String| !text.contains(" = function ");
    common::file_cases()
        .iter()
        .map(|(_, text)| code(text))
        .filter(|text| is_llvm(text) && text.len() < LONGEST_CASE)
        .collect()
}

/// Each case draws a lot of its own, so that a new file test leaves most seeds with the mutant that they had.
pub fn choose_case<'a>(rng: &mut Rng, corpus: &'a [String]) -> &'a str {
    let salt = rng.u64(..);
    let digest =
        |text: &str| text.bytes().step_by(7).fold(salt, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    corpus.iter().max_by_key(|text| Rng::with_seed(digest(text)).u64(..)).map_or("", String::as_str)
}

pub fn mutant(rng: &mut Rng, corpus: &[String]) -> String {
    let text = choose_case(rng, corpus);
    let Some(mut draft) = Draft::read(text) else { return text.to_owned() };
    for _ in 0..rng.usize(1..7) {
        let edit = edits::choose(rng);
        let attempt = |_| {
            let mut copy = draft.clone();
            edit(&mut copy, rng, corpus)?;
            Draft::read(&copy.lines.join("\n"))
        };
        draft = (0..TRIES).find_map(attempt).unwrap_or(draft);
    }
    draft.lines.join("\n")
}

#[derive(Clone)]
pub struct Draft {
    pub lines: Vec<String>,
    /// The type of each `%name` of each `@function`.
    types: HashMap<(String, String), String>,
}

/// A word of a line: a name, a number, a keyword or a string.
#[derive(Clone)]
pub struct Word {
    pub line: usize,
    pub range: Range<usize>,
    pub text: String,
}

pub fn words_of(line: usize, text: &str) -> Vec<Word> {
    let is_inside = |c: char| c.is_ascii_alphanumeric() || "%@!#_.$-+".contains(c);
    let (mut words, mut start) = (Vec::new(), 0);
    while let Some(skipped) = text[start..].find(|c| is_inside(c) || c == '"') {
        start += skipped;
        let rest = &text[start + 1..];
        let length =
            if text[start..].starts_with('"') { rest.find('"').map(|at| at + 1) } else { rest.find(|c| !is_inside(c)) };
        let range = start..start + 1 + length.unwrap_or(rest.len());
        start = range.end;
        words.push(Word { line, text: text[range.clone()].to_owned(), range });
    }
    words
}

impl Draft {
    fn read(text: &str) -> Option<Self> {
        fs::write(scratch_path(), text).expect("a scratch file");
        let context = Context::default();
        let module = context.parse_verified(text.as_bytes(), "draft").ok()?;
        let mut types = HashMap::new();
        for function in module.functions() {
            // Long chains need not be known in full.
            for value in function.parameters().into_iter().chain(function.instructions().take(200).map(|i| *i)) {
                let ty = value.ty().to_string();
                let ty = ty.split(" = ").next().unwrap_or_default().to_owned();
                types.insert((format!("@{}", function.name()), format!("%{}", value.name())), ty);
            }
        }
        Some(Self { lines: text.lines().map(str::to_owned).collect(), types })
    }

    pub fn line(&self, rng: &mut Rng, accept: impl Fn(&str) -> bool) -> Option<usize> {
        rng.choice((0..self.lines.len()).filter(|&at| accept(&self.lines[at])).collect::<Vec<_>>())
    }

    pub fn words(&self, lines: Range<usize>) -> Vec<Word> {
        lines.flat_map(|line| words_of(line, &self.lines[line])).collect()
    }

    /// `accept` is given the line and the word.
    pub fn word(&self, rng: &mut Rng, accept: impl Fn(&str, &str) -> bool) -> Option<Word> {
        let mut words = self.words(0..self.lines.len());
        words.retain(|word| accept(&self.lines[word.line], &word.text));
        rng.choice(words)
    }

    pub fn replace(&mut self, word: &Word, text: &str) {
        self.lines[word.line].replace_range(word.range.clone(), text);
    }

    pub fn replace_all(&mut self, lines: Range<usize>, old: &str, new: &str) {
        self.words(lines).iter().rev().filter(|word| word.text == old).for_each(|word| self.replace(word, new));
    }

    /// The lines of the definition around a line, with its braces.
    pub fn function_at(&self, line: usize) -> Option<Range<usize>> {
        let start = (0..=line).rev().find(|&at| self.lines[at].starts_with("define "))?;
        let end =
            (start..self.lines.len()).find(|&at| self.lines[at].ends_with('}') && !self.lines[at].starts_with(' '))?;
        (line <= end).then_some(start..end + 1)
    }

    pub fn type_of(&self, value: &Word) -> Option<&str> {
        let header = self.function_at(value.line)?.start;
        let function = self.words(header..header + 1).into_iter().find(|word| word.text.starts_with('@'))?;
        self.types.get(&(function.text, value.text.clone())).map(String::as_str)
    }

    /// An operand of an instruction.
    pub fn operand(&self, rng: &mut Rng) -> Option<Word> {
        let is_use = |line: &str, word: &str| !line.trim_start().starts_with(&format!("{word} ="));
        self.word(rng, |line, word| line.starts_with(' ') && word.starts_with('%') && is_use(line, word))
    }

    /// A value of this type that is named above a line.
    pub fn earlier_value(&self, rng: &mut Rng, line: usize, ty: &str) -> Option<String> {
        let mut words = self.words(self.function_at(line)?.start.max(line.saturating_sub(60))..line);
        words.retain(|word| word.text.starts_with('%') && self.type_of(word) == Some(ty));
        rng.choice(words).map(|word| word.text)
    }

    /// Adds a line outside the functions, unless it is there.
    pub fn add_once(&mut self, line: &str) {
        if !self.lines.iter().any(|other| other == line) {
            self.lines.push(line.to_owned());
        }
    }
}
