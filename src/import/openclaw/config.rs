//! OpenClaw's settings: JSON5, which can include other files and refer to secrets.

use base::ids::Invalid;
use serde_json::Value;
use upload::relative_to;

use crate::assistant::{fields_of, items_of, text_of};
use crate::keys::Variables;
use crate::source::Source;

pub const FILES: [&str; 3] = ["openclaw.json", "clawdbot.json", "moltbot.json"];

/// Of all the files together, so that two can't include each other for ever.
const MOST_INCLUDES: u32 = 100;

pub fn parse(text: &str) -> Result<Value, String> {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| error.to_string())
}

pub fn read(source: &mut Source, home: &str) -> Result<Value, Invalid> {
    let path = FILES.iter().map(|name| format!("{home}{name}")).find(|path| source.has(path)).unwrap_or_default();
    read_file(source, &path, &mut 0)
}

fn read_file(source: &mut Source, path: &str, includes: &mut u32) -> Result<Value, Invalid> {
    let unreadable = |why: &str| Invalid(format!("{path} can't be read: {why}"));
    let text = source.text(path).ok_or_else(|| unreadable("it is missing, damaged or too large"))?;
    let mut settings = parse(&text).map_err(|why| unreadable(&why))?;
    expand_includes(&mut settings, source, path, includes)?;
    Ok(settings)
}

fn expand_includes(settings: &mut Value, source: &mut Source, path: &str, includes: &mut u32) -> Result<(), Invalid> {
    let included = settings.as_object_mut().and_then(|fields| fields.shift_remove("$include"));
    match settings {
        Value::Object(fields) => {
            fields.values_mut().try_for_each(|value| expand_includes(value, source, path, includes))?;
        }
        Value::Array(items) => items.iter_mut().try_for_each(|value| expand_includes(value, source, path, includes))?,
        _ => {}
    }
    let Some(included) = included else { return Ok(()) };
    let mut whole = Value::Null;
    for name in items_of(&included).chain([&included]).filter_map(text_of) {
        *includes += 1;
        if *includes > MOST_INCLUDES {
            return Err("the settings include more than 100 files".into());
        }
        match relative_to(path, name).filter(|other| source.has(other)) {
            Some(other) => merge(&mut whole, read_file(source, &other, includes)?),
            None => source.remarks.lose(&format!("The settings in {name}"), "that file is not in the folder"),
        }
    }
    if fields_of(settings).next().is_some() {
        merge(&mut whole, settings.take());
    }
    *settings = whole;
    Ok(())
}

pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (name, value) in over {
                merge(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}

/// A key as the settings give it: as text, as `${NAME}`, or as a reference to a variable. `None` if it is anywhere else.
pub fn secret(value: &Value, variables: &Variables) -> Option<String> {
    match text_of(value) {
        Some(text) => variables.get(text).map(str::to_owned).or_else(|| variables.expand(text)),
        None if value["source"] == "env" || value["source"] == "store" => {
            variables.get(text_of(&value["id"])?).map(str::to_owned)
        }
        None => None,
    }
}
