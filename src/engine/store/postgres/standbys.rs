//! Reads `synchronous_standby_names`. The server's own verdict, `sync_state`, is hidden from
//! ordinary users, and doesn't say how many standbys are needed.

/// Whether commits must wait, when the standbys that are `connected` have these names.
///
/// The setting is `name, …` or `[FIRST | ANY] count (name, …)`, and the server has checked it.
pub fn too_few(setting: &str, connected: &[&str]) -> bool {
    let mut lists = split(setting);
    let names = lists.pop().unwrap_or_default();
    let count = lists.first().and_then(|words| words.last()?.parse().ok());
    let is_listed = |standby: &&&str| {
        names.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(standby))
    };
    !names.is_empty() && connected.iter().filter(is_listed).count() < count.unwrap_or(1)
}

/// The words before the opening parenthesis, if there is one, and then those after it.
fn split(setting: &str) -> Vec<Vec<String>> {
    let (mut lists, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut quoted, mut previous) = (false, ' ');
    for character in setting.chars().chain([' ']) {
        if character == '"' {
            // Within quotes, two stand for one.
            word.extend((!quoted && previous == '"').then_some('"'));
            quoted = !quoted;
        } else if quoted || !(character.is_ascii_whitespace() || ",()".contains(character)) {
            word.push(character);
        } else {
            words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
            lists.extend((character == '(').then(|| std::mem::take(&mut words)));
        }
        previous = character;
    }
    lists.push(words);
    lists
}

#[cfg(test)]
mod tests {
    use super::too_few;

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
