//! Turns the cluster's text and our numbers into something that is safe and easy to read.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Spells out whatever could move the cursor, reorder the line or hide in it, as in `\u{202e}`.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    replace_unprintable(text, |c, out| out.extend(c.escape_default()))
}

/// The same for one line of compact JSON, whose value stays as it is.
pub(crate) fn escape_json(json: &str) -> Cow<'_, str> {
    replace_unprintable(json, |c, out| match c {
        // JSON has a raw tab only between its tokens.
        '\t' => out.push(c),
        _ => (c.encode_utf16(&mut [0; 2]).iter()).for_each(|unit| _ = write!(out, "\\u{unit:04x}")),
    })
}

fn replace_unprintable(text: &str, spell: impl Fn(char, &mut String)) -> Cow<'_, str> {
    if text.chars().all(is_printable) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match is_printable(c) {
            true => out.push(c),
            false => spell(c, &mut out),
        }
    }
    out.into()
}

fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        return !c.is_ascii_control();
    }
    // Only `escape_debug` gives access to std's table. It passes an accent once a letter has come.
    String::from_iter(['a', c]).escape_debug().count() == 2
}

/// Cuts the middle out of text that is wider than `width` cells. Generated names and paths tend to
/// differ at their ends.
pub(crate) fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else {
        return "".into();
    };
    let head = bytes_within(text.chars(), room / 2);
    let tail = bytes_within(text[head..].chars().rev(), room - room / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// Breaks text into lines of at most `width` cells, after a space or a dot where there is one.
pub(crate) fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while let Some(first) = text.chars().next() {
        let mut end = bytes_within(text.chars(), width).max(first.len_utf8());
        if end < text.len() {
            end = text[..end].rfind([' ', '.']).map_or(end, |at| at + 1);
        }
        let line;
        (line, text) = text.split_at(end);
        lines.push(line);
    }
    lines
}

/// The length in bytes of as many of these characters as fit in `width` cells.
fn bytes_within(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fitting = chars.take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    fitting.map(char::len_utf8).sum()
}

/// Such as `512 B` or `1.4 MB`.
pub(crate) fn bytes(count: f64) -> String {
    let (mut scaled, mut unit) = (count, "B");
    for larger in ["kB", "MB", "GB", "TB"] {
        if scaled >= 999.5 {
            (scaled, unit) = (scaled / 1000.0, larger);
        }
    }
    let decimals = usize::from(unit != "B" && scaled < 99.95);
    format!("{scaled:.decimals$} {unit}")
}

/// A number of changes a second, with enough decimals to show one change a minute.
pub(crate) fn rate(per_second: f64) -> String {
    let decimals = match per_second {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{per_second:.decimals$}")
}

/// Such as `1 object` or `3 objects`.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Prints rows in columns. The first `texts` columns are aligned left, and the rest, numbers, right.
pub(crate) fn table(out: &mut impl Write, texts: usize, rows: &[Vec<String>]) -> io::Result<()> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }
    for row in rows {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                let padding = " ".repeat(width - cell.width());
                match column < texts {
                    true => format!("{cell}{padding}"),
                    false => format!("{padding}{cell}"),
                }
            });
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\u{9b}\u{202e}\u{2028}\u{200b}\u{e0041}\n";

    #[test]
    fn only_what_could_deceive_is_escaped() {
        assert!(escape(HOSTILE).bytes().all(|byte| byte.is_ascii_graphic()));
        let harmless = "grüße e\u{301} 日本 [\"a\\b\"]";
        assert_eq!(escape(harmless), harmless);
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let json = serde_json::to_string(HOSTILE).unwrap();
        let escaped = escape_json(&json);
        assert!(escaped.is_ascii());
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), HOSTILE);
    }

    #[test]
    fn text_is_fitted_to_any_width() {
        let text = "data[\"日本語\"].e\u{301} and more";
        for width in 0..30 {
            assert!(shorten(text, width).width() <= width);
            let lines = wrap(text, width);
            assert!(lines.iter().all(|line| line.width() <= width.max(2)));
            assert_eq!(lines.concat(), text);
        }
        assert_eq!(shorten("checkout-7d9f-abcde", 11), "check…abcde");
    }

    #[test]
    fn sizes_round_into_the_next_unit() {
        let sizes = [0.0, 999.0, 999.6, 99_960.0, 1_400_000.0].map(bytes);
        assert_eq!(sizes, ["0 B", "999 B", "1.0 kB", "100 kB", "1.4 MB"]);
    }
}
