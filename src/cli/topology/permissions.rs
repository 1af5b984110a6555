//! RabbitMQ's permissions as ACLs. Its patterns are regular expressions, and ACLs have only names
//! and prefixes, so a pattern is converted only if that grants nothing more.

use serde::Deserialize;

use crate::admin::model::Acl;
use crate::broker::access::{Operation, Pattern, Permission, ResourceKind, WILDCARD};
use crate::broker::exchanges::qualified;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rights {
    pub user: String,
    pub vhost: String,
    configure: String,
    write: String,
    read: String,
}

impl Rights {
    /// The error is why they cannot be converted.
    pub fn acls(&self) -> Result<Vec<Acl>, String> {
        if self.user == WILDCARD || self.vhost == WILDCARD {
            return Err("in an ACL, * would stand for all".to_owned());
        }
        let acl = |operation, resource, pattern, name| {
            let (user, permission) = (self.user.clone(), Permission::Allow);
            Acl { user, permission, operation, resource, name, pattern, host: None }
        };
        let mut acls = vec![acl(
            Operation::Read,
            ResourceKind::VirtualHost,
            Pattern::Literal,
            self.vhost.clone(),
        )];
        for (operation, expression) in [
            (Operation::Create, &self.configure),
            (Operation::Delete, &self.configure),
            (Operation::Write, &self.write),
            (Operation::Read, &self.read),
        ] {
            let names = names_in(expression).ok_or_else(|| {
                format!(
                    "'{expression}' is not a list of names and prefixes; use `ringmq acl allow`"
                )
            })?;
            for (pattern, name) in names {
                let kinds = [ResourceKind::Exchange, ResourceKind::Queue];
                acls.extend(
                    kinds.map(|it| acl(operation, it, pattern, qualified(&self.vhost, &name))),
                );
            }
        }
        Ok(acls)
    }
}

/// Reads such as `.*`, `^a\.`, `^a$|^b.*` and `^(a|b.*)$`.
fn names_in(expression: &str) -> Option<Vec<(Pattern, String)>> {
    if matches!(expression, "" | "^$") {
        return Some(Vec::new());
    }
    let group = expression.strip_prefix("^(").and_then(|rest| rest.split_once(')'));
    match group {
        Some((choices, end)) if matches!(end, "" | "$" | ".*" | ".*$") => {
            choices.split('|').map(|choice| name_in(&format!("^{choice}{end}"))).collect()
        }
        _ => expression.split('|').map(name_in).collect(),
    }
}

/// A dot is taken for itself, which grants less than RabbitMQ does.
fn name_in(choice: &str) -> Option<(Pattern, String)> {
    let (body, is_whole) = choice.strip_suffix('$').map_or((choice, false), |body| (body, true));
    let open = body.trim_end_matches(".*");
    let pattern = if is_whole && open == body { Pattern::Literal } else { Pattern::Prefixed };
    let mut characters = match open.strip_prefix('^') {
        Some(anchored) => anchored.chars(),
        None if open.is_empty() && !body.is_empty() => open.chars(),
        None => return None,
    };
    let mut name = String::new();
    while let Some(character) = characters.next() {
        name.push(match character {
            '\\' => characters.next().filter(char::is_ascii_punctuation)?,
            _ if "^$*+?()[]{}".contains(character) => return None,
            _ => character,
        });
    }
    Some((pattern, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_and_prefixes_are_converted() {
        let spell = |expression| {
            let name =
                |(pattern, name)| if pattern == Pattern::Literal { name } else { name + "*" };
            Some(names_in(expression)?.into_iter().map(name).collect::<Vec<String>>().join(" "))
        };
        for (expression, names) in [
            (".*", "*"),
            ("^.*$", "*"),
            ("", ""),
            ("^$", ""),
            (r"^jobs\.", "jobs.*"),
            ("^jobs$", "jobs"),
            ("^a$|^b.*", "a b*"),
            (r"^(amq\.gen.*|amq\.default)$", "amq.gen* amq.default"),
            ("^(a|b).*", "a* b*"),
        ] {
            assert_eq!(spell(expression).as_deref(), Some(names), "{expression}");
        }
        for expression in [
            "jobs", "jobs.*", "^a|b", r"^a\.*", r"^a\d", "^(?!a)", "^a.*b$", "^(a)b", r"^a\|^b",
            r"^a\$",
        ] {
            assert_eq!(spell(expression), None, "{expression}");
        }
    }
}
