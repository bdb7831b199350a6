//! YAML that cloud-init renders as a Jinja template before it parses it.
//!
//! A general writer may fold or escape a string, which breaks `{{ ds["name"] }}` for Jinja, or
//! leave `no` and `0640` bare, which cloud-init's YAML 1.1 reads as a boolean and a number. This
//! one quotes every string, and uses a literal block wherever quoting would need an escape that the
//! block does not. Even within quotes, it escapes nothing inside a Jinja tag.

use std::fmt::Write;

use serde_json::Value;

use crate::jinja::{Piece, pieces, trimmed};

/// A document for a JSON object. Fields that are `null` are left out.
pub fn document(object: &Value) -> String {
    let mut out = String::new();
    node(&mut out, object, 0);
    out.trim_start_matches('\n').to_owned()
}

/// Writes what follows a `key:` or a `-`, up to and including its last line's end.
fn node(out: &mut String, value: &Value, depth: usize) {
    let indent = "  ".repeat(depth);
    match value {
        Value::Object(fields) if fields.values().any(|value| !value.is_null()) => {
            out.push('\n');
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                out.extend([&indent, &self::key(key), ":"]);
                node(out, value, depth + 1);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            out.push('\n');
            for item in items {
                out.extend([&indent, "-"]);
                node(out, item, depth + 1);
            }
        }
        Value::Object(_) => out.push_str(" {}\n"),
        Value::String(text) if suits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { " |2+\n" } else { " |2-\n" });
            out.extend(text.split_terminator('\n').flat_map(|line| [&indent, line, "\n"]));
        }
        Value::String(text) => out.extend([" ", &quoted(text), "\n"]),
        other => out.extend([" ", &other.to_string(), "\n"]),
    }
}

fn key(name: &str) -> String {
    let word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let keyword = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
        .contains(&name.to_ascii_lowercase().as_str());
    if word && !keyword { name.into() } else { quoted(name) }
}

fn suits_a_block(text: &str) -> bool {
    text.contains(['\n', '"', '\\'])
        && !text.trim().is_empty()
        && text.chars().all(|c| c == '\n' || c == '\t' || is_printable(c))
        && !pieces(text).iter().any(|piece| *piece == Piece::FalseStart || piece.trims())
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    let pieces = pieces(text);
    for (index, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Tag(tag) => out.push_str(tag),
            // Jinja does not see it, and YAML puts it back.
            Piece::FalseStart => out.push_str(r"\x7b"),
            Piece::Text(text) => {
                let text = trimmed(text, pieces[..index].last(), pieces.get(index + 1));
                text.chars().for_each(|c| escape(&mut out, c))
            }
        }
    }
    out + "\""
}

fn escape(out: &mut String, c: char) {
    match c {
        '"' | '\\' => out.extend(['\\', c]),
        '\n' => out.push_str(r"\n"),
        c if is_printable(c) => out.push(c),
        c => write!(out, "\\u{:04x}", u32::from(c)).expect("writing to a String cannot fail"),
    }
}

/// The others are forbidden in a YAML file, or would be read as the end of a line.
fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was_written() {
        let pieces = [
            "", "a", " ", "\n", "\t", "\r\n", "\"", "'", "\\", "- ", "#", ": ", "---", "é😀", "\0",
            "\u{2028}", "${#", "{{",
        ];
        let longer = |text: String| pieces.map(|piece| format!("{text}{piece}"));
        for text in longer(String::new()).into_iter().flat_map(longer).flat_map(longer) {
            let value =
                json!({"list": [text, {"nested": text}], text.clone() + "k": 1, "last": text});
            let written = document(&value);
            assert_eq!(serde_saphyr::from_str::<Value>(&written).unwrap(), value, "{written}");
        }
    }

    #[test]
    fn jinja_expressions_stand_in_the_file_unchanged() {
        for expression in [r#"{{ ds.meta_data["name"] }}"#, "openstack:///'{{ instance_id }}'"] {
            let inner = document(&json!({"name": expression}));
            assert!(document(&json!({"content": inner})).contains(expression));
        }
    }

    #[test]
    fn words_that_yaml_1_1_would_misread_are_quoted() {
        assert_eq!(
            document(&json!({"on": "no", "mode": "0640"})),
            "\"on\": \"no\"\nmode: \"0640\"\n"
        );
    }
}
