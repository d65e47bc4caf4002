//! An OpenClaw workspace: where it is, and the Markdown at its top that makes the agent what it is.

use std::path::{Component, Path, PathBuf};

use base::ids::Digest;

use super::config;
use crate::assistant::{Mind, text_of};
use crate::source::Source;

/// How the digests begin of the files that OpenClaw 2026.3 puts in a new workspace. Later versions record their own.
const OLD_TEMPLATES: [&str; 4] = ["3ecae6a107899f28", "1379f924cf4b4d6d", "78f3e26b8625ea28", "178a5807bd2e6ace"];

/// Linux has no longer path, so a longer one leads to no workspace.
const LONGEST_PATH: usize = 4096;

/// Each path that `path` ends with, the longest first. The settings have the paths of the computer that they were on.
fn endings(path: &str) -> impl Iterator<Item = String> {
    let path = if path.len() > LONGEST_PATH { "" } else { path };
    let parts: Vec<_> =
        path.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | ".." | "~")).map(str::to_owned).collect();
    (0..parts.len()).map(move |start| parts[start..].join("/"))
}

fn is_a_home(name: &str) -> bool {
    [".openclaw", ".clawdbot", ".moltbot"].iter().any(|start| name.starts_with(start))
}

/// The folder of the upload that the settings call `path`. It ends with a slash.
pub fn find(source: &Source, home: &str, path: &str) -> Option<String> {
    let above = home.trim_end_matches('/').rfind('/').map_or("", |end| &home[..=end]);
    let in_a_home = endings(path).filter_map(|ending| {
        ending.split_once('/').filter(|(first, _)| is_a_home(first)).map(|(_, rest)| format!("{home}{rest}/"))
    });
    let beside = endings(path).map(|ending| format!("{above}{ending}/")).filter(|_| !home.is_empty());
    // A home can have any name, as it has in a container.
    let by_its_name = endings(path).last().map(|name| format!("{home}{name}/"));
    in_a_home
        .chain(beside)
        .chain(by_its_name)
        .find(|folder| !home.starts_with(folder.as_str()) && source.has_folder(folder))
}

/// The workspaces of a home on this computer that are not inside it, each from the folder above the home.
pub fn workspaces_beside(home: &Path) -> Vec<PathBuf> {
    let text = config::FILES.iter().find_map(|name| std::fs::read(home.join(name)).ok()).unwrap_or_default();
    let settings = config::parse(&base::text::decode(&text, None).text).unwrap_or_default();
    let named =
        super::agents_in(&settings).into_iter().map(|(_, agent)| agent).chain([&settings["agents"]["defaults"]]);
    let Some(above) = home.parent() else { return Vec::new() };
    let is_a_workspace = |path: &PathBuf| {
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        is_plain
            && !above.join(path).starts_with(home)
            && ["AGENTS.md", "SOUL.md"].iter().any(|name| above.join(path).join(name).is_file())
    };
    let outside =
        named.filter_map(|agent| text_of(&agent["workspace"])).filter(|path| !path.split(['/', '\\']).any(is_a_home));
    outside.filter_map(|path| endings(path).map(PathBuf::from).find(is_a_workspace)).collect()
}

/// `templates` are the digests of the files as OpenClaw first wrote them.
pub fn read_mind(source: &mut Source, workspace: &str, templates: &[String]) -> Mind {
    let mut edited = |name: &str| {
        let path = format!("{workspace}{name}");
        let text = source.text(&path)?;
        let digest = Digest::of(&text).to_string();
        let is_a_template = templates.contains(&digest) || OLD_TEMPLATES.iter().any(|start| digest.starts_with(start));
        // Its first soul is still the one that the user has come to know.
        if is_a_template && name != "SOUL.md" {
            source.remarks.leave_out(&path, "it is OpenClaw's own text, which nobody has changed");
            return None;
        }
        Some(text)
    };
    let mut mind = Mind::default();
    mind.persona.extend(edited("IDENTITY.md").map(|text| ("IDENTITY.md".to_owned(), filled_in(&text))));
    for name in ["SOUL.md", "AGENTS.md", "TOOLS.md"] {
        mind.persona.extend(edited(name).map(|text| (name.to_owned(), text)));
    }
    mind.profile = filled_in(&edited("USER.md").unwrap_or_default());
    mind.long_term = edited("MEMORY.md").or_else(|| edited("memory.md")).unwrap_or_default();

    let journal = format!("{workspace}memory/");
    let is_a_note = |path: &String| path.ends_with(".md") && !path.split('/').any(|part| part.starts_with('.'));
    for path in source.files_in(&journal).into_iter().map(|(path, _)| path).filter(is_a_note) {
        mind.notes.extend(source.text(&format!("{journal}{path}")).map(|text| (format!("journal/{path}"), text)));
    }
    for path in [format!("{workspace}BOOTSTRAP.md"), format!("{workspace}.openclaw/workspace-state.json")] {
        if source.has(&path) {
            source.mark_used(&path);
            source.remarks.leave_out(&path, "it is for OpenClaw's first run");
        }
    }
    mind
}

/// The value of a line such as `- **Name:** Wren`.
pub fn field<'a>(markdown: &'a str, label: &str) -> Option<&'a str> {
    let value = |line: &'a str| {
        Some(
            line.trim_start_matches(['-', '*', ' '])
                .strip_prefix(label)?
                .trim_start_matches('*')
                .strip_prefix(':')?
                .trim_matches(['*', ' ']),
        )
    };
    markdown.lines().filter_map(value).find(|value| !value.is_empty() && !value.starts_with(['_', '(']))
}

/// A form that OpenClaw wrote, without its advice on filling it in. That would crowd out what has been filled in.
fn filled_in(markdown: &str) -> String {
    let answers = match markdown.split_once("\n## Directives\n") {
        Some((advice, answers)) if advice.contains("Use one directive per entry") => answers,
        _ => markdown,
    };
    let answers = answers.split("\nThis isn't just metadata.").next().unwrap_or_default();
    let is_advice = |line: &&str| {
        let line = line.trim();
        let is_a_hint = line.starts_with("_(") && line.ends_with(")_") || line.ends_with(":** _(optional)_");
        let is_a_stock_line = [
            "Replace the example below",
            "The more you know,",
            "- Prefer ...",
            "<!-- observed: YYYY",
            "_Fill this in",
            "_Learn about the person",
        ];
        is_a_hint
            || is_a_stock_line.iter().any(|start| line.starts_with(start))
            || line.contains("](/concepts/")
            || line == "## Related"
    };
    let mut lines: Vec<_> = answers.lines().filter(|line| !is_advice(line)).collect();
    lines.dedup_by(|later, earlier| later.trim().is_empty() && earlier.trim().is_empty());
    lines.join("\n").trim().to_owned() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_keeps_its_answers_and_loses_its_advice() {
        let form = "# USER.md\n\nUse one directive per entry:\n\n- Advice\n\n## Directives\n\nReplace the example below.\n\n- Prefer tea.\n\n## Related\n";
        assert_eq!(filled_in(form), "- Prefer tea.\n");
        assert_eq!(
            filled_in("- **Name:** Ana\n  _(pick one)_\n\n## Directives\n- Be brief"),
            "- **Name:** Ana\n\n## Directives\n- Be brief\n"
        );
        assert_eq!(field("- **Name:**\n  _(pick one)_\n", "Name"), None);
        assert_eq!(field("# Me\n- **Name**: Wren\n", "Name"), Some("Wren"));
    }
}
