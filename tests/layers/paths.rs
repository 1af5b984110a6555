//! Finds the paths that Rust source names, in macros too.

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The length of the comment or literal that `text` begins with.
fn ignored(text: &str) -> Option<usize> {
    let through = |from: usize, end: &str| text[from..].find(end).map(|at| from + at + end.len());
    let raw = text.strip_prefix("br").or(text.strip_prefix('r')).unwrap_or_default();
    let hashes = &raw[..raw.len() - raw.trim_start_matches('#').len()];
    if raw[hashes.len()..].starts_with('"') {
        through(text.len() - raw.len() + hashes.len() + 1, &format!("\"{hashes}"))
    } else if text.starts_with("//") {
        through(0, "\n").or(Some(text.len()))
    } else if text.starts_with("/*") {
        through(0, "*/")
    } else if text.starts_with("'\\") {
        through(3, "'")
    } else if text.starts_with('\'') && text.chars().nth(2) == Some('\'') {
        through(1, "'")
    } else if text.starts_with('"') {
        let mut at = 1;
        while text.as_bytes()[at] != b'"' {
            at += if text.as_bytes()[at] == b'\\' { 2 } else { 1 };
        }
        Some(at + 1)
    } else {
        None
    }
}

/// Words, `::` and single characters.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        if let Some(length) = ignored(text) {
            text = &text[length..];
            continue;
        }
        let token;
        (token, text) = text.split_at(match first {
            _ if is_word(first) => text.find(|it| !is_word(it)).unwrap_or(text.len()),
            _ if text.starts_with("::") => 2,
            _ => first.len_utf8(),
        });
        tokens.extend((!first.is_whitespace()).then_some(token));
    }
    tokens
}

/// Takes a path off `tokens`, and gives one for each leaf of its groups.
fn take_tree<'a>(tokens: &mut &[&'a str], mut path: Vec<&'a str>) -> Vec<Vec<&'a str>> {
    while let Some(&token) = tokens.split_off_first() {
        match token {
            "{" => {
                let mut leaves = Vec::new();
                while let Some(&next) = tokens.first().filter(|it| **it != "}") {
                    match next {
                        "," => *tokens = &tokens[1..],
                        "as" => *tokens = &tokens[2..],
                        _ => leaves.extend(take_tree(tokens, path.clone())),
                    }
                }
                tokens.split_off_first();
                return leaves;
            }
            _ => path.push(token),
        }
        match *tokens {
            ["::", rest @ ..] => *tokens = rest,
            _ => break,
        }
    }
    vec![path]
}

/// Spells a path that begins with `self` or `super` from `crate`.
fn resolve<'a>(path: Vec<&'a str>, module: &[&'a str]) -> Vec<&'a str> {
    let is_relative = matches!(path[0], "self" | "super");
    let mut resolved = if is_relative { [&["crate"], module].concat() } else { Vec::new() };
    for part in path {
        match part {
            "self" => {}
            "super" => _ = resolved.pop_if(|last| *last != "crate"),
            _ => resolved.push(part),
        }
    }
    resolved
}

/// Every path in the file of `module`. A word by itself is one too.
pub fn named_in<'a>(source: &'a str, module: &[&'a str]) -> Vec<Vec<&'a str>> {
    let (tokens, mut paths) = (tokens(source), Vec::new());
    // For each open brace, the module that it begins.
    let (mut rest, mut scopes) = (&tokens[..], Vec::new());
    loop {
        rest = match rest {
            [] => return paths,
            ["mod", name, "{", rest @ ..] => {
                scopes.push(Some(*name));
                rest
            }
            ["{", rest @ ..] => {
                scopes.push(None);
                rest
            }
            ["}", rest @ ..] => {
                scopes.pop();
                rest
            }
            ["pub", "(", _, ")", rest @ ..] => rest,
            ["use" | "as" | "for" | "impl" | "dyn" | "mut", "::", rest @ ..] => rest,
            [word, ..] if word.starts_with(is_word) => {
                let inner = scopes.iter().flatten();
                let module: Vec<_> = module.iter().chain(inner).copied().collect();
                let mut after = rest;
                let leaves = take_tree(&mut after, Vec::new());
                paths.extend(leaves.into_iter().map(|path| resolve(path, &module)));
                after
            }
            [_, rest @ ..] => rest,
        };
    }
}
