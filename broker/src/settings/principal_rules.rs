//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex::Regex;

use super::error::Expected;
use super::value::Parsed;

/// The first rule that matches the whole subject gives the name.
#[derive(Clone, Debug)]
pub struct PrincipalRules(Vec<Rule>);

#[derive(Clone, Debug)]
enum Rule {
    Default,
    Replace {
        pattern: Regex,
        replacement: String,
        change_case: fn(&str) -> String,
    },
}

impl PrincipalRules {
    /// A list of `DEFAULT` and `RULE:PATTERN/REPLACEMENT/`, with `L` or `U` after it to change the case.
    pub(super) fn parse(mut text: &str) -> Parsed<Self> {
        let mut rules = Vec::new();
        loop {
            let wanted = "a list of DEFAULT and RULE:PATTERN/REPLACEMENT/[L|U], with no look-around in a pattern";
            let (rule, rest) =
                Rule::parse(text.trim_start()).ok_or_else(|| Expected::new(wanted))?;
            rules.push(rule);
            match rest.trim_start() {
                "" => return Ok(Self(rules)),
                rest => {
                    text = rest
                        .strip_prefix(',')
                        .ok_or_else(|| Expected::new(wanted))?
                }
            }
        }
    }

    /// `None` if no rule matches.
    pub fn user(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace {
                pattern,
                replacement,
                change_case,
            } => {
                let mut name = String::new();
                pattern.captures(subject)?.expand(replacement, &mut name);
                Some(change_case(&name))
            }
        })
    }
}

impl Rule {
    /// Gives what follows it too.
    fn parse(text: &str) -> Option<(Self, &str)> {
        if let Some(rest) = text.strip_prefix("DEFAULT") {
            return Some((Self::Default, rest));
        }
        let (pattern, rest) = up_to_slash(text.strip_prefix("RULE:")?)?;
        let (replacement, rest) = up_to_slash(rest)?;
        let (change_case, rest): (fn(&str) -> String, _) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (str::to_lowercase, rest),
            Some(("U", rest)) => (str::to_uppercase, rest),
            _ => (str::to_owned, rest),
        };
        // In Java, `$1x` is the first group and an x.
        let replacement = Regex::new(r"\$(\d+)")
            .ok()?
            .replace_all(replacement, "$${$1}");
        let rule = Self::Replace {
            pattern: Regex::new(&format!("^(?:{pattern})$")).ok()?,
            replacement: replacement.replace(r"\/", "/"),
            change_case,
        };
        Some((rule, rest))
    }
}

/// Splits at the first slash that is not escaped.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let end = text.find(|c| {
        let is_end = c == '/' && !is_escaped;
        is_escaped = !is_escaped && c == '\\';
        is_end
    })?;
    Some((&text[..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let rules = r"RULE:CN=([^,]*),OU=a\/b/$1x/L, RULE:CN=(.*),OU=(.*)/$1@$2/U";
        let user = |rules: &str, subject| PrincipalRules::parse(rules).unwrap().user(subject);
        assert_eq!(user(rules, "CN=Ann,OU=a/b").unwrap(), "annx");
        assert_eq!(user(rules, "CN=Ann,OU=a/bc").unwrap(), "ANN@A/BC");
        assert_eq!(user(rules, "O=x,CN=Ann,OU=a/b"), None);
        assert_eq!(user(&format!("{rules},DEFAULT"), "O=x").unwrap(), "O=x");
        for bad in ["", "RULE:a/b", "RULE:(/b/", "DEFAULT,", "RULE:a/b/X"] {
            assert!(PrincipalRules::parse(bad).is_err(), "{bad}");
        }
    }
}
