//! Converts a request's `tools` and `tool_choice` to OpenAI's chat form.

use serde_json::{Map, Value, json};

use super::Api;
use super::parts::given;

const SCHEMA: &[&str] = &["parameters", "input_schema", "parameters_json_schema"];

/// Converts `tools` and `tool_choice` among the fields of a request's body.
pub fn convert_tool_fields(fields: &mut Map<String, Value>, api: Api) {
    if let Some(Value::Array(tools)) = fields.get_mut("tools") {
        *tools = convert_tools(tools, api);
    }
    let choice = fields
        .get("tool_choice")
        .filter(|it| api != Api::Anthropic || it["type"] == "function")
        .and_then(choice);
    fields.extend(choice.map(|choice| ("tool_choice".to_owned(), choice)));
}

pub fn convert_tools(tools: &[Value], api: Api) -> Vec<Value> {
    tools.iter().flat_map(|tool| definitions(tool, api)).collect()
}

/// The name of a converted tool. It is `None` for a tool that its vendor runs, such as a web
/// search.
pub fn tool_name(tool: &Value) -> Option<&str> {
    tool["function"]["name"].as_str().or(tool["name"].as_str())
}

/// Converts one entry of `tools`, in which Gemini may list several functions. A tool of an unknown
/// kind is passed on unchanged.
fn definitions(tool: &Value, api: Api) -> Vec<Value> {
    if let Some(Value::Array(functions)) = given(tool, &["function_declarations"]) {
        return functions.iter().map(function).collect();
    }
    let has_own_type = tool["type"].as_str().is_some_and(|kind| kind != "function");
    let is_native = match api {
        Api::Anthropic => has_own_type || tool["input_schema"].is_object(),
        Api::Responses => has_own_type && tool["input_schema"].is_null(),
        Api::Chat => false,
    };
    match given(tool, &["tool_spec"]).unwrap_or(tool) {
        flat if is_flat_function(flat) && !is_native => vec![function(flat)],
        _ => vec![tool.clone()],
    }
}

/// Whether a tool is a function whose `name` is at the top level, as Anthropic and Responses write
/// it. A tool with a name but only unknown other keys is meant for some chat template, and does not
/// count.
fn is_flat_function(tool: &Value) -> bool {
    let mut keys = tool.as_object().into_iter().flat_map(Map::keys);
    let is_bare = keys.all(|key| key == "name" || key == "description");
    let is_of_vendor = is_bare || tool["type"].is_string() || given(tool, SCHEMA).is_some();
    tool["name"].is_string() && !tool["function"].is_object() && is_of_vendor
}

fn function(flat: &Value) -> Value {
    let mut function = json!({ "name": flat["name"] });
    for name in ["description", "strict"] {
        given(flat, &[name]).into_iter().for_each(|value| function[name] = value.clone());
    }
    if let Some(schema) = given(flat, SCHEMA) {
        let parsed = schema.as_str().and_then(|json| serde_json::from_str(json).ok());
        // Bedrock wraps the schema once more.
        let mut schema = parsed.unwrap_or_else(|| schema.get("json").unwrap_or(schema).clone());
        lower_type_names(&mut schema);
        function["parameters"] = schema;
    }
    json!({ "type": "function", "function": function })
}

/// Gemini writes `OBJECT` where JSON Schema has `object`.
fn lower_type_names(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            if let Some(Value::String(name)) = fields.get_mut("type") {
                name.make_ascii_lowercase();
            }
            let nested = ["properties", "items", "anyOf", "any_of"];
            for (key, value) in fields.iter_mut().filter(|(key, _)| nested.contains(&key.as_str()))
            {
                match value.as_object_mut().filter(|_| key == "properties") {
                    Some(properties) => properties.values_mut().for_each(lower_type_names),
                    None => lower_type_names(value),
                }
            }
        }
        Value::Array(schemas) => schemas.iter_mut().for_each(lower_type_names),
        _ => {}
    }
}

/// Converts a `tool_choice`. Returns `None` if it needs no conversion.
fn choice(choice: &Value) -> Option<Value> {
    match (choice["type"].as_str()?, choice["name"].as_str()) {
        ("tool" | "function", Some(name)) => {
            Some(json!({ "type": "function", "function": { "name": name } }))
        }
        ("any", _) => Some("required".into()),
        (mode @ ("auto" | "none"), _) => Some(mode.into()),
        _ => None,
    }
}
