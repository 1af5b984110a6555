use super::*;

fn property(name: &str) -> Option<&'static str> {
    let known = [("a", "3"), ("half", "1.5"), ("TAGS", "TagA"), ("flag", "TRUE"), ("q", "it's")];
    known.into_iter().find(|(known, _)| *known == name).map(|(_, value)| value)
}

#[test]
fn tags_match_exactly() {
    for (text, expected) in [("*", true), ("", true), ("B || TagA ", true), ("taga", false)] {
        assert_eq!(Filter::tags(text).unwrap().matches(property), expected, "{text}");
    }
    assert!(!Filter::tags("TagA").unwrap().matches(|_| None));
    assert_eq!(Filter::tags("||").unwrap_err(), FilterError::NoTag);
}

#[test]
fn sql_has_three_values_and_converts_properties() {
    for (text, expected) in [
        ("a between 0 and 3 AND TAGS in ('TagA', 'TagB')", true),
        ("half > 1.0 and half < a and flag = true and q = 'it''s'", true),
        ("half > 1 or true", false),
        ("not (none = 1)", false),
        ("none = 1 or none is null", true),
        ("none not contains 'x'", false),
        ("a = 3 ignored", true),
    ] {
        assert_eq!(Filter::sql(text).unwrap().matches(property), expected, "{text}");
    }
}

#[test]
fn errors_name_the_cause() {
    for (text, part) in [
        ("a != 1", "character 3: '!' is not allowed"),
        ("a = null", "use IS NULL"),
        ("a > 'x'", "only numbers"),
        ("a between 2 and 1", "first bound"),
        ("a in (1)", "expected text in quotes, not \"1\""),
        ("a like 'x'", "not \"like\""),
        (&"(".repeat(10_000), "nested"),
        (&"not ".repeat(5_000), "nested"),
        (&("a".to_owned() + &"=a".repeat(10_000)), "nested"),
        (&" ".repeat(MAX_BYTES + 1), "longer"),
    ] {
        let message = Filter::strict_sql(text).unwrap_err().to_string();
        assert!(message.contains(part), "{message:?} lacks {part:?}");
    }
    assert!(Filter::sql(&("a=1 or ".repeat(4_000) + "a=3")).unwrap().matches(property));
}

#[test]
fn any_text_is_refused_or_keeps_its_meaning_in_parentheses_and_double_negation() {
    let pieces = "a half none 1 0 2.5 1e 9L 'x' ' '' ( ) , = <> < >= - + -- /* */ . é and or not \
                  is null in between contains true";
    let pieces: Vec<_> = pieces.split(' ').collect();
    let mut accepted = 0;
    for seed in 0..30_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let piece = |_| [pieces[random.usize(..pieces.len())], [" ", " ", ""][random.usize(..3)]];
        let text: String = (0..1 + seed % 7).flat_map(piece).collect();
        let lenient = Filter::sql(&text);
        let Ok(filter) = Filter::strict_sql(&text) else { continue };
        accepted += 1;
        assert_eq!(lenient.unwrap().matches(property), filter.matches(property), "seed {seed}");
        let wrapped = Filter::strict_sql(&format!("NOT NOT ({text})")).unwrap();
        assert_eq!(wrapped.matches(property), filter.matches(property), "seed {seed}: {text}");
    }
    assert!(accepted > 500, "only {accepted} were valid");
}
