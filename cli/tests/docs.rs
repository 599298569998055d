//! Checks the README and `docs/` against the programs and the source.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;

#[derive(Default)]
struct Page {
    headings: Vec<String>,
    links: Vec<String>,
    /// Each with its language.
    code_blocks: Vec<(String, String)>,
}

impl Page {
    fn read(file: &Path) -> Self {
        let markdown = fs::read_to_string(file).unwrap();
        let mut page = Self::default();
        let mut language = String::new();
        let mut text = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(named))) => {
                    language = named.to_string();
                    text.clear();
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                Event::End(TagEnd::CodeBlock) => page.code_blocks.push((std::mem::take(&mut language), text.clone())),
                _ => {}
            }
        }
        page
    }

    /// By GitHub's rule for turning a heading into an anchor.
    fn has_anchor(&self, anchor: &str) -> bool {
        let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_ ".contains(letter);
        self.headings.iter().any(|heading| heading.to_lowercase().replace(is_dropped, "").replace(' ', "-") == anchor)
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn files_under(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_under(&path, extension));
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    files
}

fn manual() -> Vec<PathBuf> {
    let mut pages = files_under(&root().join("docs"), "md");
    pages.push(root().join("README.md"));
    pages
}

/// The settings in a code block, and the extension that a file of them needs.
fn settings_in(language: &str, code: &str) -> Option<(String, &'static str)> {
    match language {
        "toml" => Some((code.to_owned(), ".toml")),
        "yaml" => {
            let documents: Vec<Value> = serde_saphyr::from_multiple(code).unwrap();
            documents.iter().find_map(|chart_values| Some((chart_values.get("config")?.to_string(), ".json")))
        }
        _ => None,
    }
}

#[test]
fn every_settings_example_in_the_docs_is_valid() {
    let mut extensions = Vec::new();
    for page in manual() {
        for (language, code) in Page::read(&page).code_blocks {
            let Some((settings, extension)) = settings_in(&language, &code) else { continue };
            let file = tempfile::Builder::new().suffix(extension).tempfile().unwrap();
            fs::write(&file, settings).unwrap();
            let mut wakeline = Command::new(env!("CARGO_BIN_EXE_wakeline"));
            let output = wakeline.env_clear().arg("--config").arg(file.path()).arg("check").output().unwrap();
            let printed = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(0), "{}: {printed}\n{code}", page.display());
            extensions.push(extension);
        }
    }
    assert!(extensions.len() >= 3);
    assert!(extensions.contains(&".toml") && extensions.contains(&".json"));
}

#[test]
fn every_relative_link_in_the_docs_resolves() {
    let mut broken = Vec::new();
    for page in manual().into_iter().chain([root().join("CHANGELOG.md")]) {
        for link in Page::read(&page).links.iter().filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            if !target.exists() || !(anchor.is_empty() || Page::read(&target).has_anchor(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_troubleshooting_heading_in_the_docs_is_a_message_in_the_source() {
    let folders = ["bridge", "cli", "functions", "history", "lib", "ui"];
    let mut files = folders.map(|folder| files_under(&root().join(folder), "rs")).concat();
    files.extend(files_under(&root().join("deploy/helm/wakeline/files"), "sh"));
    let mut source = String::new();
    for file in files.iter().filter(|file| !file.ends_with("tests.rs")) {
        if file.strip_prefix(root()).unwrap().iter().all(|folder| folder != "tests") {
            // A long message continues after a backslash.
            source.extend(fs::read_to_string(file).unwrap().split("\\\n").map(str::trim_start));
        }
    }
    let has_parts_in_order = |line: &str, message: &str| {
        message.split('…').try_fold(line, |rest, part| Some(rest.split_once(part.trim())?.1)).is_some()
    };
    let code: Vec<&str> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();

    let page = fs::read_to_string(root().join("docs/troubleshooting.md")).unwrap();
    let mut messages: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert!(!messages.is_empty());
    messages.retain(|message| !code.iter().any(|line| has_parts_in_order(line, message)));
    assert!(messages.is_empty(), "no program prints these: {messages:#?}");
}
