//! Reads `synchronous_standby_names`. The server's own verdict, `sync_state`, is hidden from
//! ordinary users, and doesn't say how many standbys are needed.

use crate::engine::store::remote::Synchrony;

/// The setting: a commit waits for `count` of the standbys with these names.
struct Quorum {
    count: usize,
    names: Vec<String>,
}

impl Quorum {
    /// The setting is `name, …` or `[FIRST | ANY] count (name, …)`, and the server has checked it.
    /// `None` if it is empty.
    fn parse(setting: &str) -> Option<Self> {
        let mut lists = split(setting);
        let names = lists.pop().filter(|names| !names.is_empty())?;
        let count = lists.first().and_then(|words| words.last()?.parse().ok());
        Some(Self { count: count.unwrap_or(1), names })
    }

    fn lists(&self, standby: &str) -> bool {
        self.names.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(standby))
    }
}

/// Whether commits must wait, when the standbys that are `connected` have these names.
pub fn too_few(setting: &str, connected: &[&str]) -> bool {
    Quorum::parse(setting).is_some_and(|quorum| {
        connected.iter().filter(|standby| quorum.lists(standby)).count() < quorum.count
    })
}

/// Whether each standby has every commit. `None` if there is no sign of one: none is named or
/// `connected`, and the URL has no `other_hosts`.
pub fn synchrony(setting: &str, connected: &[&str], other_hosts: usize) -> Option<Synchrony> {
    let seen = connected.len().max(other_hosts);
    let Some(quorum) = Quorum::parse(setting) else {
        return (seen > 0).then_some(Synchrony::Asynchronous);
    };
    let named = quorum.names.iter().filter(|name| *name != "*").count();
    let waits_for_all =
        seen.max(named) <= quorum.count && connected.iter().all(|standby| quorum.lists(standby));
    Some(if waits_for_all { Synchrony::Full } else { Synchrony::Partial })
}

/// The words before the opening parenthesis, if there is one, and then those after it.
fn split(setting: &str) -> Vec<Vec<String>> {
    let mut lists = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quoted = false;
    let mut previous = ' ';
    for character in setting.chars().chain([' ']) {
        if character == '"' {
            // Within quotes, two stand for one.
            if !quoted && previous == '"' {
                word.push('"');
            }
            quoted = !quoted;
        } else if quoted || !(character.is_ascii_whitespace() || ",()".contains(character)) {
            word.push(character);
        } else {
            if !word.is_empty() {
                words.push(std::mem::take(&mut word));
            }
            if character == '(' {
                lists.push(std::mem::take(&mut words));
            }
        }
        previous = character;
    }
    lists.push(words);
    lists
}

#[cfg(test)]
mod tests {
    use super::Synchrony::{Asynchronous, Full, Partial};
    use super::*;

    #[test]
    fn synchrony_is_full_only_if_commits_wait_for_every_standby() {
        for (setting, connected, other_hosts, expected) in [
            ("", &[][..], 0, None),
            ("", &["b"], 0, Some(Asynchronous)),
            ("", &[], 1, Some(Asynchronous)),
            ("b", &[], 0, Some(Full)),
            ("*", &["b"], 1, Some(Full)),
            ("ANY 2 (b, c)", &["b", "c"], 2, Some(Full)),
            ("*", &["b", "c"], 0, Some(Partial)),
            ("*", &["b"], 2, Some(Partial)),
            ("b", &["c"], 0, Some(Partial)),
            ("b, c", &["b"], 0, Some(Partial)),
            ("ANY 1 (b, c)", &["b", "c"], 0, Some(Partial)),
        ] {
            assert_eq!(synchrony(setting, connected, other_hosts), expected, "{setting}");
        }
    }

    #[test]
    fn counts_the_listed_standbys() {
        assert!(!too_few("", &[]) && !too_few(" ", &["a"]));
        for (setting, enough, lacking) in [
            ("*", &["a"][..], &[][..]),
            ("a, B", &["b"], &["c"]),
            ("2", &["2"], &["a", "b"]),
            ("2(a,b,c)", &["a", "c"], &["a", "d"]),
            ("FIRST 1 (a)", &["a"], &["first", "1"]),
            ("any 2 (*)", &["a", "a"], &["a"]),
            (r#""a (1), ""b""", c"#, &[r#"a (1), "b""#], &["a", "b", "1"]),
        ] {
            assert!(!too_few(setting, enough) && too_few(setting, lacking), "{setting}");
        }
    }
}
