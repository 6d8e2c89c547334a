//! Spots secrets where they do not belong, so that they are refused without being repeated.

use super::ignored;

const WORDS: [&str; 4] = ["password", "secret", "jaas", "keystore.key"];

/// What can be shown of `NAME=VALUE`, if it gives a secret. The `=` may have been mistyped.
pub fn name_of_secret(setting: &str) -> Option<&str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let name = setting.trim_start().split(|c| !is_in_name(c)).next()?;
    (mentions_secret(name) || holds_key(setting)).then(|| showable(name))
}

/// Whether `text` names a secret or holds a key, so that what stands near it may be one.
pub fn mentions_secret(text: &str) -> bool {
    end_of_word(text).is_some() || holds_key(text)
}

/// A setting's name, without a secret that may have been run into it.
pub fn showable(name: &str) -> &str {
    let is_known = name == "sasl.jaas.config" || ignored::names().any(|known| known == name);
    &name[..end_of_word(name)
        .filter(|_| !is_known)
        .unwrap_or(name.len())]
}

/// The first counts, as a later one may be part of the secret.
fn end_of_word(text: &str) -> Option<usize> {
    let lower = text.to_ascii_lowercase().replace(['_', '-'], ".");
    let ends = WORDS.map(|word| lower.find(word).map(|start| start + word.len()));
    ends.into_iter().flatten().min()
}

pub fn holds_key(text: &str) -> bool {
    text.contains("PRIVATE KEY-----")
}

/// Whether an address has more than a host and a port: `USER:PASSWORD@`, or a query.
pub fn may_hold_credentials(address: &str) -> bool {
    address.contains(['@', '?'])
}
