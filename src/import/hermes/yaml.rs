//! A YAML file as a JSON value. As in Hermes, the last of two fields with one name wins.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::Parser;
use yaml_rust2::scanner::TScalarStyle;
use yaml_rust2::{Event, Yaml};

const LONGEST: usize = 256 << 10;
const DEEPEST: usize = 32;

pub fn parse(text: &str) -> Result<Value, String> {
    if text.len() > LONGEST {
        return Err("it is over 256 KiB".to_owned());
    }
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied_bytes: 0 };
    Ok(reader.next_value(0)?.unwrap_or_default())
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    /// Each alias is a copy, so a few that refer to each other could fill the memory.
    copied_bytes: usize,
}

impl Reader<'_> {
    /// `None` at the end of a list, of some fields, or of the file.
    fn next_value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        if depth > DEEPEST || self.copied_bytes > LONGEST {
            return Err("it is nested too deeply, or has too many aliases".to_owned());
        }
        let (anchor, value) = match self.parser.next_token().map_err(|error| error.to_string())?.0 {
            Event::StreamStart | Event::DocumentStart => return self.next_value(depth),
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) => (anchor, plain_value(text)),
            Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
            Event::SequenceStart(anchor, _) => (anchor, self.list(depth + 1)?),
            Event::MappingStart(anchor, _) => (anchor, self.fields(depth + 1)?),
            Event::Alias(anchor) => (0, self.copy_of(anchor)?),
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn copy_of(&mut self, anchor: usize) -> Result<Value, String> {
        let text = self.anchors.get(&anchor).unwrap_or(&Value::Null).to_string();
        self.copied_bytes += text.len();
        // The parser refuses what is nested deeply, which a chain of aliases could otherwise be.
        serde_json::from_str(&text).map_err(|error| error.to_string())
    }

    fn list(&mut self, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        while let Some(item) = self.next_value(depth)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn fields(&mut self, depth: usize) -> Result<Value, String> {
        let mut fields = Map::new();
        while let Some(name) = self.next_value(depth)? {
            match (name, self.next_value(depth)?.unwrap_or_default()) {
                (Value::String(name), Value::Object(merged)) if name == "<<" => {
                    for (name, value) in merged {
                        fields.entry(name).or_insert(value);
                    }
                }
                (Value::String(name), value) => {
                    fields.insert(name, value);
                }
                _ => {}
            }
        }
        Ok(fields.into())
    }
}

fn plain_value(text: String) -> Value {
    match Yaml::from_str(&text) {
        Yaml::Integer(number) => number.into(),
        Yaml::Boolean(truth) => truth.into(),
        Yaml::Null => Value::Null,
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn the_last_field_wins_and_aliases_are_copied_within_a_limit() {
        let text = "a: 1\na: &both {x: 'true', y: true}\nb:\n  <<: *both\n  y:\n";
        assert_eq!(parse(text).unwrap(), json!({"a": {"x": "true", "y": true}, "b": {"x": "true", "y": null}}));
        assert_eq!(parse("# nothing").unwrap(), json!(null));
        let doubling: String = (0..60).map(|n| format!("k{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1)).collect();
        assert!(parse(&format!("k0: &a0 x\n{doubling}")).is_err());
    }
}
