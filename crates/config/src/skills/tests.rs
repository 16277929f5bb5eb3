use std::{fs, os::unix::fs::symlink, path::Path};

use tempfile::TempDir;

use std::sync::Arc;

use crate::{Agent, Config};

const CLEAN: &str = "---\nname: café\ndescription: Brews coffee.\n---\n# Steps\n\nGrind the beans.\n";

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn load(folder: &Path) -> Result<Arc<Agent>, String> {
    let path = folder.join("rewake.toml");
    let provider = "[providers.p]\napi = \"openai-chat\"\nbase_url = \"http://127.0.0.1:1\"\n";
    fs::write(
        &path,
        format!("{provider}[agents.a]\nmodel = \"p/m\"\nsystem = \"Hi.\"\nskills = [\"skills\"]"),
    )
    .unwrap();
    Config::load(path).map(|config| config.agents["a"].clone()).map_err(|error| error.to_string())
}

fn with_manifest(content: &[u8]) -> Result<Arc<Agent>, String> {
    load(folder(&[("skills/coffee/SKILL.md", content)]).path())
}

#[test]
fn the_system_prompt_has_names_and_descriptions_and_no_instructions() {
    let agent = with_manifest(CLEAN.as_bytes()).unwrap();

    assert!(agent.system.starts_with("Hi.\n\n") && agent.system.ends_with("\n- café: Brews coffee."));
    assert!(!agent.system.contains("Grind"));
    assert_eq!(
        agent.skills.load("café").unwrap().text,
        "<skill name=\"café\">\n# Steps\n\nGrind the beans.\n</skill>"
    );
}

#[test]
fn a_skill_is_the_same_however_an_editor_saved_it() {
    let clean = with_manifest(CLEAN.as_bytes()).unwrap();
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 5] = [
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ];
    for content in saved {
        let agent = with_manifest(&content).unwrap();
        assert_eq!(
            (&agent.revision, agent.skills.load("café")),
            (&clean.revision, clean.skills.load("café"))
        );
    }
}

#[test]
fn front_matter_is_read_as_people_write_it() {
    for front in [
        "\n\n--- \nname: x\ndescription: a b\n---\t",
        "---\nname: \"x\"\ndescription: 'a b' # why\n---",
        "---\nname: x\ndescription: >-\n  a\n  b\n---",
        "---\nname: x\ndescription: |\n  a\n\n  b\nlicense: MIT\n---",
        "---\ndescription:\n  a\n  b\nname: x\nallowed-tools: [Read, Bash(git:*)]\nmetadata:\n  version: 1.0\n  by: ~\n---",
    ] {
        let agent = with_manifest(format!("{front}\nbody\n---\nmore").as_bytes()).unwrap();
        assert!(agent.system.ends_with("\n- x: a b"), "{front}: {}", agent.system);
        assert!(agent.skills.load("x").unwrap().text.contains("\nbody\n---\nmore\n"));
    }
}

#[test]
fn front_matter_that_is_not_strict_yaml_is_read_as_it_is_meant() {
    let agent =
        with_manifest(b"---\nname: x\nargument-hint: [a] [b]\ndescription: Use when: issue #1\n---\n")
            .unwrap();
    assert!(agent.system.ends_with("\n- x: Use when: issue #1"), "{}", agent.system);
}

#[test]
fn a_malformed_skill_is_an_error_that_names_its_file_and_the_cause() {
    let large = format!("{CLEAN}{}", "x".repeat(300_000));
    for (content, cause) in [
        (&b""[..], "expected front matter"),
        (b"# Only a heading", "expected front matter"),
        (b"---\nname: x\ndescription: y\n", "after the front matter"),
        (b"---\n---\n", "expected a name"),
        (b"---\nname: [x\ndescription: y\n---\n", "the name is not valid YAML"),
        (b"---\nname: x\ndescription:\n---\n", "expected a description"),
        (b"---\nname: x\ndescription: \"unclosed\n---\n", "line 3"),
        (b"---\nname: caf\xe9\ndescription: y\n---\n", "save the file as UTF-8"),
        (large.as_bytes(), "at most 262144 bytes"),
    ] {
        let error = with_manifest(content).unwrap_err();
        assert!(error.contains("skills/coffee/SKILL.md: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_folder_that_gives_no_skill_or_one_name_twice_is_an_error() {
    let clean = CLEAN.as_bytes();
    for (files, cause) in [
        (&[("other", clean)][..], "skills: No such file"),
        (&[("skills/a/README.md", clean)], "expected a skill"),
        (
            &[("skills/a/SKILL.md", clean), ("skills/b/SKILL.md.txt", clean)],
            "b/SKILL.md.txt: expected the name",
        ),
        (
            &[("skills/a/SKILL.md", clean), ("skills/topic/b/skill.md", clean)],
            "a/SKILL.md has the name \"café\" too",
        ),
    ] {
        let error = load(folder(files).path()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_the_files_in_a_skills_folder_can_be_read() {
    let root = folder(&[
        ("skills/a/SKILL.md", CLEAN.as_bytes()),
        ("skills/a/docs/more.md", b"more"),
        ("skills/a/logo.png", b"\x89PNG\0"),
        ("skills/a/.env", b"secret"),
        ("skills/secret", b"secret"),
    ]);
    let path = |name| root.path().join(name);
    symlink("docs/more.md", path("skills/a/alias")).unwrap();
    symlink("../secret", path("skills/a/link")).unwrap();
    symlink("..", path("skills/a/up")).unwrap();
    let skills = load(root.path()).unwrap().skills.clone();

    for inside in ["docs/more.md", "./docs/more.md", "docs\\more.md", "alias"] {
        assert_eq!(skills.file("café", inside), Ok("more"));
    }
    for outside in ["../secret", "link", "up/secret", ".env", path("skills/secret").to_str().unwrap()] {
        assert!(skills.file("café", outside).unwrap_err().contains("has no file"), "{outside}");
    }
    assert!(skills.file("café", "logo.png").unwrap_err().contains("is not text"));
}

#[test]
fn any_file_of_a_skill_is_part_of_the_revision() {
    let revision = |content| {
        let root = folder(&[("skills/a/SKILL.md", CLEAN.as_bytes()), ("skills/a/more.md", content)]);
        load(root.path()).unwrap().revision.clone()
    };
    assert_eq!(revision(b"one"), revision(b"one"));
    assert_ne!(revision(b"one"), revision(b"two"));
}
