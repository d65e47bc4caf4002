//! The name and the description in a `SKILL.md`. Pure.
//!
//! Its front matter should be YAML, but much of it is not, or is YAML that means something else than its author did:
//! `: ` in a description is an error there, and ` #` cuts the rest off. So a value is parsed as YAML only if it is in
//! quotes, and is otherwise taken as it stands.

use base::ids::{Invalid, one_line};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use yaml_rust2::Event;
use yaml_rust2::parser::Parser;

pub struct Manifest {
    pub name: String,
    /// On one line.
    pub description: String,
    /// The front matter has no description, so this is the first paragraph.
    pub is_description_borrowed: bool,
}

impl Manifest {
    /// A skill with no name in its front matter is named after its folder, or else its first heading.
    pub fn parse(text: &str, folder_name: &str) -> Result<Self, Invalid> {
        let (matter, body) = split(text).unwrap_or(("", text));
        let stated_name = field(matter, "name").unwrap_or_default();
        // A name is one line, and has no use for `#`, so there it starts a comment.
        let stated_name = stated_name.trim().lines().next().unwrap_or_default();
        let stated_name = stated_name.split(" #").next().unwrap_or_default();
        let heading = body.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or_default();
        let Some(name) = [stated_name, folder_name, heading].into_iter().map(as_name).find(|name| !name.is_empty())
        else {
            return Err(Invalid("its SKILL.md needs a line such as `name: tides` in its front matter".to_owned()));
        };

        let stated = one_line(&field(matter, "description").unwrap_or_default(), 1024);
        let is_description_borrowed = stated.is_empty();
        let description = if is_description_borrowed { one_line(&first_paragraph(body), 1024) } else { stated };
        if description.is_empty() {
            return Err(Invalid("its SKILL.md needs a `description:` in its front matter".to_owned()));
        }
        Ok(Self { name, description, is_description_borrowed })
    }
}

pub fn has_front_matter(text: &str) -> bool {
    split(text).is_some()
}

/// A text that states no name stays as it is.
pub fn with_name(text: &str, name: &str) -> String {
    let (matter, _) = split(text).unwrap_or_default();
    let margin = margin_of(matter);
    let states_the_name = |line: &&str| {
        indent_of(line) == margin && key_and_value(line).is_some_and(|(key, _)| key.eq_ignore_ascii_case("name"))
    };
    match matter.lines().find(states_the_name) {
        Some(line) => text.replacen(&format!("\n{line}"), &format!("\n{}name: {name}", &line[..margin]), 1),
        None => text.to_owned(),
    }
}

/// Up to 64 lower-case letters and digits, with single hyphens between. `Moon Phases` becomes `moon-phases`.
fn as_name(text: &str) -> String {
    let text: String = text.to_lowercase().nfc().collect();
    let is_letter = |c: char| c.is_alphanumeric() || (is_combining_mark(c) && c != '\u{fe0f}');
    let words: Vec<_> = text.split(|c| !is_letter(c)).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").chars().take(64).collect();
    name[..name.floor_char_boundary(255)].trim_end_matches('-').to_owned()
}

/// The front matter and the rest. Blank lines and comments can come before it, and its closing line can be missing.
fn split(text: &str) -> Option<(&str, &str)> {
    let is_fence = |line: &str| line.len() >= 3 && line.chars().all(|c| c == '-');
    let mut text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    while let Some(comment) = text.strip_prefix("<!--") {
        text = comment.split_once("-->")?.1.trim_start();
    }
    let (first, rest) = text.split_once('\n')?;
    if !is_fence(first.trim_end()) {
        return None;
    }
    let margin = margin_of(rest);
    let mut at = 0;
    for line in rest.split_inclusive('\n') {
        if indent_of(line) <= margin && (is_fence(line.trim()) || line.trim() == "...") {
            return Some((&rest[..at], &rest[at + line.len()..]));
        }
        at += line.len();
    }
    // It then ends at a blank line, unless that is within an indented value.
    let end = rest.match_indices("\n\n").map(|(at, _)| at).find(|at| !rest[at + 2..].starts_with([' ', '\t']));
    Some(rest.split_at(end.unwrap_or(rest.len())))
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// How far the first field is indented.
fn margin_of(matter: &str) -> usize {
    matter.lines().find(|line| key_and_value(line).is_some()).map_or(0, indent_of)
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once([':', '：'])?;
    let key = key.trim().trim_matches(['"', '\'']);
    let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
    // An address on a line of its own is not a field.
    (is_key && !value.starts_with("//")).then_some((key, value))
}

fn field(matter: &str, wanted: &str) -> Option<String> {
    if matter.trim_start().starts_with('{') {
        return yaml_field(matter, wanted);
    }
    let margin = margin_of(matter);
    let is_at_margin = |line: &str| indent_of(line) <= margin;
    let starts_field = |line: &str| is_at_margin(line) && key_and_value(line).is_some();
    let is_wanted = |line: &str| key_and_value(line).is_some_and(|(key, _)| key.eq_ignore_ascii_case(wanted));

    let mut lines = matter.lines().skip_while(|line| !(starts_field(line) && is_wanted(line)));
    let (_, first) = key_and_value(lines.next()?)?;
    let more =
        lines.take_while(|line| !starts_field(line)).filter(|line| !(is_at_margin(line) && line.starts_with('#')));
    let lines: Vec<_> = [first].into_iter().chain(more).map(str::trim).collect();
    Some(value_of(lines.join("\n ").trim()))
}

/// `written` is all that follows the key, with each later line indented.
fn value_of(written: &str) -> String {
    if written.starts_with(['"', '\'', '&', '!'])
        && let Some(value) = yaml_field(&format!("value: {written}"), "value")
    {
        return value;
    }
    // Quotes around a value that has more of them inside.
    for (open, close) in [('"', '"'), ('\'', '\''), ('“', '”')] {
        if let Some(inner) = written.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)) {
            return inner.to_owned();
        }
    }
    // The mark of a block, such as `|` or `>-`, perhaps with a comment after it.
    if let Some(rest) = written.strip_prefix(['>', '|']) {
        let rest = rest.trim_start_matches(|c: char| matches!(c, '-' | '+') || c.is_ascii_digit());
        let has_comment = rest.trim_start_matches([' ', '\t']).starts_with('#');
        return if has_comment { rest.split_once('\n').unwrap_or_default().1 } else { rest }.to_owned();
    }
    if matches!(written, "null" | "~") { String::new() } else { written.to_owned() }
}

/// A text field at the top of a YAML mapping. From events and not from a tree, so that aliases can't multiply.
fn yaml_field(yaml: &str, key: &str) -> Option<String> {
    let mut parser = Parser::new_from_str(yaml);
    let mut depth = 0;
    // Keys and values alternate, so an odd count means a key.
    let mut nodes_at_top = 0;
    let mut is_wanted = false;
    let mut found = None;
    loop {
        let event = parser.next_token().ok()?.0;
        if depth == 1 && !matches!(event, Event::MappingEnd) {
            nodes_at_top += 1;
        }
        match event {
            Event::Scalar(text, ..) if depth == 1 && nodes_at_top % 2 == 1 => is_wanted = text == key,
            Event::Scalar(text, ..) if depth == 1 && is_wanted => found = Some(text),
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::StreamEnd => return found,
            _ => {}
        }
    }
}

fn first_paragraph(body: &str) -> String {
    let is_prose = |line: &&str| line.contains(char::is_alphanumeric) && !line.starts_with(['#', '<']);
    let lines: Vec<_> = body.lines().map(str::trim).skip_while(|line| !is_prose(line)).take_while(is_prose).collect();
    lines.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (String, String) {
        let manifest = Manifest::parse(text, "Folder").unwrap();
        (manifest.name, manifest.description)
    }

    #[test]
    fn a_description_is_read_as_its_author_meant() {
        for matter in [
            "name: a-b\ndescription: Use it: for #1",
            "name: a-b\ndescription: Use it:\n  for #1\nlicense: MIT",
            "name: a-b\ndescription: Use it:\nfor #1\n# A comment",
            "description: >-  # folded\n  Use it:\n\n  for #1\nname: 'a-b'",
            "name:\ta-b\ndescription: |\n\tUse it:\n\tfor #1",
            "name: a-b\ndescription:\n  \"Use it:\n  for \\x231\"",
            "  Name : a-b\n  Description:Use it: for #1",
            "name: a-b\ndescription: “Use it: for #1”",
            "metadata:\n  name: other\nhint: [a] [b]\nname: a-b # why\ndescription: \"Use it: for #1\" # why",
            "{\"name\": \"a-b\", \"description\": \"Use it: for #1\"}",
        ] {
            for text in [format!("---\n{matter}\n---\nBody"), format!("\n<!-- Made\nby a tool -->\n--- \n{matter}\n")] {
                assert_eq!(read(&text), ("a-b".to_owned(), "Use it: for #1".to_owned()), "{text}");
            }
        }
        for (written, meant) in [
            (r#""Say "hi" to all""#, r#"Say "hi" to all"#),
            ("'It's here'", "It's here"),
            ("'It''s here'", "It's here"),
            (r#""Tides" is for sailors"#, r#""Tides" is for sailors"#),
            ("[Beta] *Very* new", "[Beta] *Very* new"),
            ("|\n  One\n  ---\n  name: two", "One --- name: two"),
        ] {
            assert_eq!(read(&format!("---\ndescription: {written}\n---\n")), ("folder".to_owned(), meant.to_owned()));
        }
    }

    #[test]
    fn a_name_is_made_usable_and_what_is_missing_comes_from_elsewhere() {
        for (written, name) in [
            ("Moon Phases", "moon-phases"),
            ("http_mcp:Headers", "http-mcp-headers"),
            ("../a", "a"),
            ("a\nsome stray line", "a"),
            ("Cafe\u{301}", "café"),
            ("", "folder"),
        ] {
            assert_eq!(read(&format!("---\nname: {written}\ndescription: x\n---")).0, name);
        }
        let bare = Manifest::parse("# Tide Tables\n\nLooks up\nthe tide.\n\nMore.", "").unwrap();
        assert_eq!((&*bare.name, &*bare.description), ("tide-tables", "Looks up the tide."));
        assert!(bare.is_description_borrowed);
        assert!(Manifest::parse("---\nname: a\n---\n", "").is_err());
    }
}
