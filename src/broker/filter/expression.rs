//! An expression's tree, and its value for a message.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::number;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Truth(bool),
    /// Text that is compared with one must fit in 32 bits too.
    Int(i64),
    Long(i64),
    Double(f64),
    Text(&'a str),
}

/// What an order must be for a comparison to hold.
pub type Test = fn(Ordering) -> bool;

#[derive(Clone, Debug)]
pub enum Expression {
    Constant(Value<'static>),
    Text(String),
    Property(String),
    /// A property where a condition belongs, which is never true.
    Bare(String),
    Negative(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Equal(Box<[Self; 2]>),
    Order(Box<[Self; 2]>, Test),
    /// The subject, and then its bounds.
    Between(Box<[Self; 3]>),
    In(String, BTreeSet<String>),
    Search(Box<Self>, fn(&str, &str) -> bool, String),
}

impl Value<'_> {
    /// Text takes the other side's type, and `None` is text that cannot. Other types that differ
    /// count as less.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        use Value::{Double, Int, Long, Text, Truth};
        let convert = |text: &str, like| match like {
            Int(_) => Some(Int(i32::try_from(number::integer(text)?).ok()?.into())),
            Long(_) => number::integer(text).map(Long),
            Double(_) => number::double(text).map(Double),
            _ => Some(Truth(text.eq_ignore_ascii_case("true"))),
        };
        Some(match (self, other) {
            (Text(left), Text(right)) => left.cmp(right),
            (Truth(_), Text(_)) => return None,
            (Text(left), _) => convert(left, other)?.compare(other)?,
            (_, Text(right)) => self.compare(convert(right, self)?)?,
            (Truth(left), Truth(right)) => left.cmp(&right),
            (Int(left) | Long(left), Int(right) | Long(right)) => left.cmp(&right),
            (Int(left) | Long(left), Double(right)) => (left as f64).total_cmp(&right),
            (Double(left), Int(right) | Long(right)) => left.total_cmp(&(right as f64)),
            (Double(left), Double(right)) => left.total_cmp(&right),
            _ => Ordering::Less,
        })
    }

    /// Two texts are ordered as numbers.
    fn order(self, other: Self, test: Test) -> Option<Value<'static>> {
        Some(Value::Truth(test(match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Some(Value::Null),
            (Self::Text(left), Self::Text(_)) => Self::Double(number::double(left)?).compare(other),
            _ => self.compare(other),
        }?)))
    }
}

/// OR if `decisive` is true, and else AND. Stops at the first value that decides.
fn combine<'a>(
    decisive: bool,
    values: impl Iterator<Item = Option<Value<'a>>>,
) -> Option<Value<'a>> {
    let mut outcome = Value::Truth(!decisive);
    for value in values {
        match value? {
            Value::Truth(truth) if truth == decisive => return value,
            Value::Truth(_) => {}
            _ => outcome = Value::Null,
        }
    }
    Some(outcome)
}

impl Expression {
    /// `None` if a property cannot be converted, which rejects the message whatever surrounds it.
    pub fn evaluate<'a, 'b: 'a>(
        &'a self,
        property: &impl Fn(&str) -> Option<&'b str>,
    ) -> Option<Value<'a>> {
        use Value::{Double, Int, Long, Null, Text, Truth};
        let of = |part: &'a Self| part.evaluate(property);
        let order = |left, right, test| match left {
            Null => Some(Null),
            _ => Value::order(left, of(right)?, test),
        };
        Some(match self {
            Self::Constant(value) => *value,
            Self::Text(text) => Text(text),
            Self::Property(name) => property(name).map_or(Null, Text),
            Self::Bare(name) => property(name).map_or(Null, |_| Truth(false)),
            Self::Negative(part) => match of(part)? {
                Int(number) => Int(-number),
                Long(number) => Long(-number),
                Double(number) => Double(-number),
                _ => Null,
            },
            Self::Not(part) => match of(part)? {
                Truth(truth) => Truth(!truth),
                _ => Null,
            },
            Self::All(parts) => combine(false, parts.iter().map(of))?,
            Self::Any(parts) => combine(true, parts.iter().map(of))?,
            Self::Equal(sides) => match (of(&sides[0])?, of(&sides[1])?) {
                (Null, Null) => Truth(true),
                (Null, _) => Null,
                (_, Null) => Truth(false),
                (left, right) => Truth(left.compare(right)?.is_eq()),
            },
            Self::Order(sides, test) => order(of(&sides[0])?, &sides[1], *test)?,
            Self::Between(parts) => {
                let (subject, tests) = (of(&parts[0])?, [Ordering::is_ge as Test, Ordering::is_le]);
                let bounds = parts[1..].iter().zip(tests);
                combine(false, bounds.map(|(bound, test)| order(subject, bound, test)))?
            }
            Self::In(name, list) => property(name).map_or(Null, |it| Truth(list.contains(it))),
            Self::Search(_, _, sought) if sought.is_empty() => Truth(false),
            Self::Search(part, test, sought) => {
                Truth(matches!(of(part)?, Text(text) if test(text, sought)))
            }
        })
    }

    pub fn depth(&self) -> usize {
        let parts: &[Self] = match self {
            Self::Negative(part) | Self::Not(part) | Self::Search(part, ..) => {
                std::slice::from_ref(part)
            }
            Self::All(parts) | Self::Any(parts) => parts,
            Self::Equal(parts) | Self::Order(parts, _) => &parts[..],
            Self::Between(parts) => &parts[..],
            _ => return 0,
        };
        1 + parts.iter().map(Self::depth).max().unwrap_or(0)
    }
}
