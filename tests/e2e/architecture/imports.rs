//! Finds the imports between the modules of one crate, from the tokens of its source files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate root; empty for the root itself.
pub type ModulePath = Vec<String>;

/// The source text of each module of a crate.
pub type Sources = BTreeMap<ModulePath, String>;

/// Reads every Rust file under `source_directory`, except the `test_support.rs` files that only unit tests compile.
pub fn read_sources(source_directory: &Path) -> Sources {
    let files = glob::glob(source_directory.join("**/*.rs").to_str().unwrap()).unwrap().map(Result::unwrap);
    let read_module = |file: std::path::PathBuf| {
        let relative = file.strip_prefix(source_directory).unwrap().with_extension("");
        let segments = relative.iter().map(|segment| segment.to_str().unwrap().to_owned());
        let module = segments.filter(|segment| !["mod", "lib", "main"].contains(&segment.as_str())).collect();
        (module, std::fs::read_to_string(&file).unwrap())
    };
    files.filter(|file| !file.ends_with("test_support.rs")).map(read_module).collect()
}

/// Returns each pair of importing module and defining module. Re-exports are followed and do not count as imports.
/// Unit tests are left out.
pub fn find_imports(sources: &Sources) -> BTreeSet<(ModulePath, ModulePath)> {
    let mut scanner = Scanner { sources, references: Vec::new(), reexports: BTreeMap::new() };
    for (module, source) in sources {
        scanner.scan(module, source.parse().unwrap());
    }
    let imports = scanner.references.iter().map(|(module, path)| (module.clone(), scanner.resolve(path)));
    imports.filter(|(importer, imported)| importer != imported).collect()
}

struct Scanner<'a> {
    sources: &'a Sources,
    /// Each module with the absolute path of an item that it names.
    references: Vec<(ModulePath, ModulePath)>,
    /// From the path of a `pub use` to the path of its item.
    reexports: BTreeMap<ModulePath, ModulePath>,
}

impl Scanner<'_> {
    fn scan(&mut self, module: &ModulePath, stream: TokenStream) {
        let tokens = Vec::from_iter(stream);
        let text_before = |index: usize, distance| index.checked_sub(distance).map(|index| tokens[index].to_string());
        let mut index = 0;
        while let Some(token) = tokens.get(index) {
            let previous_word = || text_before(index, 1).unwrap_or_default();
            match token {
                TokenTree::Group(group) if !is_test_module(&tokens[..index]) => self.scan(module, group.stream()),
                TokenTree::Ident(name)
                    if self.starts_local_path(module, &name.to_string())
                        && has_separator_at(&tokens, index + 1)
                        && !(index >= 2 && has_separator_at(&tokens, index - 2))
                        && previous_word() != "in" =>
                {
                    let is_public = |distance| text_before(index, distance).is_some_and(|text| text == "pub");
                    let is_reexport = previous_word() == "use" && (is_public(2) || is_public(3));
                    let (paths, length) = expand_path(module.clone(), &tokens[index..]);
                    for path in paths {
                        if is_reexport {
                            self.reexports.insert(module.iter().chain(path.last()).cloned().collect(), path);
                        } else {
                            self.references.push((module.clone(), path));
                        }
                    }
                    index += length - 1;
                }
                _ => {}
            }
            index += 1;
        }
    }

    fn starts_local_path(&self, module: &ModulePath, name: &str) -> bool {
        ["crate", "super", "self"].contains(&name) || self.sources.contains_key(&[&module[..], &[name.into()]].concat())
    }

    /// Returns the module that defines the item at `path`.
    fn resolve(&self, path: &[String]) -> ModulePath {
        let length = (0..=path.len()).rfind(|length| self.sources.contains_key(&path[..*length])).unwrap();
        match path.get(..=length).and_then(|item| self.reexports.get(item)) {
            Some(target) => self.resolve(target),
            None => path[..length].to_vec(),
        }
    }
}

fn is_test_module(preceding: &[TokenTree]) -> bool {
    matches!(preceding, [.., TokenTree::Ident(keyword), TokenTree::Ident(name)] if keyword == "mod" && name == "tests")
}

fn has_separator_at(tokens: &[TokenTree], index: usize) -> bool {
    let is_colon = |index| matches!(tokens.get(index), Some(TokenTree::Punct(punct)) if punct.as_char() == ':');
    is_colon(index) && is_colon(index + 1)
}

/// Expands the path or `use` tree at the start of `tokens`, relative to `prefix`. Also returns its length in tokens.
fn expand_path(mut prefix: ModulePath, tokens: &[TokenTree]) -> (Vec<ModulePath>, usize) {
    let mut index = 0;
    loop {
        match tokens.get(index) {
            Some(TokenTree::Ident(name)) if name == "crate" => prefix.clear(),
            Some(TokenTree::Ident(name)) if name == "super" => drop(prefix.pop()),
            Some(TokenTree::Ident(name)) if name == "self" => {}
            Some(TokenTree::Ident(name)) => prefix.push(name.to_string()),
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                let inner = Vec::from_iter(group.stream());
                let items = inner.split(|token| token.to_string() == ",").filter(|item| !item.is_empty());
                return (items.flat_map(|item| expand_path(prefix.clone(), item).0).collect(), index + 1);
            }
            _ => return (vec![prefix], index),
        }
        if !has_separator_at(tokens, index + 1) {
            return (vec![prefix], index + 1);
        }
        index += 3;
    }
}

#[test]
fn imports_are_found_in_use_trees_macros_and_through_reexports() {
    let split = |path: &str| path.split_terminator("::").map(String::from).collect::<ModulePath>();
    let sources = [
        ("", "mod a; mod b; mod c; pub use b::Item;"),
        ("a", "use crate::{Item, c::{self}}; // crate::b"),
        ("b", "mod inner; pub(crate) use inner::Item; fn f() { println!(\"{}\", super::a::VALUE); }"),
        ("b::inner", "pub struct Item; #[cfg(test)] mod tests { use crate::a; }"),
        ("c", ""),
    ];
    let imports = find_imports(&sources.map(|(module, source)| (split(module), source.to_owned())).into());
    let expected = [("a", "b::inner"), ("a", "c"), ("b", "a")].map(|(from, to)| (split(from), split(to)));
    assert_eq!(imports, expected.into());
}
