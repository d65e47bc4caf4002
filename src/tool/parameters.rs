//! A tool's parameters, as read from the JSON Schema of its arguments.
//!
//! On the command line, a required parameter is given by its place and any other has a flag. A field can ask for
//! something else with `#[schemars(extend("x-cli" = ...))]`:
//!
//! - `"operand"`: by its place, although it may be left out.
//! - `"words"`: all of the remaining words, so that they need no quotes.
//! - `"rest"`: the same, even if some of them look like options.
//! - `"flag"`: with a flag, although it is required.
//! - `"input"`: with a flag, or else on standard input.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

pub struct Parameter {
    pub name: String,
    pub help: String,
    pub kind: Kind,
    pub is_required: bool,
    pub spelling: Spelling,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    List,
    Integer,
    Boolean,
}

/// How a parameter is given on the command line.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Flag,
    Operand,
    Words,
    /// All the words that are left, even those that look like options.
    Rest,
    Input,
}

/// It has no references, and has the doc comments of `T` and of its fields as descriptions.
pub fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::default();
    settings.inline_subschemas = true;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// On one line, however its doc comment was wrapped.
pub fn description_in(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

/// In the order in which they were declared.
pub fn parameters_in(schema: &Value) -> Vec<Parameter> {
    let mut parameters = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|one| one == name));
        let kind = kind_of(property);
        let spelling = match property["x-cli"].as_str() {
            Some("words") => Spelling::Words,
            Some("rest") => Spelling::Rest,
            Some("operand") => Spelling::Operand,
            Some("flag") => Spelling::Flag,
            Some("input") => Spelling::Input,
            _ if is_required && kind != Kind::List => Spelling::Operand,
            _ => Spelling::Flag,
        };
        parameters.push(Parameter { name: name.clone(), help: description_in(property), kind, is_required, spelling });
    }
    parameters
}

fn kind_of(property: &Value) -> Kind {
    // An `Option` has a list of types: its own, and then "null".
    let type_name = property["type"].get(0).unwrap_or(&property["type"]);
    match type_name.as_str() {
        Some("array") => Kind::List,
        Some("integer") => Kind::Integer,
        Some("boolean") => Kind::Boolean,
        _ => Kind::Text,
    }
}

/// The schema that a model is sent. It keeps to the few keywords that every provider accepts.
pub fn schema_for_a_model(parameters: &[Parameter]) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for parameter in parameters {
        let mut property = match parameter.kind {
            Kind::Text => json!({"type": "string"}),
            Kind::List => json!({"type": "array", "items": {"type": "string"}}),
            Kind::Integer => json!({"type": "integer"}),
            Kind::Boolean => json!({"type": "boolean"}),
        };
        if !parameter.help.is_empty() {
            property["description"] = parameter.help.as_str().into();
        }
        properties.insert(parameter.name.clone(), property);
        if parameter.is_required {
            required.push(parameter.name.as_str());
        }
    }
    json!({"type": "object", "properties": properties, "required": required})
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Send it,
    /// at once.
    #[derive(JsonSchema)]
    #[expect(dead_code)]
    struct Arguments {
        /// Who gets it
        to: Vec<String>,
        #[schemars(extend("x-cli" = "words"))]
        text: String,
        tries: Option<u32>,
    }

    #[test]
    fn a_struct_gives_its_description_its_schema_and_its_command_line() {
        let schema = schema_of::<Arguments>();
        let parameters = parameters_in(&schema);
        assert_eq!(description_in(&schema), "Send it, at once.");
        let properties = json!({
            "to": {"type": "array", "items": {"type": "string"}, "description": "Who gets it"},
            "text": {"type": "string"},
            "tries": {"type": "integer"},
        });
        assert_eq!(
            schema_for_a_model(&parameters),
            json!({"type": "object", "properties": properties, "required": ["to", "text"]})
        );
        assert!(parameters.iter().map(|one| one.spelling).eq([Spelling::Flag, Spelling::Words, Spelling::Flag]));
    }
}
