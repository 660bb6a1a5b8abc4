//! Redis's glob dialect: `*`, `?`, `[a-z]`, `[^a]` and `\`. General glob crates give `/` or `{}` a
//! meaning, and both are common in key names.

use serde::{Deserialize, Serialize};

/// Bounds the cost of one match, which is the pattern's length times the name's.
const MAX_BYTES: usize = 1024;

/// A glob pattern for names, such as `order:*`. It is case-sensitive, and matches by characters.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a pattern has at most {MAX_BYTES} bytes"));
        }
        Ok(Self(text))
    }
}

impl Pattern {
    /// The pattern `*`, which matches every name.
    pub fn any() -> Self {
        Self("*".into())
    }

    /// The pattern that matches only this name.
    pub fn only(name: &str) -> Self {
        let mut text = String::new();
        for next in name.chars() {
            if "*?[\\".contains(next) {
                text.push('\\');
            }
            text.push(next);
        }
        Self(text)
    }

    /// The pattern as it was given.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// The most steps that a match can take.
    pub fn cost(&self, name: &str) -> usize {
        self.0.len() * name.len()
    }

    /// Whether the pattern is this very text.
    pub fn is_just(&self, text: &str) -> bool {
        self.0 == text
    }

    /// The text that every matching name starts with.
    pub fn prefix(&self) -> String {
        let mut prefix = String::new();
        let mut rest = self.0.chars();
        while let Some(next) = rest.next()
            && !"*?[".contains(next)
        {
            prefix.push(if next == '\\' { rest.next().unwrap_or(next) } else { next });
        }
        prefix
    }

    /// Whether the pattern matches the whole of `name`.
    pub fn matches(&self, name: &str) -> bool {
        let (mut pattern, mut name) = (self.0.as_str(), name.chars());
        // Only the latest star ever needs to take more, so there is no recursion.
        let mut after_star = None;
        loop {
            if let Some(rest) = pattern.strip_prefix('*') {
                if rest.is_empty() {
                    return true;
                }
                pattern = rest;
                after_star = Some((rest, name.clone()));
                continue;
            }
            let Some(next) = name.next() else { return pattern.is_empty() };
            if let Some(rest) = match_one(pattern, next) {
                pattern = rest;
                continue;
            }
            let Some((rest, resume)) = &mut after_star else { return false };
            resume.next();
            (pattern, name) = (rest, resume.clone());
        }
    }
}

pub fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

/// The rest of the pattern, if its first element matches.
fn match_one(pattern: &str, c: char) -> Option<&str> {
    let mut rest = pattern.chars();
    let matched = match rest.next()? {
        '?' => true,
        '[' => match_class(&mut rest, c),
        '\\' => rest.next().unwrap_or('\\') == c,
        literal => literal == c,
    };
    matched.then_some(rest.as_str())
}

fn match_class(class: &mut std::str::Chars<'_>, c: char) -> bool {
    let negated = class.as_str().starts_with('^');
    if negated {
        class.next();
    }
    let mut found = false;
    while let Some(first) = class.next()
        && first != ']'
    {
        let mut ahead = class.clone();
        found |= match (first, ahead.next(), ahead.next()) {
            ('\\', Some(_), _) => class.next() == Some(c),
            (_, Some('-'), Some(last)) => {
                *class = ahead;
                (first.min(last)..=first.max(last)).contains(&c)
            }
            _ => first == c,
        };
    }
    found != negated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_redis_does() {
        let check = |pattern: &str, yes: &[&str], no: &[&str]| {
            let pattern = Pattern(pattern.into());
            assert!(yes.iter().all(|name| name.starts_with(&pattern.prefix())));
            yes.iter().for_each(|name| assert!(pattern.matches(name), "{pattern:?} {name}"));
            no.iter().for_each(|name| assert!(!pattern.matches(name), "{pattern:?} {name}"));
        };
        check("order*", &["order", "order/eu"], &["orde", "Order"]);
        check("*:id", &[":id", "a:id:id"], &["a:idx"]);
        check("h?llo", &["hello", "h订llo"], &["hllo"]);
        check("h[a-ce]llo", &["hbllo", "hello"], &["hdllo"]);
        check("h[^e]llo", &["hallo"], &["hello"]);
        check(r"a\*[\]]", &["a*]"], &["ab]"]);
        check(Pattern::only(r"a*[?]\").text(), &[r"a*[?]\"], &[r"ab?\", r"a*[x]\"]);
        check("{user}*", &["{user}:1"], &["user"]);
        check(&"a*".repeat(60).chars().chain(['b']).collect::<String>(), &[], &[&"a".repeat(128)]);
    }
}
