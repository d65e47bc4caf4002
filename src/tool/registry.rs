//! Every tool, in one list that is made when the server starts. A model's function calls, the `tools` command and the
//! user's permissions all go by it.

use std::collections::BTreeMap;
use std::sync::Arc;

use agent::{Permission, Powers};
use base::ids::Invalid;
use futures_util::future::BoxFuture;
use model::ToolSpec;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::caller::Caller;
use crate::output::{Failed, Output};
pub use crate::parameters::schema_of;
use crate::parameters::{Kind, Parameter, description_in, parameters_in, schema_for_a_model};

/// A tool that works on the host. The model is not sent these, and finds them with `tools --help`.
///
/// Its fields are the services that it needs.
pub trait HostTool: Send + Sync + 'static {
    /// In the `tools` command, the underscore is a space.
    const NAME: &'static str;

    /// Whether it calls [`Caller::request_approval`] itself, so that the user is asked only about a call that makes sense.
    const REQUESTS_ITS_OWN_APPROVAL: bool = false;

    /// The doc comments on this type and on its fields are the tool's description and its help.
    type Arguments: DeserializeOwned + JsonSchema + Send;

    fn run(&self, caller: &Caller, arguments: Self::Arguments) -> impl Future<Output = Result<Output, Failed>> + Send;
}

/// Runs a tool on the host, from arguments that are still JSON.
pub trait Handler: Send + Sync {
    fn call<'a>(&'a self, caller: &'a Caller<'a>, arguments: Value) -> BoxFuture<'a, Result<Output, Failed>>;

    fn requests_its_own_approval(&self) -> bool {
        false
    }
}

impl<T: HostTool> Handler for T {
    fn call<'a>(&'a self, caller: &'a Caller<'a>, arguments: Value) -> BoxFuture<'a, Result<Output, Failed>> {
        Box::pin(async move { self.run(caller, parse(arguments)?).await })
    }

    fn requests_its_own_approval(&self) -> bool {
        T::REQUESTS_ITS_OWN_APPROVAL
    }
}

pub fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T, Failed> {
    serde_json::from_value(arguments)
        .map_err(|error| Failed::because(format!("nothing was run, because the arguments do not fit: {error}")))
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) work: Work,
}

/// The four tools that work in the machine are named here, because a turn schedules and recovers each in its own way.
pub enum Work {
    Bash,
    Read,
    Write,
    Edit,
    Host(Box<dyn Handler>),
}

impl Tool {
    /// `schema` is a JSON Schema of its arguments, whose description is the tool's.
    pub fn new(name: &str, schema: &Value, work: Work) -> Self {
        Self { name: name.to_owned(), description: description_in(schema), parameters: parameters_in(schema), work }
    }

    /// The first word of its name.
    pub fn group(&self) -> &str {
        self.name.split('_').next().unwrap_or_default()
    }

    pub fn is_on_the_host(&self) -> bool {
        matches!(self.work, Work::Host(_))
    }

    fn spec(&self) -> ToolSpec {
        let parameters = schema_for_a_model(&self.parameters);
        ToolSpec { name: self.name.clone(), description: self.description.clone(), parameters }
    }

    /// A model's arguments, as an object.
    pub(crate) fn read_arguments(&self, text: &str) -> Result<Value, Failed> {
        let mut arguments = serde_json::from_str::<Map<_, _>>(text).map_err(|error| {
            let advice = if error.is_eof() { "They were cut off: send less at a time" } else { "Send the call again" };
            Failed::because(format!("nothing was run, because the arguments are not a JSON object ({error}). {advice}"))
        })?;
        // Small models put numbers and booleans in quotes.
        for parameter in &self.parameters {
            if parameter.kind != Kind::Text
                && let Some(value) = arguments.get_mut(&parameter.name)
                && let Some(unquoted) = value.as_str().and_then(|text| serde_json::from_str(text).ok())
            {
                *value = unquoted;
            }
        }
        Ok(arguments.into())
    }
}

/// The tools whose names start with one word, such as `web_fetch` and `web_search`.
#[derive(Clone, Copy)]
pub struct Group {
    pub name: &'static str,
    pub about: &'static str,
    /// For a group that has many tools: the one line that stands for them all in `tools --help`.
    pub summary: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Registry {
    tools: Arc<Vec<Arc<Tool>>>,
    groups: Arc<Vec<Group>>,
    /// The groups that `tools --help` lists only for an agent that has a connection of that kind.
    needs: Arc<BTreeMap<&'static str, connection::Kind>>,
}

impl Registry {
    pub fn add<T: HostTool>(&mut self, tool: T) {
        self.add_tool(Tool::new(T::NAME, &schema_of::<T::Arguments>(), Work::Host(Box::new(tool))));
    }

    /// Adds a tool to `group` for each variant of the enum `T`, whose tag is the field `tag`. `handler_for` is given the variant's
    /// name, and may add to its arguments.
    pub(crate) fn add_variants<T: JsonSchema>(
        &mut self,
        group: &str,
        tag: &str,
        handler_for: impl Fn(&str, &mut Map<String, Value>) -> Box<dyn Handler>,
    ) {
        let mut schema = schema_of::<T>();
        for variant in schema["oneOf"].as_array_mut().into_iter().flatten() {
            let Some(properties) = variant["properties"].as_object_mut() else { continue };
            let tag = properties.shift_remove(tag).unwrap_or_default();
            let verb = tag["const"].as_str().unwrap_or_default();
            let handler = handler_for(verb, properties);
            self.add_tool(Tool::new(&format!("{group}_{verb}"), variant, Work::Host(handler)));
        }
    }

    /// For a tool that is not a [`HostTool`], such as one that works in the machine.
    pub fn add_tool(&mut self, tool: Tool) {
        Arc::make_mut(&mut self.tools).push(Arc::new(tool));
    }

    pub fn add_group(&mut self, group: Group) {
        Arc::make_mut(&mut self.groups).push(group);
    }

    pub(crate) fn add_group_for(&mut self, kind: connection::Kind, group: Group) {
        Arc::make_mut(&mut self.needs).insert(group.name, kind);
        self.add_group(group);
    }

    pub(crate) fn is_listed(&self, group: &Group, granted: &[connection::Kind]) -> bool {
        self.needs.get(group.name).is_none_or(|kind| granted.contains(kind))
    }

    pub fn all(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().map(Arc::as_ref)
    }

    pub(crate) fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn named(&self, name: &str) -> Result<&Tool, Invalid> {
        self.all().find(|tool| tool.name == name).ok_or_else(|| {
            let names: Vec<_> = self.all().map(|tool| tool.name.as_str()).collect();
            Invalid(format!("there is no tool {name}. The tools are {}", names.join(", ")))
        })
    }

    /// The tools that the model is sent.
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.all().filter(|tool| !tool.is_on_the_host()).map(Tool::spec).collect()
    }

    /// An agent's setting for every tool.
    pub fn permissions(&self, powers: &Powers) -> BTreeMap<String, Permission> {
        self.all().map(|tool| (tool.name.clone(), powers.setting(&tool.name))).collect()
    }
}
