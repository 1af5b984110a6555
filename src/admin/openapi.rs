//! The OpenAPI description, made from the table of routes and the types of their bodies.

use std::sync::LazyLock;

use hyper::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::request::{Answer, Reply, Request};
use super::routes::{ROUTES, Route};
use super::rule::Rule;

const INTRODUCTION: &str = "Every request but GET needs the header `Content-Type: application/json`, \
    DELETE too. Times are milliseconds since the Unix epoch. Logins and the permissions in \
    `x-rule` are needed only with `auth=required`.";

pub async fn describe(_: Request) -> Answer {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", document()));
    Ok(Reply::content("application/json", TEXT.as_bytes()))
}

fn document() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut types = settings.into_generator();
    let mut paths = json!({});
    for route in ROUTES {
        let method = route.method.as_str().to_lowercase();
        paths[route.path.replace("{*", "{")][method] = operation(route, &mut types);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "RingMQ",
            "version": env!("CARGO_PKG_VERSION"),
            "description": INTRODUCTION,
        },
        "security": [{ "password": [] }, { "certificate": [] }],
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "securitySchemes": {
                "password": { "type": "http", "scheme": "basic" },
                "certificate": { "type": "mutualTLS" },
            },
        },
    })
}

fn operation(route: &Route, types: &mut SchemaGenerator) -> Value {
    let content = |schema| json!({ "application/json": { "schema": schema } });
    let answer = route.gives.map_or_else(|| json!({ "*/*": {} }), |gives| content(gives(types)));
    let refusal = content(types.subschema_for::<ApiError>());
    let mut responses = Map::new();
    let mut respond = |status: String, description: &str, content: &Value| {
        responses.insert(status, json!({ "description": description, "content": content }));
    };
    respond(route.status.unwrap_or(200).to_string(), "Success", &answer);
    if route.rule == Rule::Probe {
        respond(503.to_string(), "The node does not serve", &answer);
    }
    respond("default".to_owned(), "A refusal", &refusal);

    let words = route.handler_name.split("::").map(str::trim).filter(|word| *word != "api");
    let words: Vec<_> = words.collect();
    let mut operation = json!({
        "operationId": words.join("_"),
        "tags": [tag(route)],
        "description": route.comment.trim(),
        "x-rule": route.rule.to_string(),
        "responses": responses,
    });
    if !route.rule.needs_login() {
        operation["security"] = json!([]);
    }
    if let Some((_, label, _)) = route.parts() {
        let (name, schema) = (label.trim_start_matches('*'), json!({ "type": "string" }));
        operation["parameters"] =
            json!([{ "name": name, "in": "path", "required": true, "schema": schema }]);
    }
    match route.takes {
        Some(takes) => {
            operation["requestBody"] =
                json!({ "required": true, "content": content(takes(types)) });
        }
        // So that generated clients send the content type.
        None if route.method != Method::GET => {
            let nothing = content(types.subschema_for::<Map<String, Value>>());
            operation["requestBody"] = json!({ "description": "Ignored", "content": nothing });
        }
        None => {}
    }
    operation
}

/// The first word of an API route's path.
fn tag(route: &Route) -> &'static str {
    let path = route.path.strip_prefix("/api/v1/");
    path.and_then(|path| path.split(['/', '.']).next()).unwrap_or("other")
}
