use serde_json::json;

use super::*;

fn contract(input: Value, output: Option<Value>) -> Contract {
    Contract {
        call: "mcp__my-tracker__get".into(),
        server: "my-tracker".into(),
        name: "get".into(),
        version: "1".into(),
        input: input.into(),
        output: output.map(Schema::from),
        ..Contract::default()
    }
}

fn one(name: &str, field: Value) -> Value {
    json!({ "type": "object", "properties": { name: field }, "required": [name] })
}

#[test]
fn arguments_and_results_are_checked_and_the_fault_is_named() {
    let id = one("id", json!({ "type": "integer", "minimum": 1 }));
    let contract = contract(id.clone(), Some(json!({ "type": "array", "items": id })));
    assert_eq!(contract.check_arguments(&json!({ "id": 3 })), Ok(()));
    for wrong in [json!({ "id": "3" }), json!({ "id": 0 }), json!({})] {
        let denial = contract.check_arguments(&wrong).unwrap_err();
        assert_eq!(denial.code, DenialCode::InvalidInput);
        assert!(denial.reason.contains("/id") || denial.reason.contains("'id'"), "{denial}");
    }
    assert_eq!(contract.result(json!([{ "id": 1 }]), Vec::new()).value(), json!([{ "id": 1 }]));
    let denial = contract.result(json!([{ "id": 1 }, { "id": null }]), Vec::new()).denial.unwrap();
    assert_eq!(denial.code, DenialCode::InvalidResult);
    assert!(denial.reason.contains("/1/id"), "{denial}");
}

#[test]
fn a_value_comes_back_from_the_log_as_it_went_in() {
    let contract = contract(json!({}), Some(json!({})));
    for value in [json!(null), json!("null"), json!("x".repeat(MAX_SHOWN_BYTES * 2)), json!(1.5)] {
        let logged = serde_json::to_string(&contract.result(value.clone(), Vec::new())).unwrap();
        let result: CallResult = serde_json::from_str(&logged).unwrap();
        assert_eq!(result.value(), value);
        assert!(result.text().len() < MAX_SHOWN_BYTES + 100);
    }
}

#[test]
fn a_schema_that_names_a_file_or_explodes_is_refused() {
    let file = format!("file://{}/../../docs/outboard.schema.json", env!("CARGO_MANIFEST_DIR"));
    let mut levels = serde_json::Map::new();
    for level in 0..40 {
        let below = json!({ "$ref": format!("#/$defs/l{}", level + 1) });
        levels.insert(format!("l{level}"), json!({ "allOf": [below, below] }));
    }
    levels.insert("l40".into(), json!({}));
    let exploding = json!({ "$ref": "#/$defs/l0", "$defs": levels });
    for schema in [json!({ "$ref": file }), exploding, json!({ "type": "strng" })] {
        let refusal = Functions::default().add(contract(schema, None)).unwrap_err();
        assert!(refusal.starts_with("its input schema is "), "{refusal}");
    }
}

#[test]
fn names_map_both_ways_and_never_clash() {
    let (mut functions, first) = (Functions::default(), contract(json!({}), None));
    functions.add(first.clone()).unwrap();
    assert_eq!(**functions.by_python_name("mcp__my_tracker__get").unwrap(), first);
    assert_eq!(**functions.get("mcp__my-tracker__get").unwrap(), first);
    // Or a rule on the one spelling would not hold for the other.
    assert_eq!(functions.get("mcp__my_tracker__get"), None);
    let twin = Contract { call: "mcp__my_tracker__get".into(), ..first };
    assert!(functions.add(twin).unwrap_err().contains("is taken"));
}

#[test]
fn only_free_text_both_ways_is_vague() {
    let text = one("query", json!({ "type": "string" }));
    assert!(contract(text.clone(), None).is_vague());
    assert!(contract(json!({ "type": "object" }), Some(text.clone())).is_vague());
    assert!(!contract(text, Some(json!({ "type": "array" }))).is_vague());
    assert!(!contract(one("id", json!({ "type": "integer" })), None).is_vague());
    assert!(!contract(Schema::default().json().clone(), None).is_vague());
}

#[test]
fn a_stub_has_the_types_and_keeps_a_servers_text_out_of_the_code() {
    let node = json!({ "type": "object", "required": ["from"], "properties": {
        "from": { "enum": ["a", null] },
        "kids": { "type": "array", "items": { "$ref": "#/$defs/node" } },
    }});
    let input = json!({ "type": "object", "required": ["id"], "properties": {
        "id": { "type": "integer", "description": "one\nimport os" },
        "tags": { "type": ["array", "null"], "items": { "type": "string" }, "maxItems": 3 },
    }});
    let output = json!({ "$ref": "#/$defs/node", "$defs": { "node": node } });
    let description = "Gets.\"\"\"\nmore".to_owned();
    let expected = r#"# mcp__my-tracker__get, version 1
from typing import Any, Literal, NotRequired, TypedDict

Node = TypedDict("Node", {
    "from": Literal["a", None],
    "kids": NotRequired[list[Node]],
})

async def mcp__my_tracker__get(
    *,
    id: int,  # one import os
    tags: list[str] | None = ...,  # maxItems 3
) -> Node:
    """Gets.\"\"\"
    more

    It has effects.
    """
"#;
    assert_eq!(stub(&Contract { description, ..contract(input, Some(output)) }), expected);
}
