//! Reads a TOML or properties file as a flat list of keys and values.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::error::{SettingError, quote};
use super::source::Source;
use super::units::{MIB, show_size};

const MAX_FILE_BYTES: usize = MIB;

/// Far beyond any real key. A table's name is copied into every key beneath it.
const MAX_KEY_CHARS: usize = 256;

pub(super) struct Entry {
    pub key: String,
    /// The value as it would be typed after `--set`.
    pub text: String,
    pub is_list: bool,
    pub line: usize,
}

/// The file's entries, in the order of its lines.
pub(super) fn read(path: &Path) -> Result<Vec<Entry>, SettingError> {
    let bytes = read_bounded(path)
        .map_err(|cause| SettingError::Unreadable { path: path.to_owned(), cause })?;
    let syntax_error = |line: usize, message: String| {
        SettingError::Syntax(message).at(Source::File { path: path.to_owned(), line })
    };
    if is_properties(path) {
        return super::properties::parse(&bytes)
            .map_err(|(line, why)| syntax_error(line, why.to_owned()));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = Lines::of(&bytes).at(error.valid_up_to());
        syntax_error(line, "this is not UTF-8 text; save the file as UTF-8".to_owned())
    })?;
    let text = text.trim_start_matches('\u{feff}');

    // TOML forbids `flush` beside `flush.async.interval.ms`, as a value cannot also be a table.
    // Our keys are flat, so a second try with them quoted reads what was meant.
    let entries = parse(text).or_else(|_| parse(&quote_bare_keys(text)));
    entries.map_err(|(line, reason)| {
        let written = text.lines().nth(line - 1).unwrap_or_default().trim();
        let lacks_quotes = written.contains('=') && !written.contains(['"', '\'']);
        let hint = if lacks_quotes { " (text, and numbers with units, go in quotes)" } else { "" };
        let is_secret = written.to_ascii_lowercase().contains("password");
        let written = if is_secret { "this line".to_owned() } else { quote(written) };
        syntax_error(line, format!("{written} is not valid TOML: {reason}{hint}"))
    })
}

pub(super) fn is_properties(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["conf", "properties"].iter().any(|known| it.eq_ignore_ascii_case(known)))
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {}", show_size(MAX_FILE_BYTES))));
    }
    Ok(bytes)
}

/// Fails with a line number and the reason.
fn parse(text: &str) -> Result<Vec<Entry>, (usize, String)> {
    let lines = Lines::of(text.as_bytes());
    let table = DeTable::parse(text).map_err(|error| {
        (lines.at(error.span().map_or(0, |span| span.start)), error.message().to_owned())
    })?;
    let mut entries = Vec::new();
    flatten(table.get_ref(), "", &lines, &mut entries);
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

/// The parser bounds the depth of nesting.
fn flatten(table: &DeTable<'_>, prefix: &str, lines: &Lines, entries: &mut Vec<Entry>) {
    for (name, value) in table {
        let key: String =
            prefix.chars().chain(name.get_ref().chars()).take(MAX_KEY_CHARS).collect();
        match value.get_ref() {
            DeValue::Table(inner) => flatten(inner, &format!("{key}."), lines, entries),
            leaf => entries.push(Entry {
                key,
                text: spell(leaf),
                is_list: leaf.is_array(),
                line: lines.at(value.span().start),
            }),
        }
    }
}

fn spell(value: &DeValue<'_>) -> String {
    match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(integer) => i128::from_str_radix(integer.as_str(), integer.radix())
            .map_or_else(|_| integer.to_string(), |number| number.to_string()),
        DeValue::Float(float) => float.as_str().to_owned(),
        DeValue::Boolean(boolean) => boolean.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            items.iter().map(|item| spell(item.get_ref())).collect::<Vec<_>>().join(",")
        }
        DeValue::Table(_) => "{...}".to_owned(),
    }
}

fn quote_bare_keys(text: &str) -> String {
    let is_bare = |key: &str| key.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    text.split_inclusive('\n')
        .map(|line| match line.split_once('=') {
            Some((key, value)) if is_bare(key.trim()) => format!("\"{}\" ={value}", key.trim()),
            _ => line.to_owned(),
        })
        .collect()
}

/// The positions of a text's line feeds.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &[u8]) -> Self {
        Self((0..text.len()).filter(|position| text[*position] == b'\n').collect())
    }

    /// The line, from 1, that holds `position`.
    fn at(&self, position: usize) -> usize {
        self.0.partition_point(|line_feed| *line_feed < position) + 1
    }
}
