//! Output that is safe for terminals and pipes.

use std::io::{self, ErrorKind, Write};

use serde::Serialize;

pub const DRY_RUN_NOTE: &str = "This was a dry run: nothing has changed.\n";

/// Whether it would move the cursor, start an escape sequence or reorder text.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that a terminal would act on.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Like [`escape`], but keeps line feeds.
pub fn escape_lines(text: &str) -> String {
    text.split('\n').map(escape).collect::<Vec<_>>().join("\n")
}

/// Like [`escape`], with `\xff` for each byte that is not UTF-8.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let spell = |chunk: std::str::Utf8Chunk<'_>| {
        escape(chunk.valid()) + &chunk.invalid().escape_ascii().to_string()
    };
    bytes.utf8_chunks().map(spell).collect()
}

/// One line of JSON. It also escapes the active characters that JSON allows raw.
pub fn json_line(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if is_active(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    Ok(line + "\n")
}

/// Tells the user something on standard error, if that is open.
pub fn note(text: &str) {
    writeln!(io::stderr(), "{}", escape(text)).ok();
}

pub fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.to_owned()
}

pub fn cell(value: Option<impl ToString>) -> String {
    or_dash(&value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn listed(numbers: &[i32]) -> String {
    or_dash(&numbers.iter().map(i32::to_string).collect::<Vec<_>>().join(","))
}

pub fn rounded_size(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}

/// Writes to standard output. A reader that left early, as `head` does, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(io::Error::new(error.kind(), format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Lines up rows in columns, escaping every cell.
pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escape(&cell))).collect();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; COLUMNS]| {
        // `format!` panics on a width above 65,535, which a message can have.
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width - cell.chars().count() + 2)
        };
        let cells = row.iter().zip(widths).map(pad);
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn titled_table<const COLUMNS: usize>(
    titles: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    table([titles.map(String::from)].into_iter().chain(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(escape("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(escape_lines("a\r\nb"), "a\\r\nb");
    }

    #[test]
    fn binary_and_json_are_harmless_too() {
        assert_eq!(escape_bytes(b"a\xff\x9b\0"), r"a\xff\x9b\u{0}");
        assert_eq!(json_line(&"\x1b\x7f\u{9b}é").unwrap(), "\"\\u001b\\u007f\\u009bé\"\n");
    }

    #[test]
    fn columns_line_up() {
        assert_eq!(table([["x".repeat(70_000)]]).len(), 70_001);
        let rows = [["a\t", "b"], ["c", "d"]].map(|row| row.map(String::from));
        assert_eq!(table(rows), "a\\t  b\nc    d\n");
    }
}
