//! All the ACLs, arranged so that a check costs what bears on its resource and its user.

use std::collections::{BTreeMap, HashMap};

use super::Principal;
use super::acl::{Acl, Hosts, Operation, PatternType, Permission, ResourceType, WILDCARD};

#[derive(Default)]
pub struct AclIndex(HashMap<ResourceType, Patterns>);

#[derive(Default)]
struct Patterns {
    literal: HashMap<String, Rules>,
    /// By the length of the prefix.
    prefixed: BTreeMap<usize, HashMap<String, Rules>>,
}

/// Those of one pattern, by the name of their principal.
type Rules = HashMap<Box<str>, Vec<Rule>>;

#[derive(PartialEq)]
struct Rule {
    /// `None` if it is for no client, as for a principal that is no user.
    hosts: Option<Hosts>,
    operation: Operation,
    permission: Permission,
}

impl AclIndex {
    pub fn insert(&mut self, acl: &Acl) {
        let rules = self.patterns_like(acl).entry(acl.name.clone()).or_default();
        rules.entry(user_of(acl)).or_default().push(Rule::of(acl));
    }

    pub fn remove(&mut self, acl: &Acl) {
        let (patterns, user, rule) = (self.patterns_like(acl), user_of(acl), Rule::of(acl));
        let rules = patterns.entry(acl.name.clone()).or_default();
        let own = rules.entry(user.clone()).or_default();
        // Two spellings of a host make one rule twice.
        if let Some(index) = own.iter().position(|it| *it == rule) {
            own.swap_remove(index);
        }
        if own.is_empty() {
            rules.remove(&user);
        }
        if rules.is_empty() {
            patterns.remove(&acl.name);
        }
    }

    /// `None` if no ACL at all names the resource. A denial outweighs any permission.
    pub fn allows(
        &self,
        who: &Principal,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Option<bool> {
        let Patterns { literal, prefixed } = self.0.get(&kind)?;
        let by_prefix =
            (prefixed.range(..=name.len())).filter_map(|(&len, it)| it.get(name.get(..len)?));
        let mut found = [name, WILDCARD]
            .into_iter()
            .filter_map(|it| literal.get(it))
            .chain(by_prefix)
            .peekable();
        found.peek()?;
        let users = [who.user(), WILDCARD];
        let own =
            found.flat_map(|rules| users.iter().filter_map(|&user| rules.get(user)).flatten());
        let mut is_allowed = false;
        for rule in own.filter(|it| it.hosts.is_some_and(|hosts| hosts.include(who.host()))) {
            match rule.permission {
                Permission::Deny if [Operation::All, operation].contains(&rule.operation) => {
                    return Some(false);
                }
                Permission::Deny => {}
                Permission::Allow => is_allowed |= rule.operation.implies(operation),
            }
        }
        Some(is_allowed)
    }

    /// For each pattern, a name that only it and wider patterns cover, and then one that only a wildcard does.
    pub fn sample_names(&self, kind: ResourceType) -> impl Iterator<Item = String> {
        let each = self
            .0
            .get(&kind)
            .into_iter()
            .flat_map(|Patterns { literal, prefixed }| {
                let prefixes = prefixed
                    .values()
                    .flat_map(HashMap::keys)
                    .map(|it| format!("{it}\0"));
                literal.keys().cloned().chain(prefixes)
            });
        each.chain(["\0".into()])
    }

    fn patterns_like(&mut self, acl: &Acl) -> &mut HashMap<String, Rules> {
        let patterns = self.0.entry(acl.resource_type).or_default();
        match acl.pattern_type {
            PatternType::Literal => &mut patterns.literal,
            PatternType::Prefixed => patterns.prefixed.entry(acl.name.len()).or_default(),
        }
    }
}

impl Rule {
    fn of(acl: &Acl) -> Self {
        Self {
            hosts: Hosts::parse(&acl.host).filter(|_| acl.principal.starts_with("User:")),
            operation: acl.operation,
            permission: acl.permission,
        }
    }
}

fn user_of(acl: &Acl) -> Box<str> {
    acl.principal
        .strip_prefix("User:")
        .unwrap_or_default()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the rules say, with no index.
    fn judge(acls: &[Acl], who: &Principal, operation: Operation, name: &str) -> Option<bool> {
        let on_it = Vec::from_iter(acls.iter().filter(|it| match it.pattern_type {
            PatternType::Literal => it.name == name || it.name == "*",
            PatternType::Prefixed => name.starts_with(&it.name),
        }));
        let own = on_it.iter().filter(|it| {
            [format!("User:{}", who.user()), "User:*".into()].contains(&it.principal)
                && [who.host().to_string(), "*".into()].contains(&it.host)
        });
        let (denials, permissions): (Vec<&&Acl>, Vec<_>) =
            own.partition(|it| it.permission == Permission::Deny);
        (!on_it.is_empty()).then(|| {
            permissions.iter().any(|it| it.operation.implies(operation))
                && denials
                    .iter()
                    .all(|it| it.operation != operation && it.operation != Operation::All)
        })
    }

    #[test]
    fn the_index_agrees_with_a_scan_as_acls_come_and_go() {
        use Operation::{All, Describe, Read, Write};
        let (names, operations) = (["a", "ab", "abc", "é", "*"], [All, Read, Write, Describe]);
        let who = Principal::new("ann".into(), [127, 0, 0, 1].into());
        for seed in 0..200 {
            let (mut rng, mut index, mut acls) = (
                fastrand::Rng::with_seed(seed),
                AclIndex::default(),
                Vec::new(),
            );
            for _ in 0..30 {
                if !acls.is_empty() && rng.u8(..5) < 2 {
                    index.remove(&acls.swap_remove(rng.usize(..acls.len())));
                } else {
                    acls.push(Acl {
                        resource_type: ResourceType::Topic,
                        pattern_type: rng
                            .choice([PatternType::Literal, PatternType::Prefixed])
                            .unwrap(),
                        name: rng.choice(names).unwrap().into(),
                        principal: rng
                            .choice(["User:ann", "User:bob", "User:*", "Group:ann"])
                            .unwrap()
                            .into(),
                        host: rng.choice(["*", "127.0.0.1", "127.0.0.2"]).unwrap().into(),
                        operation: rng.choice(operations).unwrap(),
                        permission: rng
                            .choice([Permission::Allow, Permission::Allow, Permission::Deny])
                            .unwrap(),
                    });
                    index.insert(&acls[acls.len() - 1]);
                }
                let (name, operation) = (
                    rng.choice(names).unwrap(),
                    rng.choice(&operations[1..]).unwrap(),
                );
                let found = index.allows(&who, *operation, ResourceType::Topic, name);
                assert_eq!(found, judge(&acls, &who, *operation, name), "seed {seed}");
            }
        }
    }
}
