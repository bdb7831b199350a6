//! Tells Jinja's tags from the text around them.
//!
//! cloud-init renders the whole document as a template before it parses it. So a tag must stand in
//! the document exactly as the user wrote it, and text that only looks like one must not.

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Tag(&'a str),
    /// A `{` that Jinja would take for the start of a tag, and then fail on or swallow text after.
    FalseStart,
}

pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut done, mut in_raw) = (Vec::new(), 0, false);
    let last_ends = ["}}", "%}", "#}"].map(|end| (end, text.rfind(end)));
    for (start, _) in text.match_indices('{') {
        let (before, rest) = (&text[..start], &text[start + 1..]);
        let Some(kind) = rest.chars().next().and_then(|second| "{%#".find(second)) else {
            continue;
        };
        if start < done {
            continue;
        }
        let inside = rest[1..].trim_start_matches(['-', '+']).trim_start();
        let is_foreign = match kind {
            0 => is_go(inside),
            // A shell's `${#list[@]}`.
            _ => before.ends_with('$'),
        };
        let ends_raw = kind == 1 && inside.starts_with("endraw");
        let (end, last) = last_ends[kind];
        let is_tag = last > Some(start + 1) && if in_raw { ends_raw } else { !is_foreign };
        if in_raw && !is_tag {
            continue;
        }
        pieces.push(Piece::Text(&text[done..start]));
        if is_tag {
            done = start + 4 + rest[1..].find(end).expect("the last end comes later");
            pieces.push(Piece::Tag(&text[start..done]));
            in_raw = kind == 1 && inside.starts_with("raw");
        } else {
            done = start + 1;
            pieces.push(Piece::FalseStart);
        }
    }
    pieces.push(Piece::Text(&text[done..]));
    pieces
}

/// Whether what follows a `{{` is from a Go template, such as `.Name`, `json .State` or `end`.
fn is_go(inside: &str) -> bool {
    const KEYWORDS: [&str; 7] = ["if", "else", "end", "range", "with", "define", "template"];
    let (word, rest) =
        inside.split_at(inside.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(0));
    let is_argument = |text: &str| text.starts_with(['.', '$', '{', '"']);
    match word {
        "" => inside.starts_with(['.', '$', '{']),
        _ if KEYWORDS.contains(&word) => rest.starts_with([' ', '}', '-']),
        _ => rest.starts_with(' ') && is_argument(rest.trim_start()),
    }
}

impl Piece<'_> {
    /// Whether Jinja would remove white space beside it, and so join lines of the document.
    pub fn trims(&self) -> bool {
        let Self::Tag(tag) = self else { return false };
        !tag.starts_with("{{") || tag.starts_with("{{-") || tag.ends_with("-}}")
    }
}

/// Removes the white space that Jinja would, if it could see it. cloud-init sets `trim_blocks`.
pub fn trimmed<'a>(mut text: &'a str, before: Option<&Piece>, after: Option<&Piece>) -> &'a str {
    if let Some(Piece::Tag(tag)) = before {
        let opens_raw = tag.trim_matches(['{', '%', '}', '-', '+', ' ']) == "raw";
        if tag[..tag.len() - 2].ends_with('-') {
            text = text.trim_start();
        } else if !tag.starts_with("{{") && !opens_raw {
            text = text.strip_prefix('\n').unwrap_or(text);
        }
    }
    match after {
        Some(Piece::Tag(tag)) if tag[2..].starts_with('-') => text.trim_end(),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tags in angle brackets, and a false start as `!`.
    fn marked(text: &str) -> String {
        let mark = |piece| match piece {
            Piece::Text(text) => text.into(),
            Piece::Tag(tag) => format!("<{tag}>"),
            Piece::FalseStart => "!".into(),
        };
        pieces(text).into_iter().map(mark).collect()
    }

    #[test]
    fn tags_are_told_from_what_only_looks_like_them() {
        for (text, expected) in [
            ("a {{ b }} {% if c %}{# d #} {e}", "a <{{ b }}> <{% if c %}><{# d #}> {e}"),
            ("${#a[@]} ${#b} #}", "$!#a[@]} $!#b} #}"),
            ("{{.Id}} {{- .A }} {{ b }}", "!{.Id}} !{- .A }} <{{ b }}>"),
            ("{{ $a }}{{json .B}}{{end}}{{ c | d }}", "!{ $a }}!{json .B}}!{end}}<{{ c | d }}>"),
            ("}} {{ {%} {#", "}} !{ !%} !#"),
            ("{% raw %}${#a} {{ b }}{% endraw %}", "<{% raw %}>${#a} {{ b }}<{% endraw %}>"),
        ] {
            assert_eq!(marked(text), expected);
        }
    }
}
