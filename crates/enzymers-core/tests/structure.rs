//! Rules about the core's source that the compiler does not enforce.

use std::{collections::BTreeMap, fs, path::Path};

/// A module imports only from the layers before its own. Modules that share a layer do not know each other.
const LAYERS: &[&[&str]] = &[
    &["error", "options"],
    &["llvm"],
    &["facts"],
    &["passes"],
    &["ir"],
    &["analysis"],
    &["normalize"],
    &["simplify"],
    &["derive"],
    &["julia", "device"],
    &["pipeline"],
];

/// The one place for what depends on the version of Julia.
const ABI: &str = "facts/abi/";

struct Source {
    /// Below `src`.
    path: String,
    /// The words, `::` and other single characters of the code, without comments and string literals.
    tokens: Vec<String>,
    strings: Vec<String>,
}

impl Source {
    fn new(path: &str, text: &str) -> Self {
        let (mut tokens, mut strings, mut rest) = (Vec::new(), Vec::new(), text.trim_start());
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(rest.len());
            let length = if rest.starts_with("//") {
                rest.find('\n').unwrap_or(rest.len())
            } else if let Some(literal) = ["'\"'", "'\\\"'", "'{'", "'}'"].iter().find(|text| rest.starts_with(**text))
            {
                literal.len()
            } else if first == '"' {
                let end = rest[1..].replace("\\\\", "__").replace("\\\"", "__").find('"').expect("a closing quote");
                strings.push(rest[1..=end].to_owned());
                end + 2
            } else {
                let length = if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
                tokens.push(rest[..length].to_owned());
                length
            };
            rest = rest[length..].trim_start();
        }
        Self { path: path.to_owned(), tokens, strings }
    }

    fn module(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap_or_default()
    }

    /// The first name of each path that starts at the crate's root, through `crate` or through enough `super`s.
    fn imports(&self) -> Vec<&str> {
        let tokens: Vec<&str> = self.tokens.iter().map(String::as_str).collect();
        let own = &tokens[..tokens.windows(2).position(|pair| pair == ["mod", "tests"]).unwrap_or(tokens.len())];
        let upwards = ["super", "::"].repeat(self.path.trim_end_matches("/mod.rs").split('/').count());
        let rooted = |at: usize| own[at..].strip_prefix(&["crate", "::"]).or(own[at..].strip_prefix(&upwards[..]));
        let mut names = Vec::new();
        for path in (0..own.len()).filter_map(rooted) {
            let mut depth = 0;
            for (at, &token) in path.iter().enumerate() {
                if at == 0 && token != "{" || depth == 1 && ["{", ","].contains(&path[at - 1]) && token != "}" {
                    names.push(token);
                }
                depth += i32::from(token == "{") - i32::from(token == "}");
                if depth == 0 {
                    break;
                }
            }
        }
        names
    }

    /// The types and constants that other modules can use. Those of an `impl` or an inner module are not among them.
    fn public_names(&self) -> Vec<&str> {
        let (mut names, mut depth, mut is_public) = (Vec::new(), 0, false);
        for pair in self.tokens.windows(2) {
            match pair[0].as_str() {
                "{" => (depth, is_public) = (depth + 1, false),
                "}" => (depth, is_public) = (depth - 1, false),
                ";" | "fn" => is_public = false,
                "pub" => is_public = depth == 0,
                "struct" | "enum" | "trait" | "type" | "const" | "static" if is_public && pair[1] != "fn" => {
                    names.push(pair[1].as_str());
                    is_public = false;
                }
                _ => {}
            }
        }
        names
    }

    fn julia_names(&self) -> impl Iterator<Item = &String> {
        let is_julias = |word: &str| {
            // Metal.jl, not Julia, defines the intrinsics in `julia.air`.
            let prefixes = ["jl_", "ijl_", "jlplt_", "jtbaa", "julia.", "llvm.julia."];
            prefixes.iter().any(|prefix| word.starts_with(prefix)) && !word.starts_with("julia.air.")
        };
        self.strings.iter().filter(move |text| text.split([' ', '@', '`']).any(is_julias))
    }
}

fn read_sources(root: &Path, folder: &Path, all: &mut Vec<Source>) {
    for path in fs::read_dir(folder).expect("a folder").map(|entry| entry.expect("an entry").path()) {
        if path.is_dir() {
            read_sources(root, &path, all);
        } else {
            let name = path.strip_prefix(root).expect("a path below the root").to_string_lossy().replace('\\', "/");
            all.push(Source::new(&name, &fs::read_to_string(&path).expect("a source file")));
        }
    }
}

fn sources(of_crate: &str) -> Vec<Source> {
    let (root, mut all) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(of_crate).join("src"), Vec::new());
    read_sources(&root, &root, &mut all);
    all
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("`{module}` has no layer"))
}

fn wrong_imports(sources: &[Source]) -> Vec<String> {
    let (mut exported, mut wrong) = (BTreeMap::new(), Vec::new());
    let (roots, others): (Vec<_>, Vec<_>) = sources.iter().partition(|source| source.path == "lib.rs");
    for item in roots[0].tokens.split(|token| token == ";").filter(|item| item.len() > 3 && item[1] == "use") {
        exported.extend(item[3..].iter().map(|name| (name.as_str(), item[2].as_str())));
    }
    for source in others {
        for name in source.imports() {
            let (own, other) = (source.module(), exported.get(name).copied().unwrap_or(name));
            if own != other && layer(other) >= layer(own) {
                wrong.push(format!("{} imports {name}", source.path));
            }
        }
    }
    wrong
}

#[test]
fn imports_follow_the_layers() {
    assert_eq!(wrong_imports(&sources("enzymers-core")), [""; 0]);
}

#[test]
fn only_the_llvm_wrapper_is_unsafe() {
    for source in sources("enzymers-core").iter().filter(|source| source.module() != "llvm") {
        let forbidden = ["unsafe", "llvm_sys"].iter().find(|word| source.tokens.iter().any(|token| token == *word));
        assert_eq!(forbidden, None, "in {}", source.path);
    }
}

/// The wrapper has LLVM's own names, such as `Value`, and is written `llvm::Value` where both are in use.
#[test]
fn no_public_name_is_defined_twice() {
    let (sources, mut places) = (sources("enzymers-core"), BTreeMap::<_, Vec<_>>::new());
    for source in &sources {
        for name in source.public_names() {
            places.entry((name, source.module() == "llvm")).or_default().push(&source.path);
        }
    }
    places.retain(|_, paths| paths.len() > 1);
    assert!(places.is_empty(), "{places:#?}");
}

#[test]
fn only_the_abi_spells_out_julias_names() {
    for source in ["enzymers-core", "enzymers-julia", "enzymers-opt"].into_iter().flat_map(sources) {
        let name = source.julia_names().next().filter(|_| !source.path.starts_with(ABI));
        assert_eq!(name, None, "in {}: move it to {ABI}", source.path);
    }
}

#[test]
fn the_checks_see_what_breaks_the_rules() {
    let sources = [
        Source::new("lib.rs", "mod error; pub use pipeline::{Stage}; pub use error::Error;"),
        Source::new("ir/a.rs", "use crate::{Error, Stage, llvm::{derive, b}, analysis::C}; // crate::julia"),
        Source::new("ir/mod.rs", "fn f() { super::derive::g('\"', \"crate::julia\"); }"),
        Source::new(
            "device/b.rs",
            "use super::pipeline; use super::super::julia::D; pub(crate) const E: &str = \"jl_f\";",
        ),
    ];
    let expected =
        ["ir/a.rs imports Stage", "ir/a.rs imports analysis", "ir/mod.rs imports derive", "device/b.rs imports julia"];
    assert_eq!(wrong_imports(&sources), expected);
    assert_eq!(sources[3].public_names(), ["E"]);
    assert_eq!(sources[3].julia_names().count(), 1);
}
