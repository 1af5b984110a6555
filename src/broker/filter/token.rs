//! Cuts SQL92 into tokens, always taking the longest that fits.

const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];
const KEYWORDS: [&str; 12] = [
    "NOT",
    "AND",
    "OR",
    "BETWEEN",
    "IN",
    "TRUE",
    "FALSE",
    "NULL",
    "IS",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A symbol, or a keyword in capitals.
    Fixed(&'static str),
    Name(&'a str),
    Integer(&'a str),
    Float(&'a str),
    /// Without its outer quotes.
    Text(&'a str),
    End,
}

/// Drops spaces and comments. A `--` comment needs its line end.
pub fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let line = text.strip_prefix("--").and_then(|rest| rest.split_once(['\n', '\r']));
        match line.or_else(|| text.strip_prefix("/*")?.split_once("*/")) {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

/// The token that `text` begins with and its length, or else what is wrong.
pub fn take(text: &str) -> Result<(Token<'_>, usize), String> {
    let Some(first) = text.chars().next() else { return Ok((Token::End, 0)) };
    if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
        return Ok((Token::Fixed(symbol), symbol.len()));
    }
    match first {
        '\'' => quoted(text).ok_or_else(|| "the quote is never closed".to_owned()),
        'a'..='z' | 'A'..='Z' | '_' | '$' => {
            let is_other = |it: char| !it.is_ascii_alphanumeric() && it != '_' && it != '$';
            let word = &text[..text.find(is_other).unwrap_or(text.len())];
            let keyword = KEYWORDS.into_iter().find(|it| it.eq_ignore_ascii_case(word));
            Ok((keyword.map_or(Token::Name(word), Token::Fixed), word.len()))
        }
        '!' => Err("'!' is not allowed; use <> or NOT".to_owned()),
        '"' => Err("text goes in single quotes".to_owned()),
        _ => number(text).ok_or_else(|| format!("{first:?} is not allowed here")),
    }
}

fn quoted(text: &str) -> Option<(Token<'_>, usize)> {
    let (mut end, mut from) = (None, 1);
    while let Some(quote) = text[from..].find('\'').map(|at| from + at) {
        end = Some(quote);
        if !text[quote + 1..].starts_with('\'') {
            break;
        }
        from = quote + 2;
    }
    end.map(|end| (Token::Text(&text[1..end]), end + 1))
}

fn number(text: &str) -> Option<(Token<'_>, usize)> {
    let digits = |from: usize| text.bytes().skip(from).take_while(u8::is_ascii_digit).count();
    let has = |at: usize, any: &[u8]| text.as_bytes().get(at).is_some_and(|it| any.contains(it));
    let whole = digits(0);
    let mut end = if has(whole, b".") { whole + 1 + digits(whole + 1) } else { whole };
    if whole == 0 && end <= 1 {
        return None;
    }
    let exponent = end + 1 + usize::from(has(end + 1, b"+-"));
    if has(end, b"eE") && digits(exponent) > 0 {
        end = exponent + digits(exponent);
    }
    Some(match text.as_bytes()[0] {
        _ if end > whole => (Token::Float(&text[..end]), end),
        b'0' => (Token::Integer("0"), 1),
        _ => (Token::Integer(&text[..whole]), whole + usize::from(has(whole, b"lL"))),
    })
}
