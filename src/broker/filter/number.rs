//! Reads a property as a number, as Java does.

/// Each script's zero, as Java takes any of their digits for an integer.
const ZEROS: [u32; 37] = [
    0x30, 0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66,
    0xDE6, 0xE50, 0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90,
    0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
];

pub fn integer(text: &str) -> Option<i64> {
    if text.is_ascii() {
        return text.parse().ok();
    }
    let digit = |it: char| {
        ZEROS.iter().find_map(|zero| char::from_digit(u32::from(it).checked_sub(*zero)?, 10))
    };
    text.chars().map(|it| digit(it).unwrap_or(it)).collect::<String>().parse().ok()
}

pub fn double(text: &str) -> Option<f64> {
    let text = super::trim(text);
    let size = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        // Without a sign, so that it sorts last.
        "NaN" => return Some(f64::NAN.abs()),
        "Infinity" => f64::INFINITY,
        digits if digits.starts_with(|it: char| it.is_ascii_digit() || it == '.') => {
            let digits = digits.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(digits);
            match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
                Some(digits) => hexadecimal(digits)?,
                None => digits.parse().ok()?,
            }
        }
        _ => return None,
    };
    Some(if text.starts_with('-') { -size } else { size })
}

/// `1.8p1` is 3.
fn hexadecimal(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok();
    let digits = digits.filter(|_| !whole.starts_with('+') && !fraction.starts_with('+'))?;
    let exponent = exponent.parse::<i32>().ok()?.saturating_sub(4 * fraction.len() as i32);
    let exponent = exponent.clamp(-2000, 2000);
    Some(digits as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}
