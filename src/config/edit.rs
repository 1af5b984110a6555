//! Changes to a topic's overrides.

use std::collections::{BTreeMap, BTreeSet};

use rkyv::{Archive, Deserialize, Serialize};

use super::error::SettingError;
use super::format::Kind;
use super::{Settings, TopicSettings};

/// What to do with one setting.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    /// Go back to the node's value.
    Delete,
    /// Add these comma-separated items to a list, unless it has them.
    Append(String),
    Subtract(String),
}

/// Edits that are made together or not at all.
#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Alteration {
    /// Whether overrides that `edits` does not name are dropped.
    pub replace: bool,
    pub edits: Vec<(String, Edit)>,
}

impl Alteration {
    /// The overrides after the edits. Their values are still to be checked.
    pub fn apply(
        self,
        node: &Settings,
        old: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, SettingError> {
        let mut new = if self.replace { BTreeMap::new() } else { old.clone() };
        let current = TopicSettings::explain(node, &new);
        let mut seen = BTreeSet::new();
        for (key, edit) in self.edits {
            let Some(setting) = current.iter().find(|setting| setting.key == key) else {
                return Err(super::topic::refuse(&key));
            };
            let (known, list) = (setting.key, &setting.effective().value);
            if !seen.insert(known) {
                return Err(SettingError::Conflict(format!("{known} is given twice")));
            }
            let value = match edit {
                Edit::Set(value) => value,
                Edit::Delete => {
                    new.remove(known);
                    continue;
                }
                _ if setting.kind != Kind::List => return Err(SettingError::NotAList(known)),
                Edit::Append(more) => {
                    let mut present = BTreeSet::new();
                    join(items(list).chain(items(&more)).filter(|item| present.insert(*item)))
                }
                Edit::Subtract(fewer) => {
                    join(items(list).filter(|item| items(&fewer).all(|gone| gone != *item)))
                }
            };
            new.insert(key, TopicSettings::stored_form(known, value));
        }
        Ok(new)
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn join<'a>(items: impl Iterator<Item = &'a str>) -> String {
    items.collect::<Vec<_>>().join(",")
}
