//! SQL92's grammar, loosest first: OR, AND, equality, other comparisons, and prefixes such as NOT.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::expression::{Expression, Test, Value};
use super::token::{self, Token};
use super::{FilterError, MAX_DEPTH};

type Parsed<T = Expression> = Result<T, FilterError>;

struct Parser<'a> {
    text: &'a str,
    /// It is read no further than `token`, as a mistake beyond an expression's end is none.
    rest: &'a str,
    token: Token<'a>,
    token_start: usize,
    depth: usize,
}

pub fn parse(text: &str, must_end: bool) -> Parsed {
    let mut parser = Parser { text, rest: text, token: Token::End, token_start: 0, depth: 0 };
    parser.advance()?;
    let expression = parser.any()?;
    if must_end && parser.token != Token::End {
        return parser.expected("an operator or the end");
    }
    parser.condition(expression)
}

fn not(expression: Expression) -> Expression {
    Expression::Not(expression.into())
}

fn shallow(expression: Expression) -> Parsed {
    if expression.depth() > MAX_DEPTH { Err(FilterError::TooDeep) } else { Ok(expression) }
}

impl Parser<'_> {
    fn fail<T>(&self, cause: impl ToString) -> Parsed<T> {
        let position = self.text[..self.token_start].chars().count() + 1;
        Err(FilterError::Invalid { position, cause: cause.to_string() })
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let token = &self.text[self.token_start..self.text.len() - self.rest.len()];
        self.fail(match &token[..token.floor_char_boundary(40)] {
            "" => format!("expected {what}, but it ends"),
            found => format!("expected {what}, not {found:?}"),
        })
    }

    fn advance(&mut self) -> Parsed<()> {
        let rest = token::skip_blanks(self.rest);
        self.token_start = self.text.len() - rest.len();
        let (token, length) = token::take(rest).or_else(|cause| self.fail(cause))?;
        (self.token, self.rest) = (token, &rest[length..]);
        Ok(())
    }

    fn accept(&mut self, fixed: &'static str) -> Parsed<bool> {
        if self.token == Token::Fixed(fixed) { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn expect(&mut self, fixed: &'static str) -> Parsed<()> {
        if self.accept(fixed)? { Ok(()) } else { self.expected(fixed) }
    }

    fn condition(&self, expression: Expression) -> Parsed {
        match expression {
            Expression::Property(name) => Ok(Expression::Bare(name)),
            Expression::Constant(Value::Int(_) | Value::Long(_) | Value::Double(_))
            | Expression::Text(_)
            | Expression::Negative(_) => self.fail("a number or text is not a condition"),
            condition => Ok(condition),
        }
    }

    fn ordered(&self, expression: Expression) -> Parsed {
        match expression {
            Expression::Constant(Value::Int(_) | Value::Long(_) | Value::Double(_))
            | Expression::Property(_)
            | Expression::Negative(_) => Ok(expression),
            _ => self.fail("<, <=, >, >= and BETWEEN compare only numbers and properties"),
        }
    }

    fn chain(
        &mut self,
        joint: &'static str,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let first = part(self)?;
        if self.token != Token::Fixed(joint) {
            return Ok(first);
        }
        let mut parts = vec![self.condition(first)?];
        while self.accept(joint)? {
            let next = part(self)?;
            parts.push(self.condition(next)?);
        }
        Ok(join(parts))
    }

    fn any(&mut self) -> Parsed {
        self.chain("OR", |it| it.chain("AND", Self::equality, Expression::All), Expression::Any)
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        while let Token::Fixed(operator @ ("=" | "<>" | "IS")) = self.token {
            self.advance()?;
            let is_negated = operator == "<>" || operator == "IS" && self.accept("NOT")?;
            let right = if operator == "IS" {
                self.expect("NULL")?;
                Expression::Constant(Value::Null)
            } else {
                let right = self.comparison()?;
                self.check_equality(&left, &right)?;
                right
            };
            let equal = Expression::Equal([left, right].into());
            left = shallow(if is_negated { not(equal) } else { equal })?;
        }
        Ok(left)
    }

    fn check_equality(&self, left: &Expression, right: &Expression) -> Parsed<()> {
        use Expression::{Constant, Text};
        match (left, right) {
            (Constant(Value::Null), _) | (_, Constant(Value::Null)) => {
                self.fail("NULL cannot be compared; use IS NULL or IS NOT NULL")
            }
            (Constant(Value::Truth(_)), Constant(Value::Truth(_))) => Ok(()),
            (Constant(Value::Truth(_)), Constant(_) | Text(_)) => {
                self.fail("TRUE and FALSE cannot be compared with a number or text")
            }
            _ => Ok(()),
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let is_negated = self.accept("NOT")?;
            let operator = if let Token::Fixed(operator) = self.token { operator } else { "" };
            let negate = |it| if is_negated { not(it) } else { it };
            left = shallow(match (operator, is_negated) {
                ("<", false) => self.order(left, Ordering::is_lt)?,
                ("<=", false) => self.order(left, Ordering::is_le)?,
                (">", false) => self.order(left, Ordering::is_gt)?,
                (">=", false) => self.order(left, Ordering::is_ge)?,
                ("BETWEEN", _) => negate(self.between(left, is_negated)?),
                ("IN", _) => negate(self.list(left)?),
                // Of a missing property, these are false with NOT and without.
                ("CONTAINS", false) => self.search(left, |a, b| a.contains(b))?,
                ("CONTAINS", true) => self.search(left, |a, b| !a.contains(b))?,
                ("STARTSWITH", false) => self.search(left, |a, b| a.starts_with(b))?,
                ("STARTSWITH", true) => self.search(left, |a, b| !a.starts_with(b))?,
                ("ENDSWITH", false) => self.search(left, |a, b| a.ends_with(b))?,
                ("ENDSWITH", true) => self.search(left, |a, b| !a.ends_with(b))?,
                (_, true) => return self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"),
                (_, false) => return Ok(left),
            })?;
        }
    }

    /// The one after the current token.
    fn operand(&mut self) -> Parsed {
        self.advance()?;
        let operand = self.unary()?;
        self.ordered(operand)
    }

    fn order(&mut self, left: Expression, test: Test) -> Parsed {
        Ok(Expression::Order([self.ordered(left)?, self.operand()?].into(), test))
    }

    fn between(&mut self, subject: Expression, is_negated: bool) -> Parsed {
        let (subject, low) = (self.ordered(subject)?, self.operand()?);
        if self.token != Token::Fixed("AND") {
            return self.expected("AND");
        }
        let high = self.operand()?;
        if let (Expression::Constant(low), Expression::Constant(high)) = (&low, &high)
            && !is_negated
            && low.compare(*high) == Some(Ordering::Greater)
        {
            return self.fail("the first bound of BETWEEN is above the second");
        }
        Ok(Expression::Between([subject, low, high].into()))
    }

    fn list(&mut self, subject: Expression) -> Parsed {
        let Expression::Property(name) = subject else {
            return self.fail("IN needs a property on its left");
        };
        self.advance()?;
        self.expect("(")?;
        let mut list = BTreeSet::from([self.text()?]);
        while self.accept(",")? {
            list.insert(self.text()?);
        }
        self.expect(")")?;
        Ok(Expression::In(name, list))
    }

    fn search(&mut self, subject: Expression, test: fn(&str, &str) -> bool) -> Parsed {
        self.advance()?;
        Ok(Expression::Search(subject.into(), test, self.text()?))
    }

    fn text(&mut self) -> Parsed<String> {
        let Token::Text(text) = self.token else { return self.expected("text in quotes") };
        self.advance()?;
        Ok(text.replace("''", "'"))
    }

    fn unary(&mut self) -> Parsed {
        let Token::Fixed(prefix @ ("+" | "-" | "NOT" | "(")) = self.token else {
            return self.leaf();
        };
        if self.depth == MAX_DEPTH {
            return Err(FilterError::TooDeep);
        }
        self.advance()?;
        self.depth += 1;
        let inner = if prefix == "(" { self.any()? } else { self.unary()? };
        self.depth -= 1;
        match prefix {
            "(" => self.expect(")").map(|()| inner),
            "-" => Ok(Expression::Negative(inner.into())),
            "NOT" => self.condition(inner).map(not),
            _ => Ok(inner),
        }
    }

    fn leaf(&mut self) -> Parsed {
        let leaf = match self.token {
            Token::Text(_) => return self.text().map(Expression::Text),
            Token::Name(name) => Expression::Property(name.to_owned()),
            Token::Fixed("TRUE") => Expression::Constant(Value::Truth(true)),
            Token::Fixed("FALSE") => Expression::Constant(Value::Truth(false)),
            Token::Fixed("NULL") => Expression::Constant(Value::Null),
            Token::Integer(digits) => Expression::Constant(match digits.parse::<i64>() {
                Ok(number) if number <= i32::MAX.into() => Value::Int(number),
                Ok(number) => Value::Long(number),
                Err(_) => return self.fail("the integer does not fit in 64 bits"),
            }),
            Token::Float(digits) => match digits.parse::<f64>() {
                Ok(0.0) => return self.fail("a decimal cannot be zero; write 0"),
                Ok(number) if number.is_finite() => Expression::Constant(Value::Double(number)),
                _ => return self.fail("the decimal is too large"),
            },
            Token::Fixed(_) | Token::End => return self.expected("a property or a value"),
        };
        self.advance()?;
        Ok(leaf)
    }
}
