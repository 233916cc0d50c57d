//! A contract as a Python stub. Whatever a server wrote stays inside a comment or a string.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::schema::referent;
use super::{Contract, Effect, call_word};

/// Where an agent finds the stubs.
pub const STUBS: &str = "/mnt/functions";

/// Deeper types are written as `Any`.
const MAX_DEPTH: usize = 24;

const KEYWORDS: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield";

pub fn stub_path(contract: &Contract) -> String {
    format!("{STUBS}/{}/{}.pyi", call_word(&contract.server), call_word(&contract.name))
}

pub(super) fn identifier(name: &str) -> String {
    let name = call_word(name).replace('-', "_");
    let is_taken = KEYWORDS.split(' ').any(|keyword| keyword == name);
    match name.starts_with(|c: char| !c.is_ascii_digit()) && !is_taken {
        true => name,
        false => format!("_{name}"),
    }
}

pub fn stub(contract: &Contract) -> String {
    let mut types = Types::default();
    let input = contract.input.json();
    let returns = contract.output.as_ref().map(|it| types.of(it.json(), it.json(), "Result", 0));
    types.referred.clear();
    let parameters = types.parameters(input);
    let effect = match contract.effect {
        Effect::Reads => "It only reads.",
        Effect::Idempotent => "It has effects, and is safe to repeat.",
        Effect::Effects => "It has effects.",
    };
    let about = format!("{}\n\n{effect}", contract.description.trim());
    let about = about.trim().replace('\\', "\\\\").replace("\"\"\"", "\\\"\\\"\\\"");
    let about: Vec<String> = about.lines().map(|line| format!("    {}", plain(line))).collect();
    let about: Vec<&str> = about.iter().map(|line| line.trim_end()).collect();
    format!(
        "# {}, version {}\nfrom typing import Any, Literal, NotRequired, TypedDict\n\n{}\
         async def {}({parameters}) -> {}:\n    \"\"\"{}\n    \"\"\"\n",
        plain(&contract.call),
        plain(&contract.version),
        types.classes.concat(),
        contract.python_name(),
        returns.as_deref().unwrap_or("str"),
        about.join("\n").trim_start(),
    )
}

/// On one line.
fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}

#[derive(Default)]
struct Types {
    classes: Vec<String>,
    names: BTreeSet<String>,
    /// The type of each reference that was followed in the present schema.
    referred: BTreeMap<String, String>,
}

struct Field<'a> {
    name: &'a str,
    annotation: String,
    is_required: bool,
    comment: String,
}

impl Types {
    fn parameters(&mut self, input: &Value) -> String {
        let Some(named) = input["properties"].as_object() else {
            return "**arguments: Any".to_owned();
        };
        if named.keys().any(|name| identifier(name) != *name) {
            return format!("arguments: {}, /", self.of(input, input, "Arguments", 0));
        }
        let line = |Field { name, annotation, is_required, comment }| {
            let default = if is_required { "" } else { " = ..." };
            format!("    {name}: {annotation}{default},{comment}\n")
        };
        match self.fields(input, input, 0).into_iter().map(line).collect::<String>() {
            lines if lines.is_empty() => lines,
            lines => format!("\n    *,\n{lines}"),
        }
    }

    fn fields<'a>(&mut self, schema: &'a Value, root: &Value, depth: usize) -> Vec<Field<'a>> {
        let required = schema["required"].as_array().into_iter().flatten();
        let required: BTreeSet<&str> = required.filter_map(Value::as_str).collect();
        let field = |(name, field): (&'a String, &'a Value)| Field {
            name,
            annotation: self.of(field, root, name, depth + 1),
            is_required: required.contains(name.as_str()),
            comment: comment(field),
        };
        schema["properties"].as_object().into_iter().flatten().map(field).collect()
    }

    fn of(&mut self, schema: &Value, root: &Value, hint: &str, depth: usize) -> String {
        if depth > MAX_DEPTH {
            return "Any".to_owned();
        }
        if let Some((reference, target)) = referent(schema, root) {
            if let Some(known) = self.referred.get(reference) {
                return known.clone();
            }
            // A class has its name before its fields are read, so it can hold itself.
            let hint = reference.rsplit('/').next().unwrap_or(hint);
            let name = has_fields(target).then(|| self.new_name(hint));
            self.referred.insert(reference.to_owned(), name.clone().unwrap_or("Any".to_owned()));
            return match name {
                Some(name) => self.class(name, target, root, depth),
                None => self.of(target, root, hint, depth + 1),
            };
        }
        let choices = schema.get("const").map(std::slice::from_ref);
        let choices = choices.or(schema["enum"].as_array().map(Vec::as_slice));
        if let Some(literals) = choices.and_then(literals) {
            return format!("Literal[{literals}]");
        }
        let single = schema["allOf"].as_array().filter(|all| all.len() == 1);
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array()).or(single);
        let mut union: Vec<String> = match (options, &schema["type"]) {
            _ if has_fields(schema) && !schema["type"].is_array() => {
                vec![self.named("object", schema, root, hint, depth)]
            }
            (Some(options), _) => {
                options.iter().map(|option| self.of(option, root, hint, depth + 1)).collect()
            }
            (None, Value::String(name)) => vec![self.named(name, schema, root, hint, depth)],
            (None, Value::Array(names)) => {
                let names = names.iter().filter_map(Value::as_str);
                names.map(|name| self.named(name, schema, root, hint, depth)).collect()
            }
            _ => Vec::new(),
        };
        union.dedup();
        if union.is_empty() { "Any".to_owned() } else { union.join(" | ") }
    }

    fn named(&mut self, kind: &str, of: &Value, root: &Value, hint: &str, depth: usize) -> String {
        match kind {
            "string" => "str".to_owned(),
            "integer" => "int".to_owned(),
            "number" => "float".to_owned(),
            "boolean" => "bool".to_owned(),
            "null" => "None".to_owned(),
            "array" => {
                format!("list[{}]", self.of(&of["items"], root, &format!("{hint}_item"), depth + 1))
            }
            "object" if has_fields(of) => {
                let name = self.new_name(hint);
                self.class(name, of, root, depth)
            }
            "object" => {
                let values = self.of(&of["additionalProperties"], root, hint, depth + 1);
                format!("dict[str, {values}]")
            }
            _ => "Any".to_owned(),
        }
    }

    fn class(&mut self, name: String, schema: &Value, root: &Value, depth: usize) -> String {
        let fields = self.fields(schema, root, depth);
        let is_plain = fields.iter().all(|field| identifier(field.name) == field.name);
        let line = |Field { name, annotation, is_required, comment }| {
            let annotation =
                if is_required { annotation } else { format!("NotRequired[{annotation}]") };
            match is_plain {
                true => format!("    {name}: {annotation}{comment}\n"),
                false => format!("    {}: {annotation},{comment}\n", Value::from(name)),
            }
        };
        let lines: String = fields.into_iter().map(line).collect();
        self.classes.push(match is_plain {
            true => format!("class {name}(TypedDict):\n{lines}\n"),
            false => format!("{name} = TypedDict(\"{name}\", {{\n{lines}}})\n\n"),
        });
        name
    }

    fn new_name(&mut self, hint: &str) -> String {
        let words = hint.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let camel: String = words.map(|it| it[..1].to_ascii_uppercase() + &it[1..]).collect();
        let mut name = identifier(if camel.is_empty() { "Value" } else { &camel });
        let is_imported = ["Any", "Literal", "NotRequired", "TypedDict"].contains(&name.as_str());
        if is_imported || self.names.contains(&name) {
            name = format!("{name}_{}", self.names.len());
        }
        self.names.insert(name.clone());
        name
    }
}

fn has_fields(schema: &Value) -> bool {
    schema["properties"].as_object().is_some_and(|fields| !fields.is_empty())
}

fn literals(choices: &[Value]) -> Option<String> {
    let literal = |choice: &Value| match choice {
        Value::Null => Some("None".to_owned()),
        Value::Bool(flag) => Some(if *flag { "True" } else { "False" }.to_owned()),
        Value::String(_) => Some(choice.to_string()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    };
    let literals: Vec<String> = choices.iter().map(literal).collect::<Option<_>>()?;
    (!literals.is_empty()).then(|| literals.join(", "))
}

/// What the type does not say.
fn comment(schema: &Value) -> String {
    const BOUNDS: &str =
        "default format pattern minimum maximum minLength maxLength minItems maxItems";
    let bounds = BOUNDS.split(' ').filter_map(|key| Some(format!("{key} {}", schema.get(key)?)));
    let about = schema["description"].as_str().map(|text| text.trim().to_owned());
    match about.into_iter().chain(bounds).collect::<Vec<_>>().join("; ") {
        text if text.is_empty() => text,
        text => format!("  # {}", plain(&text)),
    }
}
