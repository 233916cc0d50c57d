//! The route table as an OpenAPI document.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::Result;
use crate::call::Call;
use crate::routes::{AREAS, Gives, Need, ROUTES, Route, Takes};
use crate::team::shapes::Refusal;

const DESCRIPTION: &str = "The paths under /v1/outboard/ are Outboard's own. The others under /v1/ \
    are the Managed Agents API, whose SDKs have the schemas of its answers, and those \
    tagged `sandboxes` are E2B's. `x-needs` says who may \
    call a route, and its tag is the area that a key's scopes must cover.";

pub async fn document(_: &Call) -> Result<Value> {
    let settings = SchemaSettings::draft2020_12();
    let settings = settings.with(|it| it.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in ROUTES {
        paths[route.path][route.method.to_lowercase()] = operation(route, &mut schemas);
    }
    Ok(json!({
        "openapi": "3.1.0",
        "info": { "title": "Outboard", "version": env!("CARGO_PKG_VERSION"), "description": DESCRIPTION },
        "security": [{ "key": [] }],
        "tags": Vec::from_iter(AREAS.iter().map(|area| json!({ "name": area }))),
        "paths": paths,
        "components": {
            "schemas": schemas.definitions(),
            "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
        },
    }))
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let of_json = |schema: Schema| json!({ "application/json": { "schema": schema } });
    // E2B's routes also answer with 201 and 204.
    let status = if route.area == "sandboxes" { "2XX" } else { "200" };
    let done = |content| json!({ status: { "description": "Done.", "content": content } });
    let mut responses = match route.gives {
        Gives::Object => done(json!({ "application/json": {} })),
        Gives::Json(schema) => done(of_json(schema(schemas))),
        Gives::Media(kind) => done(json!({ kind: {} })),
    };
    if route.need == Need::Anyone && matches!(route.gives, Gives::Media(_)) {
        responses["303"] = json!({ "description": "The browser goes on to `Location`." });
    }
    let refusal = of_json(schemas.subschema_for::<Refusal>());
    responses["default"] = json!({ "description": "An error.", "content": refusal });
    let words = route
        .path
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|it| !["", "v1"].contains(it));
    let mut operation = json!({
        "operationId": words.fold(route.method.to_lowercase(), |name, word| name + "_" + word),
        "tags": [route.area],
        "x-needs": route.need,
        "parameters": parameters(route),
        "responses": responses,
    });
    if !route.summary.is_empty() {
        operation["summary"] = route.summary.trim().into();
    }
    if route.need == Need::Anyone {
        operation["security"] = json!([]);
    }
    let content = match route.takes {
        Takes::Nothing => return operation,
        Takes::Json(schema) => of_json(schema(schemas)),
        Takes::Upload => json!({ "multipart/form-data": { "schema": { "type": "object" } } }),
        Takes::Bytes => {
            json!({ "application/octet-stream": { "schema": { "type": "string", "format": "binary" } } })
        }
    };
    operation["requestBody"] = json!({ "required": true, "content": content });
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let parameter = |name: &str, place: &str| {
        let schema = match name {
            "max_bytes" => json!({ "type": "integer", "minimum": 0 }),
            "limit" => json!({ "type": "integer", "minimum": 1 }),
            "include_archived" | "descendants" => json!({ "type": "boolean" }),
            "Idempotency-Key" => json!({ "type": "string", "minLength": 1, "maxLength": 255 }),
            _ if name.ends_with("[]") => json!({ "type": "array", "items": { "type": "string" } }),
            _ => json!({ "type": "string" }),
        };
        json!({ "name": name, "in": place, "required": place == "path", "schema": schema })
    };
    let in_path = route.parameters().map(|name| parameter(name, "path"));
    let in_query =
        route.query_names().filter(|name| *name != "*").map(|name| parameter(name, "query"));
    let is_repeatable = route.writes() && route.need != Need::Anyone;
    let header = is_repeatable.then(|| parameter("Idempotency-Key", "header"));
    in_path.chain(in_query).chain(header).collect()
}
