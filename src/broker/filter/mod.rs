//! Chooses messages by their properties: by tag, or by an expression in RocketMQ's SQL92.
//!
//! Subscriptions move here unchanged, so RocketMQ's oddities are kept. `scripts/sql92-agreement`
//! compares the two.

mod expression;
mod number;
mod parser;
mod token;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use self::expression::{Expression, Value};

const MAX_BYTES: usize = 32 << 10;
/// Of parentheses and operators. A chain of ANDs or ORs counts once.
const MAX_DEPTH: usize = 64;
const TAG_PROPERTY: &str = "TAGS";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("the filter is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("the filter is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the filter names no tag; use * for all")]
    NoTag,
    #[error("the filter is invalid at character {position}: {cause}")]
    Invalid { position: usize, cause: String },
}

#[derive(Clone, Debug)]
pub struct Filter(Rule);

#[derive(Clone, Debug)]
enum Rule {
    All,
    Tags(BTreeSet<String>),
    Sql(Expression),
}

fn bounded(text: &str) -> Result<&str, FilterError> {
    if text.len() > MAX_BYTES { Err(FilterError::TooLong) } else { Ok(text) }
}

/// Java's `String.trim`.
fn trim(text: &str) -> &str {
    text.trim_matches(|it| it <= ' ')
}

impl Filter {
    /// `A || B`, or `*` or nothing for all.
    pub fn tags(text: &str) -> Result<Self, FilterError> {
        if matches!(bounded(text)?, "" | "*") {
            return Ok(Self(Rule::All));
        }
        if text.split("||").all(str::is_empty) {
            return Err(FilterError::NoTag);
        }
        let tags = text.split("||").map(trim).filter(|tag| !tag.is_empty());
        Ok(Self(Rule::Tags(tags.map(str::to_owned).collect())))
    }

    /// As in RocketMQ, whatever follows a complete expression is ignored.
    pub fn sql(text: &str) -> Result<Self, FilterError> {
        Ok(Self(Rule::Sql(parser::parse(bounded(text)?, false)?)))
    }

    /// Refuses what [`Self::sql`] would ignore, such as all but `a` of `a LIKE 'x%'`.
    pub fn strict_sql(text: &str) -> Result<Self, FilterError> {
        Ok(Self(Rule::Sql(parser::parse(bounded(text)?, true)?)))
    }

    pub fn matches<'a>(&self, property: impl Fn(&str) -> Option<&'a str>) -> bool {
        match &self.0 {
            Rule::All => true,
            Rule::Tags(tags) => property(TAG_PROPERTY).is_some_and(|tag| tags.contains(tag)),
            Rule::Sql(expression) => {
                matches!(expression.evaluate(&property), Some(Value::Truth(true)))
            }
        }
    }
}
