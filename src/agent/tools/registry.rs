//! Every tool, in one table. A model's function calls, the `tools` command and the user's permissions all go by it.

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};

use super::{Failed, memory, notify, secrets, web};
use crate::agent::{Agent, Agents};
use crate::ids::Invalid;
use crate::model::ToolSpec;

pub struct Tool {
    /// In the `tools` command, each underscore is a space.
    pub name: &'static str,
    pub description: &'static str,
    pub(super) parameters: &'static [Parameter],
    pub(super) work: Work,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Bash,
    Read,
    Write,
    Edit,
    /// It is done on the host. The model is not sent these, and finds them with `tools --help`.
    Host(for<'a> fn(&'a Agents, &'a Agent, Value) -> BoxFuture<'a, Result<String, Failed>>),
}

pub(super) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub is_required: bool,
    pub help: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    /// Text that needs no quotes in a shell.
    Words,
    List,
    Integer,
    Flag,
}

const fn required(name: &'static str, kind: Kind, help: &'static str) -> Parameter {
    Parameter { name, kind, is_required: true, help }
}

const fn optional(name: &'static str, kind: Kind, help: &'static str) -> Parameter {
    Parameter { name, kind, is_required: false, help }
}

const PATH: Parameter = required("path", Kind::Text, "Absolute, or relative to /workspace");

pub static ALL: [Tool; 10] = [
    Tool {
        name: "bash",
        description: "Run a command in a new bash shell in /workspace. Returns its output and errors. Calls in one reply run at the same time.",
        parameters: &[
            required("command", Kind::Text, ""),
            optional("timeout", Kind::Integer, "Seconds until it is killed. Default 120, at most 3600"),
            optional("background", Kind::Flag, "Return at once and leave it running, with its output going to a file"),
        ],
        work: Work::Bash,
    },
    Tool {
        name: "read",
        description: "Read a text file, or look at an image (PNG, JPEG, GIF or WebP).",
        parameters: &[
            PATH,
            optional("offset", Kind::Integer, "The first line, from 1"),
            optional("limit", Kind::Integer, "How many lines"),
        ],
        work: Work::Read,
    },
    Tool {
        name: "write",
        description: "Create or replace a file, and the folders above it.",
        parameters: &[PATH, required("content", Kind::Text, "")],
        work: Work::Write,
    },
    Tool {
        name: "edit",
        description: "Replace exact text in a file. old_text must occur once, unless replace_all is set.",
        parameters: &[
            PATH,
            required("old_text", Kind::Text, ""),
            required("new_text", Kind::Text, ""),
            optional("replace_all", Kind::Flag, ""),
        ],
        work: Work::Edit,
    },
    Tool {
        name: "memory_search",
        description: "Search your notes in /memory, and your past conversations. It takes a whole question, and forgives typos.",
        parameters: &[
            required("query", Kind::Words, "What you want to know"),
            optional("limit", Kind::Integer, "How many results. Default 8"),
            optional("json", Kind::Flag, "Print a JSON list of {path, title, snippet}"),
        ],
        work: Work::Host(|agents, agent, arguments| Box::pin(memory::search(agents, agent, arguments))),
    },
    Tool {
        name: "notify",
        description: "Send a short notification to the user's phone now. The end of a turn sends one by itself.",
        parameters: &[required("text", Kind::Words, "At most 400 characters")],
        work: Work::Host(|agents, agent, arguments| Box::pin(notify::send(agents, agent, arguments))),
    },
    Tool {
        name: "web_fetch",
        description: "Read a web page as text, with its links. For files, and for requests that need a secret, use curl.",
        parameters: &[
            required("url", Kind::Text, "An http or https address"),
            optional("offset", Kind::Integer, "Start this many bytes into the text"),
            optional("limit", Kind::Integer, "Print at most this many bytes. Default 15000"),
            optional("raw", Kind::Flag, "Print the HTML itself"),
        ],
        work: Work::Host(|agents, agent, arguments| Box::pin(web::fetch(agents, agent, arguments))),
    },
    Tool {
        name: "web_search",
        description: "Search the web. Prints each result's title, address and a snippet.",
        parameters: &[
            required("query", Kind::Words, "What to search for"),
            optional("limit", Kind::Integer, "How many results. Default 8"),
            optional("json", Kind::Flag, "Print a JSON list of {title, url, snippet}"),
        ],
        work: Work::Host(|agents, agent, arguments| Box::pin(web::search(agents, agent, arguments))),
    },
    Tool {
        name: "secret_list",
        description: "List the secrets that you can use, and where each one works.",
        parameters: &[],
        work: Work::Host(|agents, agent, _| Box::pin(secrets::list(agents, agent))),
    },
    Tool {
        name: "secret_request",
        description: "Ask the user for a token or a password. They get a form, and you get a placeholder that works in its stead.",
        parameters: &[
            required("name", Kind::Text, "The variable that is to hold the placeholder, such as GITHUB_TOKEN"),
            required("host", Kind::List, "A host that it is for. It can be given more than once"),
            optional("reason", Kind::Text, "What you need it for, and where the user can get it"),
            optional("header", Kind::Text, "The header that carries it. Default Authorization"),
            optional("query", Kind::Text, "The query parameter that carries it instead"),
        ],
        work: Work::Host(|agents, agent, arguments| Box::pin(secrets::request(agents, agent, arguments))),
    },
];

pub fn named(name: &str) -> Result<&'static Tool, Invalid> {
    ALL.iter().find(|tool| tool.name == name).ok_or_else(|| {
        let names: Vec<_> = ALL.iter().map(|tool| tool.name).collect();
        Invalid(format!("there is no tool {name}. The tools are {}", names.join(", ")))
    })
}

/// The tools that the model is sent.
pub fn specs() -> Vec<ToolSpec> {
    ALL.iter().filter(|tool| !matches!(tool.work, Work::Host(_))).map(Tool::spec).collect()
}

impl Tool {
    fn spec(&self) -> ToolSpec {
        let schema = |parameter: &Parameter| {
            let mut schema = match parameter.kind {
                Kind::Text | Kind::Words => json!({"type": "string"}),
                Kind::List => json!({"type": "array", "items": {"type": "string"}}),
                Kind::Integer => json!({"type": "integer"}),
                Kind::Flag => json!({"type": "boolean"}),
            };
            if !parameter.help.is_empty() {
                schema["description"] = parameter.help.into();
            }
            (parameter.name.to_owned(), schema)
        };
        let properties: Map<_, _> = self.parameters.iter().map(schema).collect();
        let required: Vec<_> = self.parameters.iter().filter(|one| one.is_required).map(|one| one.name).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        ToolSpec { name: self.name.to_owned(), description: self.description.to_owned(), parameters }
    }

    /// A model's arguments, as an object.
    pub(super) fn read_arguments(&self, text: &str) -> Result<Value, Failed> {
        let mut arguments = serde_json::from_str::<Map<_, _>>(text).map_err(|error| {
            let advice = if error.is_eof() { "They were cut off: send less at a time" } else { "Send the call again" };
            Failed(format!("Error: nothing was run, because the arguments are not a JSON object ({error}). {advice}."))
        })?;
        // Small models put numbers and booleans in quotes.
        for parameter in self.parameters.iter().filter(|parameter| !matches!(parameter.kind, Kind::Text | Kind::Words))
        {
            if let Some(value) = arguments.get_mut(parameter.name)
                && let Some(unquoted) = value.as_str().and_then(|text| serde_json::from_str(text).ok())
            {
                *value = unquoted;
            }
        }
        Ok(arguments.into())
    }
}
