//! The shape of the code, read from its manifests and sources.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use toml::Table;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const WITHOUT_CIRCLES: &[&str] = &["crates/config", "crates/providers", "crates/store", "crates/tools"];

/// Each module, with those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn dependencies_point_down() {
    for layer in ["crates", "services"] {
        for entry in fs::read_dir(Path::new(ROOT).join(layer)).unwrap() {
            let package = format!("{layer}/{}", entry.unwrap().file_name().display());
            for used in own_dependencies(&package) {
                let is_below =
                    used.starts_with("crates/") || (layer, &*used) == ("services", "services/common");
                assert!(is_below, "{package} depends on {used}");
            }
        }
    }
}

#[test]
fn the_client_library_knows_only_the_api_and_the_workspace() {
    assert_eq!(own_dependencies("crates/cli"), ["crates/api", "crates/workspace"]);
    assert_eq!(own_dependencies("crates/workspace"), [""; 0]);
}

#[test]
fn the_console_and_the_front_ends_know_only_the_api() {
    for package in ["crates/console", "crates/frontends"] {
        assert_eq!(own_dependencies(package), ["crates/api"]);
    }
}

#[test]
fn the_access_layer_knows_no_transport() {
    const TRANSPORTS: [&str; 7] = ["axum", "h2", "http", "hyper", "reqwest", "tonic", "tower"];
    for name in dependencies("crates/access").keys() {
        assert!(!TRANSPORTS.contains(&name.split('-').next().unwrap()), "crates/access depends on {name}");
    }
}

#[test]
fn modules_import_in_no_circle() {
    let found = |package| Some((package, circle(&imports(package))?.join(" -> ")));
    assert_eq!(WITHOUT_CIRCLES.iter().copied().filter_map(found).collect::<Vec<_>>(), []);
}

#[test]
fn a_circle_is_found_through_groups_parents_and_reexports() {
    let files = [
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use b::{B, Other as Renamed};"),
        ("a.rs", "use crate::{Root, d::{c, x}, Renamed}; // crate::c"),
        ("b/inner.rs", "use super::d; fn f() { super::super::c::f() }"),
        ("c/mod.rs", "use super::a;"),
        ("d.rs", "fn f() {}\n#[cfg(test)]\nmod tests { use crate::a; }"),
    ];
    let imports = imports_of(&files.map(|(path, text)| (path.into(), text.into())).into());
    assert_eq!(circle(&imports).unwrap(), ["a", "b", "c", "a"]);
    assert_eq!(imports.values().map(BTreeSet::len).collect::<Vec<_>>(), [2, 1, 1, 0]);
}

fn manifest(package: &str) -> Table {
    fs::read_to_string(Path::new(ROOT).join(package).join("Cargo.toml")).unwrap().parse().unwrap()
}

/// Those of its tests and its build script too.
fn dependencies(package: &str) -> Table {
    let sections = manifest(package).into_iter().filter(|(name, _)| name.ends_with("dependencies"));
    sections.flat_map(|(_, section)| section.as_table().unwrap().clone()).collect()
}

/// The folders of the workspace's packages that `package` depends on.
fn own_dependencies(package: &str) -> Vec<String> {
    let shared = &manifest(".")["workspace"]["dependencies"];
    let folder = |(name, own): (String, toml::Value)| {
        Some(own.get("path").or_else(|| shared.get(name)?.get("path"))?.as_str()?.to_owned())
    };
    dependencies(package).into_iter().filter_map(folder).collect()
}

fn imports(package: &str) -> Imports {
    let src = Path::new(ROOT).join(package).join("src");
    let (mut paths, mut files) = (vec![src.clone()], BTreeMap::new());
    while let Some(path) = paths.pop() {
        if path.file_stem().unwrap() == "tests" {
            continue;
        } else if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(path.strip_prefix(&src).unwrap().to_owned(), fs::read_to_string(&path).unwrap());
        }
    }
    let imports = imports_of(&files);
    assert!(imports.values().any(|used| !used.is_empty()), "no import was found in {package}");
    imports
}

/// Between top-level modules. A name that `lib.rs` takes from a module counts as that module.
fn imports_of(files: &BTreeMap<PathBuf, String>) -> Imports {
    let top = |path: &Path| path.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
    let modules: BTreeSet<_> = files.keys().map(|path| top(path)).filter(|name| name != "lib").collect();
    let mut homes: BTreeMap<&str, &str> = modules.iter().map(|name| (&**name, &**name)).collect();
    for statement in tokens(&files[Path::new("lib.rs")]).split(|token| *token == ";") {
        let mut home = None;
        for token in statement.iter().skip_while(|token| **token != "use") {
            home = modules.get(*token).or(home);
            if let Some(home) = home.filter(|_| token.starts_with(char::is_alphabetic)) {
                homes.entry(token).or_insert(home);
            }
        }
    }
    let mut imports = Imports::new();
    for (path, text) in files.iter().filter(|(path, _)| top(path) != "lib") {
        let (module, tokens) = (top(path), tokens(text));
        let up = ["super", ":", ":"].repeat(path.iter().count() - usize::from(path.ends_with("mod.rs")));
        let from_root = (0..tokens.len()).filter_map(|start| {
            tokens[start..].strip_prefix(&["crate", ":", ":"]).or(tokens[start..].strip_prefix(&*up))
        });
        let used = from_root.flat_map(first_names).filter_map(|name| homes.get(name));
        let others: Vec<_> = used.filter(|home| **home != module).map(ToString::to_string).collect();
        imports.entry(module).or_default().extend(others);
    }
    imports
}

/// The words and marks of a file, without its comments and unit tests.
fn tokens(text: &str) -> Vec<&str> {
    let is_mark = |character: char| !character.is_alphanumeric() && character != '_';
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let pieces = code.lines().flat_map(|line| line.split("//").next().unwrap().split_inclusive(is_mark));
    let parted =
        pieces.flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.trim_end_matches(is_mark).len())));
    parted.filter(|token| !token.trim().is_empty()).collect()
}

/// `a` of `a::b`, and `a` and `d` of `{a::{b, c}, d}`.
fn first_names<'a>(path: &[&'a str]) -> Vec<&'a str> {
    let (mut names, mut depth) = (Vec::new(), 0);
    for pair in path.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        if depth == 0 {
            names.push(pair[0]);
            break;
        } else if depth == 1 && matches!(pair[0], "{" | ",") {
            names.push(pair[1]);
        }
    }
    names
}

fn circle(imports: &Imports) -> Option<Vec<&str>> {
    fn visit<'a>(
        imports: &'a Imports,
        trail: Vec<&'a str>,
        seen: &mut BTreeSet<&'a str>,
    ) -> Option<Vec<&'a str>> {
        let (last, before) = trail.split_last()?;
        if let Some(start) = before.iter().position(|module| module == last) {
            return Some(trail[start..].to_vec());
        }
        if !seen.insert(last) {
            return None;
        }
        imports[*last].iter().find_map(|next| visit(imports, [&trail[..], &[next]].concat(), seen))
    }
    let mut seen = BTreeSet::new();
    imports.keys().find_map(|module| visit(imports, vec![module], &mut seen))
}
