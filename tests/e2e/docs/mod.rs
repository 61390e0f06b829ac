//! The README and the manual match the behaviour of the binary.

mod commands;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::support::create_project;

struct Page {
    path: PathBuf,
    /// The text outside fenced blocks.
    prose: String,
    /// Each fenced block's language and text.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        for (index, part) in std::fs::read_to_string(path).unwrap().split("```").enumerate() {
            match part.split_once('\n').filter(|_| index % 2 == 1) {
                Some((language, text)) => page.blocks.push((language.into(), text.into())),
                None => page.prose.push_str(part),
            }
        }
        page
    }

    fn read_all() -> Vec<Self> {
        let root = testkit::repository_root();
        let find_files = |pattern| glob::glob(root.join(pattern).to_str().unwrap()).unwrap();
        ["*.md", "docs/*.md", "examples/*/*.md"]
            .into_iter()
            .flat_map(find_files)
            .map(|path| Self::read(&path.unwrap()))
            .collect()
    }

    fn filter_blocks(&self, languages: &'static [&str]) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(|(language, _)| languages.contains(&&**language)).map(|(_, text)| &**text)
    }

    /// Derives anchors from headings as GitHub does.
    fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        headings
            .map(|line| line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-"))
            .any(|heading| heading.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "") == anchor)
    }
}

#[track_caller]
fn assert_no_failures(failures: &[String], checked_count: usize) {
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(checked_count > 10, "expected more than 10 checked items, found {checked_count}");
}

fn get_or_insert_table<'a>(parent: &'a mut Table, key: &str) -> &'a mut Table {
    parent.entry(key).or_insert(Table::new().into()).as_table_mut().unwrap()
}

/// Adds the task, parents and datasources that a settings fragment refers to but omits.
fn complete_settings(fragment: &str) -> String {
    let mut settings: Table = fragment.parse().unwrap_or_else(|error| panic!("{error}\nin: {fragment}"));
    if settings.contains_key("retry") {
        settings = format!("[tasks.example]\n{fragment}").parse().unwrap();
    }
    let tasks = get_or_insert_table(&mut settings, "tasks");
    let parent_lists = tasks.values().filter_map(|task| task.get("after")?.as_array());
    for parent in parent_lists.flatten().cloned().collect::<Vec<_>>() {
        tasks
            .entry(parent.get("task").unwrap_or(&parent).as_str().unwrap())
            .or_insert(toml::toml! { cron = "0 * * * *" }.into());
    }
    let mut datasources = Vec::new();
    for (_, task) in tasks {
        let task = task.as_table_mut().unwrap();
        if !task.contains_key("kind") && !task.contains_key("sql_file") {
            task.entry("sql").or_insert("select 1".into());
        }
        datasources.push(task.entry("datasource").or_insert("example".into()).clone());
        datasources.extend(task.get("into").map(|into| into["datasource"].clone()));
    }
    for name in datasources.iter().filter_map(Value::as_str) {
        get_or_insert_table(&mut settings, "datasources")
            .entry(name)
            .or_insert(toml::toml! { url = "postgres://localhost/a" }.into());
    }
    settings.to_string()
}

#[test]
fn every_settings_example_passes_check() {
    let (mut failures, mut checked_count) = (Vec::new(), 0);
    for page in Page::read_all() {
        for fragment in page.filter_blocks(&["toml"]) {
            let output = create_project(&complete_settings(fragment)).write_file("tasks/more.toml", "").run(&["check"]);
            failures
                .extend((output.code != 0).then(|| format!("{}:\n{fragment}{}", page.path.display(), output.stderr)));
            checked_count += 1;
        }
    }
    assert_no_failures(&failures, checked_count);
}

#[test]
fn every_relative_link_has_a_target() {
    let (mut failures, mut checked_count) = (Vec::new(), 0);
    for page in Page::read_all() {
        let without_code: String = page.prose.split('`').step_by(2).collect();
        let links = without_code.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
            let exists = target.exists() && (anchor.is_empty() || Page::read(&target).has_anchor(anchor));
            failures.extend((!exists).then(|| format!("{}: {link}", page.path.display())));
            checked_count += 1;
        }
    }
    assert_no_failures(&failures, checked_count);
}

/// Returns the arguments of `line` if it runs `sqlstamp`.
fn parse_arguments(line: &str) -> Option<Vec<&str>> {
    let mut words = line.split_whitespace().skip_while(|word| *word == "$" || word.contains('='));
    (words.next()? == "sqlstamp").then(|| words.take_while(|word| !["#", "|", ">", "&&"].contains(word)).collect())
}

#[test]
fn every_command_line_uses_commands_and_flags_that_exist() {
    let project = create_project("");
    let mut help_by_command = HashMap::new();
    let mut get_help = |command: &[&str]| -> String {
        let run_help = || project.run(&[command, &["--help"]].concat()).stdout;
        help_by_command.entry(command.join(" ")).or_insert_with(run_help).clone()
    };
    let (mut failures, mut checked_count) = (Vec::new(), 0);
    for page in Page::read_all() {
        let scripts = page.filter_blocks(&["sh", "console"]).collect::<String>().replace("\\\n", " ");
        for words in scripts.lines().chain(page.prose.split('`').skip(1).step_by(2)).filter_map(parse_arguments) {
            let mut command = Vec::new();
            let mut rest = words.iter().copied();
            while let Some(word) = rest.next().filter(|_| get_help(&command).contains("\nCommands:")) {
                match word {
                    "-c" | "--config" => drop(rest.next()),
                    _ if word.starts_with('-') => {}
                    _ => command.push(word),
                }
            }
            let help = get_help(&command);
            let flags = words.iter().map(|word| word.trim_matches(['[', ']', '(', ')', '.']));
            let is_known = |flag: &str| help.split([' ', ',', '\n']).any(|word| Some(word) == flag.split('=').next());
            let is_valid = !help.is_empty() && flags.filter(|word| word.starts_with("--")).all(is_known);
            failures.extend((!is_valid).then(|| format!("{}: sqlstamp {}", page.path.display(), words.join(" "))));
            checked_count += 1;
        }
    }
    assert_no_failures(&failures, checked_count);
}
