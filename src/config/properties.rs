//! Reads a Java properties file, such as RocketMQ's `broker.conf`.

use super::file::Entry;

/// Fails with a line number and the reason. Comments may be in any encoding.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Entry>, (usize, &'static str)> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let mut entries = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut last) = (first.to_owned(), first);
        while last.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            whole.pop();
            last = lines.next().unwrap_or_default().1;
            whole += last;
        }
        if whole.contains([char::REPLACEMENT_CHARACTER, '\0']) {
            return Err((line, "this is not UTF-8 text; save the file as UTF-8"));
        }
        let key_end = whole.find(|it: char| "=:".contains(it) || it.is_whitespace());
        let (key, rest) = whole.split_at(key_end.unwrap_or(whole.len()));
        let value = rest.trim_start();
        let value = value.strip_prefix(['=', ':']).unwrap_or(value).trim_start();
        let value = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value);
        let text = unescape(value).ok_or((line, "\\u needs the four hex digits of a character"))?;
        entries.push(Entry { key: key.to_owned(), text, is_list: false, line });
    }
    Ok(entries)
}

fn unescape(mut rest: &str) -> Option<String> {
    let mut text = String::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        text += plain;
        let (meant, length) = match escaped.chars().next().unwrap_or_default() {
            'u' => (char::from_u32(u32::from_str_radix(escaped.get(1..5)?, 16).ok()?)?, 5),
            't' => ('\t', 1),
            'n' => ('\n', 1),
            'r' => ('\r', 1),
            'f' => ('\x0c', 1),
            other => (other, other.len_utf8()),
        };
        text.push(meant);
        rest = escaped.get(length..).unwrap_or_default();
    }
    Some(text + rest)
}

/// A line that Java reads back as this key and value.
pub(super) fn line(key: &str, value: &str) -> String {
    format!("{key}={}\n", value.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r"))
}
