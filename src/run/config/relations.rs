//! The few settings that change another setting when they are given.

/// Pairs of switches in which turning one on turns the other off.
///
/// A dataset may turn on the first of a pair by itself. Setting it to `false` therefore turns on its
/// first opposite, since merely leaving it off would let the dataset decide.
const OPPOSITES: [[&str; 2]; 4] = [
    ["shuffle", "disable-shuffle"],
    ["self-timed", "no-self-timed"],
    ["ignore-eos", "disable-ignore-eos"],
    ["ignore-eos", "no-ignore-eos"],
];

/// In each pair, the second setting would defeat the first. So when flags or a later config file
/// give the first, an earlier file's value of the second is dropped.
const RIVALS: [[&str; 2]; 5] = [
    ["tokenizer", "skip-tokenizer-init"],
    ["backend", "endpoint-type"],
    ["base-url", "ip-list"],
    ["ip-list", "base-url"],
    ["max-concurrency", "multi-turn-concurrency"],
];

pub fn opposites(name: &str) -> impl Iterator<Item = &'static str> {
    let pairs = OPPOSITES.into_iter().filter(move |pair| pair.contains(&name));
    pairs.flatten().filter(move |it| *it != name)
}

pub fn negation(name: &str) -> Option<&'static str> {
    OPPOSITES.into_iter().find_map(|[own, other]| (own == name).then_some(other))
}

pub fn rival(name: &str) -> Option<&'static str> {
    RIVALS.into_iter().find_map(|[own, other]| (own == name).then_some(other))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::config::{Config, Configurable};

    #[test]
    fn every_name_is_a_setting() {
        for name in [&OPPOSITES[..], &RIVALS].concat().concat() {
            assert_eq!(Config::default().setting(name).unwrap().name, name);
        }
    }
}
