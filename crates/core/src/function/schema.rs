//! A JSON Schema that someone else wrote, compiled when it is first used.

use std::fmt;
use std::sync::{Arc, OnceLock};

use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::text::headline;

const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// Counted with each reference written out, since checking a value can take as many steps.
const MAX_EXPANDED_NODES: usize = 200_000;
const MAX_EXPANDED_DEPTH: usize = 200;
/// How many of a value's faults are named.
const MAX_FAULTS: usize = 5;
const LOCATION: &str = "outboard:///contract.json";

type Compiled = Result<(Schemas, SchemaIndex), String>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    json: Value,
    #[serde(skip)]
    compiled: Arc<OnceLock<Compiled>>,
}

impl Schema {
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Completes "the schema".
    pub fn flaw(&self) -> Option<&str> {
        self.compiled().as_ref().err().map(String::as_str)
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        let (schemas, root) = self.compiled().as_ref().map_err(|it| format!("the schema {it}"))?;
        schemas.validate(value, *root).map_err(|error| faults_of(&error))
    }

    /// Whether it describes nothing but text of any form, or nothing at all.
    pub(super) fn takes_free_text(&self) -> bool {
        is_free_text(&self.json)
    }

    fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| compile(&self.json))
    }
}

fn compile(json: &Value) -> Compiled {
    if json.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(format!("is over {} MiB", MAX_SCHEMA_BYTES >> 20));
    }
    if !is_bounded(json, json, &mut Vec::new(), 0, &mut 0) {
        return Err("is too large with its references written out".to_owned());
    }
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The default loader would read any file that a reference names.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let root = match compiler.add_resource(LOCATION, json.clone()) {
        Ok(()) => compiler.compile(LOCATION, &mut schemas),
        Err(error) => Err(error),
    };
    match root {
        Ok(root) => Ok((schemas, root)),
        Err(CompileError::ValidationError { src, .. }) => {
            Err(format!("is not valid ({})", faults_of(&src)))
        }
        Err(error) => {
            let words = format!("{error:#}").replace(LOCATION, "");
            let words: Vec<&str> = words.split_whitespace().collect();
            Err(format!("is not valid ({})", headline(&words.join(" "), 300)))
        }
    }
}

fn is_bounded<'a>(
    node: &'a Value,
    root: &'a Value,
    within: &mut Vec<&'a str>,
    depth: usize,
    nodes: &mut usize,
) -> bool {
    *nodes += 1;
    if *nodes > MAX_EXPANDED_NODES || depth > MAX_EXPANDED_DEPTH {
        return false;
    }
    if let Some((reference, target)) = referent(node, root).filter(|(it, _)| !within.contains(it)) {
        within.push(reference);
        let fits = is_bounded(target, root, within, depth + 1, nodes);
        within.pop();
        if !fits {
            return false;
        }
    }
    let mut fits = |child| is_bounded(child, root, within, depth + 1, nodes);
    match node {
        Value::Array(items) => items.iter().all(fits),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !matches!(key.as_str(), "$defs" | "definitions"))
            .all(|(_, child)| fits(child)),
        _ => true,
    }
}

/// A `$ref` into the same document, and what it points to.
pub(super) fn referent<'a>(node: &'a Value, root: &'a Value) -> Option<(&'a str, &'a Value)> {
    let reference = node.get("$ref")?.as_str()?;
    Some((reference, root.pointer(reference.strip_prefix('#')?)?))
}

fn faults_of(error: &ValidationError) -> String {
    let mut faults = Vec::new();
    collect_faults(error, &mut faults);
    faults.join("; ")
}

fn collect_faults(error: &ValidationError, faults: &mut Vec<String>) {
    if error.causes.is_empty() && faults.len() < MAX_FAULTS {
        let what = headline(&error.kind.to_string(), 200);
        faults.push(match error.instance_location.to_string() {
            place if place.is_empty() => what,
            place => format!("at {}: {what}", headline(&place, 200)),
        });
    }
    error.causes.iter().for_each(|cause| collect_faults(cause, faults));
}

fn is_free_text(schema: &Value) -> bool {
    const NARROWING: [&str; 8] =
        ["enum", "const", "pattern", "format", "$ref", "anyOf", "oneOf", "allOf"];
    if NARROWING.iter().any(|keyword| schema.get(keyword).is_some()) {
        return false;
    }
    match (schema.get("properties").and_then(Value::as_object), schema["type"].as_str()) {
        // Several named texts are a structure. With none, a function takes no arguments.
        (Some(fields), _) => fields.len() == 1 && fields.values().all(is_free_text),
        (None, Some("object")) => schema.get("additionalProperties").is_none_or(|it| it == true),
        (None, Some(name)) => name == "string",
        (None, None) => schema.get("type").is_none(),
    }
}

impl From<Value> for Schema {
    fn from(json: Value) -> Schema {
        Schema { json, compiled: Arc::default() }
    }
}

/// That of a function without arguments.
impl Default for Schema {
    fn default() -> Schema {
        json!({ "type": "object", "properties": {}, "additionalProperties": false }).into()
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Schema) -> bool {
        self.json == other.json
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.json, f)
    }
}
