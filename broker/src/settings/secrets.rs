//! Spots secrets where they do not belong, so that they are refused without being repeated.

const WORDS: [&str; 4] = ["password", "secret", "jaas", "keystore.key"];

/// What can be shown of `NAME=VALUE`, if it gives a secret. The `=` may have been mistyped.
pub fn name_of_secret(setting: &str) -> Option<&str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let name = setting.trim_start().split(|c| !is_in_name(c)).next()?;
    let lower = name.to_ascii_lowercase().replace(['_', '-'], ".");
    let ends = WORDS.map(|word| lower.find(word).map(|start| start + word.len()));
    match ends.into_iter().flatten().max() {
        Some(end) if !setting.trim_start()[name.len()..].starts_with('=') => Some(&name[..end]),
        Some(_) => Some(name),
        None => holds_key(setting).then_some(name),
    }
}

pub fn holds_key(text: &str) -> bool {
    text.contains("PRIVATE KEY-----")
}

/// Whether an address has more than a host and a port: `USER:PASSWORD@`, or a query.
pub fn may_hold_credentials(address: &str) -> bool {
    address.contains(['@', '?'])
}
