//! What a tool call does, in words for someone who does not read shell commands.

use base::ids::one_line;
use serde_json::Value;

use super::event::ToolCall;

/// For a command that the model has not described. The first of these that the command contains decides.
const COMMANDS: [(&str, &str); 22] = [
    ("tools mail send", "Writing a mail"),
    ("tools mail reply", "Writing a mail"),
    ("tools mail draft", "Writing a mail"),
    ("tools mail", "Going through the mail"),
    ("tools calendar", "Using the calendar"),
    ("tools contacts", "Looking up a contact"),
    ("tools folder", "Using a shared folder"),
    ("tools web search", "Searching the web"),
    ("tools web", "Reading a web page"),
    ("tools browser", "Using the browser"),
    ("tools desktop", "Using the desktop"),
    ("tools memory", "Searching its memory"),
    ("tools history", "Searching past conversations"),
    ("tools schedule", "Working on a schedule"),
    ("tools task", "Starting a sub-task"),
    ("tools mcp", "Using a connected service"),
    ("/memory", "Going through its notes"),
    ("/skills/", "Using a skill"),
    ("pip install", "Installing software"),
    ("apt-get install", "Installing software"),
    ("npm install", "Installing software"),
    ("curl ", "Fetching from the web"),
];

impl ToolCall {
    /// Such as "Reading the timetable". The model's own description comes first.
    pub fn in_words(&self) -> String {
        let arguments: Value = serde_json::from_str(&self.arguments).unwrap_or_default();
        let text = |names: &[&str]| names.iter().find_map(|name| arguments[name].as_str()).unwrap_or_default().trim();
        let description = text(&["description"]);
        if !description.is_empty() {
            return one_line(description, 80);
        }
        let file =
            text(&["path", "file_path", "filePath"]).rsplit('/').find(|name| !name.is_empty()).unwrap_or("a file");
        let words = match self.name.as_str() {
            "read" => format!("Reading {file}"),
            "write" => format!("Writing {file}"),
            "edit" => format!("Editing {file}"),
            "search" => "Searching files".to_owned(),
            "fetch" => "Reading a web page".to_owned(),
            "think" => "Thinking".to_owned(),
            "bash" | "execute" => {
                let command = text(&["command"]);
                let known = COMMANDS.iter().find(|(part, _)| command.contains(part));
                known.map_or("Running a command", |(_, words)| words).to_owned()
            }
            other => format!("Using {}", other.replace('_', " ")),
        };
        one_line(&words, 80)
    }
}

/// A call's arguments without its description, which can differ between two calls that do the same.
pub fn without_description(arguments: &str) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::from_str(arguments) else { return arguments.to_owned() };
    fields.shift_remove("description");
    Value::Object(fields).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Asker;

    #[test]
    fn a_call_is_told_in_the_models_words_or_else_by_what_it_uses() {
        for (name, arguments, words) in [
            ("bash", r#"{"command": "cat t.txt", "description": "Reading the\ntimetable"}"#, "Reading the timetable"),
            ("bash", r#"{"command": "tools mail search school", "description": " "}"#, "Going through the mail"),
            ("bash", "{broken", "Running a command"),
            ("read", r#"{"path": "/workspace/uploads/term.pdf"}"#, "Reading term.pdf"),
        ] {
            let call = ToolCall { name: name.to_owned(), arguments: arguments.to_owned(), asked_by: Asker::Harness };
            assert_eq!(call.in_words(), words);
        }
        assert_eq!(without_description(r#"{"description": "Again", "command": "ls"}"#), r#"{"command":"ls"}"#);
    }
}
