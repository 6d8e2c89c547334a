//! Java's properties format, in which `server.properties` is written.

/// One `name=value`, with its escapes undone.
#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    /// The line on which it begins, from 1.
    pub line: usize,
    pub name: String,
    pub value: String,
}

pub fn parse(text: &str) -> Vec<Property> {
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']);
    let mut lines = (1..).zip(lines.map(|line| line.trim_start_matches(is_blank)));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut last) = (first.to_owned(), first);
        while (last.len() - last.trim_end_matches('\\').len()) % 2 == 1 {
            whole.pop();
            last = lines.next().map_or("", |(_, next)| next);
            whole.push_str(last);
        }
        if whole.is_empty() {
            continue;
        }
        let (name, value) = split(&whole);
        properties.push(Property {
            line,
            name: unescape(name),
            value: unescape(value).trim_matches(is_blank).to_owned(),
        });
    }
    properties
}

/// Joining files leaves byte-order marks inside, and DOS ends a file with Ctrl-Z.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|c| {
        let ends_name = !is_escaped && (matches!(c, '=' | ':') || is_blank(c));
        is_escaped = !is_escaped && c == '\\';
        ends_name
    });
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(mut text: &str) -> String {
    // `\u` gives UTF-16 units, which may come in pairs.
    let mut units = Vec::new();
    while let Some((plain, escaped)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let mut chars = escaped.chars();
        let letter = chars.next();
        text = chars.as_str();
        let digits = text.get(..4).filter(|digits| !digits.starts_with('+'));
        let unit = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
        match (letter, unit) {
            (Some('u'), Some(unit)) => {
                units.push(unit);
                text = &text[4..];
            }
            (Some('t'), _) => units.push(b'\t'.into()),
            (Some('n'), _) => units.push(b'\n'.into()),
            (Some('r'), _) => units.push(b'\r'.into()),
            (Some('f'), _) => units.push(0x0c),
            (Some(other), _) => units.extend_from_slice(other.encode_utf16(&mut [0; 2])),
            (None, _) => {}
        }
    }
    units.extend(text.encode_utf16());
    String::from_utf16_lossy(&units)
}
