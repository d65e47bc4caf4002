//! The manual's reference, held to the code. `docs/commands.md` is written from the commands' own help.

use std::fmt::Write;

use clap::{Arg, Command};

const INTRODUCTION: &str = "# Commands

This page is generated from `ingle --help`. [The API](api.md) says how a command finds the server, and what it prints.
";

fn is_listed(argument: &Arg) -> bool {
    !argument.is_hide_set() && !["help", "version"].contains(&argument.get_id().as_str())
}

fn describe(argument: &Arg) -> String {
    let mut words = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if !argument.get_action().takes_values() {
        return words;
    }
    let choices = argument.get_possible_values();
    let choices: Vec<_> = choices.iter().filter(|one| !one.is_hide_set()).map(|one| one.get_name()).collect();
    if !choices.is_empty() {
        write!(words, " [one of: {}]", choices.join(", ")).unwrap();
    }
    if let [default] = argument.get_default_values() {
        write!(words, " [default: {}]", default.display()).unwrap();
    }
    words.trim().to_owned()
}

fn add_arguments<'a>(page: &mut String, arguments: impl Iterator<Item = &'a Arg>) {
    for argument in arguments.filter(|argument| is_listed(argument)) {
        let words = describe(argument).replace('<', "&lt;");
        match words.is_empty() {
            true if argument.is_positional() => {}
            true => writeln!(page, "- `{argument}`").unwrap(),
            false => writeln!(page, "- `{argument}`: {words}").unwrap(),
        }
    }
}

fn add_command(page: &mut String, command: &Command, path: &str, heading: &str) {
    let own = || command.get_arguments().filter(|argument| !argument.is_global_set());
    let positionals: String = own().filter(|one| one.is_positional()).map(|one| format!(" {one}")).collect();
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    write!(page, "\n{heading} `{path}{positionals}`\n").unwrap();
    if !about.is_empty() {
        write!(page, "\n{about}.\n").unwrap();
    }
    let mut list = String::new();
    add_arguments(&mut list, own());
    if !list.is_empty() {
        write!(page, "\n{list}").unwrap();
    }
    for inner in visible(command) {
        add_command(page, inner, &format!("{path} {}", inner.get_name()), "###");
    }
}

fn visible(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set() && inner.get_name() != "help")
}

#[test]
fn the_page_of_commands_is_what_the_code_says() {
    let mut command = super::command();
    command.build();
    let mut page = format!("{INTRODUCTION}\nEvery command takes these:\n\n");
    add_arguments(&mut page, command.get_arguments());
    for inner in visible(&command) {
        add_command(&mut page, inner, &format!("ingle {}", inner.get_name()), "##");
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
    if std::env::var_os("INGLE_WRITE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run this test with INGLE_WRITE_DOCS=1 to update {path}");
}

#[test]
fn the_page_of_settings_has_each_of_the_servers_and_no_other() {
    let page = include_str!("../../docs/configuration.md");
    let rows = page.lines().filter(|row| row.starts_with("| `") && row.contains("`INGLE_"));
    let mut listed: Vec<_> = rows.flat_map(|row| row.split('`')).filter_map(|word| word.strip_prefix("--")).collect();
    let command = super::command();
    let serve = command.find_subcommand("serve").unwrap();
    let mut flags: Vec<_> = serve.get_arguments().filter(|one| is_listed(one)).filter_map(Arg::get_long).collect();
    for flag in &flags {
        let key = flag.replace('-', "_");
        assert!(
            page.contains(&format!("`{key}`")) && page.contains(&format!("`INGLE_{}`", key.to_uppercase())),
            "{key}"
        );
    }
    flags.push("images");
    flags.sort_unstable();
    listed.sort_unstable();
    assert_eq!(listed, flags);
}
