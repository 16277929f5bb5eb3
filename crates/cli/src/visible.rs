//! Text that a person decides on. Every character of it can be seen, and none moves another.

use std::fmt::Write;

/// A longer run could push text off the screen.
const SPACES_IN_A_ROW: usize = 32;

/// The same JSON value on one line. It is not parsed, so numbers keep their digits and keys their order.
pub fn json(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let (mut is_in_string, mut is_escaped, mut spaces) = (false, false, 0);
    for character in text.chars() {
        spaces = if character == ' ' { spaces + 1 } else { 0 };
        if !is_in_string && character.is_ascii_whitespace() {
            continue;
        }
        if is_hidden(character) || spaces > SPACES_IN_A_ROW {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(character);
        }
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
    }
    shown
}

/// The text as a JSON string.
pub fn quoted(text: &str) -> String {
    json(&serde_json::Value::from(text).to_string())
}

/// As much of the text as a table's cell of this width holds.
pub fn start(text: &str, width: usize) -> String {
    let shown = line(text);
    match shown.chars().count() {
        0 => "-".into(),
        count if count <= width => shown,
        _ => shown.chars().take(width - 1).chain(['…']).collect(),
    }
}

/// One line of a command or a file. What cannot be seen is written as `\u{HEX}`, and long padding as its length.
pub fn line(text: &str) -> String {
    let is_blank = |character: char| matches!(character, ' ' | '\t');
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let blanks = rest.len() - rest.trim_start_matches(is_blank).len();
        let (piece, after) = rest.split_at(blanks.max(character.len_utf8()));
        let _ = if blanks + 3 * piece.matches('\t').count() > SPACES_IN_A_ROW {
            write!(shown, " <{blanks} blanks> ")
        } else if blanks == 0 && is_hidden(character) {
            write!(shown, "{}", character.escape_unicode())
        } else {
            shown.write_str(piece)
        };
        rest = after;
    }
    shown
}

/// One word that a shell reads as `text`.
pub fn shell_word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:@".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        text.into()
    } else if text.contains(is_hidden) {
        format!("$'{}'", text.as_bytes().escape_ascii())
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn is_hidden(character: char) -> bool {
    match character {
        ' '..='~' => false,
        // Letters, marks and symbols that are drawn as nothing.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' => true,
        '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0000}'..='\u{e0fff}' => true,
        // This escapes controls, format characters, separators and what is unassigned. After a letter, it
        // leaves combining marks alone.
        _ => String::from_iter(['a', character]).escape_debug().count() > 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_loses_its_padding_and_keeps_its_digits_and_its_scripts() {
        let text = "{ \"a b\\\\\" :\n\n\t123456789012345678901234567890.10, \"\\\" \": \"é हिंदी 注文 🚀\" }";
        assert_eq!(json(text), r#"{"a b\\":123456789012345678901234567890.10,"\" ":"é हिंदी 注文 🚀"}"#);
    }

    #[test]
    fn what_cannot_be_seen_is_escaped_and_means_the_same() {
        let hidden = "\x1b\r\x7f\u{9b}\u{a0}\u{ad}\u{61c}\u{200b}\u{200f}\u{2028}\u{202e}\u{2066}\u{3164}\u{fe0f}\
                      \u{feff}\u{e0041}\u{e0100}";
        let text = format!("{hidden}{}", " ".repeat(100));
        let shown = quoted(&text);
        assert!(shown.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{shown:?}");
        assert_eq!(shown.matches(' ').count(), SPACES_IN_A_ROW);
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }

    #[test]
    fn a_line_keeps_its_quotes_and_hides_nothing() {
        assert_eq!(line("\techo \"é\" \\n\r\x1b[K\u{202e}"), "\techo \"é\" \\n\\u{d}\\u{1b}[K\\u{202e}");
        assert_eq!(line(&format!("ls{}; rm x", " \t".repeat(50))), "ls <100 blanks> ; rm x");
    }

    #[test]
    fn a_shell_word_is_quoted_where_need_be() {
        let words = ["ses_1", "it's $x", "'\u{202e}"].map(shell_word);
        assert_eq!(words, ["ses_1", r"'it'\''s $x'", r"$'\'\xe2\x80\xae'"]);
    }
}
