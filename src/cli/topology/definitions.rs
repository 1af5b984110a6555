//! Reading RabbitMQ's `definitions.json` into the steps of an import.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::permissions::Rights;
use crate::admin::model::{Acl, Definition, QueueDefinition, VhostDefinition};

type Object = Map<String, Value>;

/// In the order in which they are imported, each with the name of one of its items.
const SECTIONS: [(&str, &str); 10] = [
    ("vhosts", "vhost"),
    ("policies", "policy"),
    ("exchanges", "exchange"),
    ("queues", "queue"),
    ("bindings", "binding"),
    ("users", "user"),
    ("permissions", "permission"),
    ("topic_permissions", "topic permission"),
    ("parameters", "parameter"),
    ("global_parameters", "parameter"),
];

pub enum Action {
    Declare(Definition),
    CreateUser {
        password: Option<String>,
    },
    Grant(Vec<Acl>),
    Skip(String),
    /// The item cannot be read.
    Fail(String),
}

pub struct Step {
    pub kind: &'static str,
    pub name: String,
    pub action: Action,
    /// What is left out of it.
    pub note: Option<String>,
}

/// `vhost` is for items that name none, as in the export of one virtual host.
pub fn read(bytes: &[u8], vhost: &str) -> Result<Vec<Step>, String> {
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it as that")?;
    let file = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    let file: Value = file.map_err(|error| format!("it is not JSON: {error}"))?;
    let file = file.as_object().filter(|file| SECTIONS.iter().any(|it| file.contains_key(it.0)));
    let file = file.ok_or("it has no vhosts, exchanges, queues, bindings, policies or users")?;

    let mut steps = Vec::new();
    for (section, kind) in SECTIONS {
        let items = match file.get(section) {
            None | Some(Value::Null) => continue,
            Some(Value::Array(items)) => items,
            Some(_) => return Err(format!("its {section} are not a list")),
        };
        for (number, item) in (1..).zip(items) {
            let mut fields = item.as_object().cloned().unwrap_or_default();
            fields.retain(|_, value| !value.is_null());
            fields.entry("vhost").or_insert(vhost.into());
            steps.push(step(kind, number, fields, file));
        }
    }
    let is_unknown = |key: &str| SECTIONS.iter().all(|(section, _)| *section != key);
    for (key, _) in file.iter().filter(|(key, it)| is_unknown(key) && it.get(0).is_some()) {
        let action = Action::Fail("RabbitMQ's definitions have no such list".to_owned());
        steps.push(Step { kind: "section", name: key.clone(), action, note: None });
    }
    Ok(steps)
}

fn text<'a>(fields: &'a Object, key: &str) -> Option<&'a str> {
    fields.get(key)?.as_str()
}

fn step(kind: &'static str, number: usize, fields: Object, file: &Object) -> Step {
    let name = match (text(&fields, "name"), text(&fields, "user").zip(text(&fields, "vhost"))) {
        (Some(name), _) => name.to_owned(),
        (None, Some((user, vhost))) => format!("of {user} in {vhost}"),
        (None, None) => format!("number {number}"),
    };
    let note = note(kind, &fields);
    match action(kind, fields, file).unwrap_or_else(Action::Fail) {
        Action::Declare(it) => Step { kind, name: it.title(), action: Action::Declare(it), note },
        action => Step { kind, name, action, note },
    }
}

fn note(kind: &str, fields: &Object) -> Option<String> {
    let is_given =
        |value: &Value| value.get(0).is_some() || value.as_str().is_some_and(|it| !it.is_empty());
    match kind {
        "user" if fields.get("tags").is_some_and(is_given) => Some(
            "its tags are left out; `ringmq acl allow` has the roles admin and monitor".to_owned(),
        ),
        "vhost" => {
            let in_metadata = || fields.get("metadata")?.get("default_queue_type")?.as_str();
            let default = text(fields, "default_queue_type").or_else(in_metadata);
            let default = default.filter(|kind| matches!(*kind, "quorum" | "stream"))?;
            Some(format!(
                "its default queue type is left out: clients must send x-queue-type={default}"
            ))
        }
        _ => None,
    }
}

fn parse<T: DeserializeOwned>(mut fields: Object) -> Result<T, String> {
    // Older versions write an empty table as an empty list.
    fields.retain(|_, value| value.as_array().is_none_or(|list| !list.is_empty()));
    serde_json::from_value(fields.into()).map_err(|error| error.to_string())
}

fn action(kind: &str, mut fields: Object, file: &Object) -> Result<Action, String> {
    let skip = |reason: &str| Ok(Action::Skip(reason.to_owned()));
    let is_reserved = |key| text(&fields, key).is_some_and(|name| name.starts_with("amq."));
    let is_traced = text(&fields, "source").is_some_and(|it| it.starts_with("amq.rabbitmq."));
    let is_to_queue = text(&fields, "destination_type") != Some("exchange");
    let name = || text(&fields, "name").map(str::to_owned).ok_or("missing field `name`");
    Ok(Action::Declare(match kind {
        "vhost" => Definition::Vhost(VhostDefinition { name: name()? }),
        "policy" => Definition::Policy(parse(fields)?),
        "exchange" if is_reserved("name") || name()?.is_empty() => {
            return skip("it is the broker's own");
        }
        "exchange" => Definition::Exchange(parse(fields)?),
        "queue" if is_reserved("name") => return skip("the broker named it for a client"),
        "queue" => {
            let kind = fields.remove("type").filter(|kind| kind != "classic");
            let mut queue: QueueDefinition = parse(fields)?;
            if let Some(kind) = kind {
                queue.arguments.entry("x-queue-type".to_owned()).or_insert(kind);
            }
            Definition::Queue(queue)
        }
        "binding" if text(&fields, "source") == Some("") => return skip("every queue has it"),
        "binding" if is_traced => {
            return skip("RabbitMQ's own events and traces are not published here");
        }
        "binding" if is_to_queue && is_reserved("destination") => {
            return skip("its queue is skipped");
        }
        "binding" => Definition::Binding(parse(fields)?),
        "user" => {
            name()?;
            return Ok(Action::CreateUser {
                password: text(&fields, "password").map(str::to_owned),
            });
        }
        "permission" => {
            let rights: Rights = parse(fields)?;
            let narrows = |it: &Value| it["user"] == *rights.user && it["vhost"] == *rights.vhost;
            let by_topic = file.get("topic_permissions").and_then(Value::as_array);
            if by_topic.is_some_and(|all| all.iter().any(narrows)) {
                return skip("without its topic permissions it would grant more than it did");
            }
            return Ok(rights.acls().map_or_else(Action::Skip, Action::Grant));
        }
        "topic permission" => return skip("ACLs do not look at routing keys"),
        _ => {
            return skip(&match text(&fields, "component") {
                Some(component) => format!("RingMQ has no {component}"),
                None => "it is a setting of RabbitMQ itself".to_owned(),
            });
        }
    }))
}
