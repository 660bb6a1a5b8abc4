//! Finds the `search_path` within libpq's `options`. It chooses the store, so nextid sets it itself:
//! a pooler may drop `options` without a word. Prisma's `schema` becomes one too.

/// Splits `options` into the values that it gives `search_path`, and the rest as it was written.
pub fn take(options: &str) -> (Vec<String>, String) {
    let (mut paths, mut rest) = (Vec::new(), Vec::new());
    let mut words = words(options).into_iter().peekable();
    while let Some((written, word)) = words.next() {
        let path = match &*word {
            "-c" => words.peek().and_then(|(_, setting)| path_in(setting)),
            word => word.strip_prefix("-c").or(word.strip_prefix("--")).and_then(path_in),
        };
        match path {
            Some(path) => {
                paths.push(path);
                words.next_if(|_| word == "-c");
            }
            None => rest.push(written),
        }
    }
    (paths, rest.join(" "))
}

/// The value of a `name=value`, if the name is `search_path`.
fn path_in(setting: &str) -> Option<String> {
    let (name, value) = setting.split_once('=')?;
    name.replace('-', "_").eq_ignore_ascii_case("search_path").then(|| value.into())
}

/// Splits at spaces, as the server does. Returns each word as it was written, and without the
/// backslashes that make the next character part of it.
fn words(text: &str) -> Vec<(String, String)> {
    let (mut all, mut word, mut is_escaped) = (Vec::new(), <(String, String)>::default(), false);
    for character in text.chars() {
        if character.is_ascii_whitespace() && !is_escaped {
            all.push(std::mem::take(&mut word));
            continue;
        }
        is_escaped = character == '\\' && !is_escaped;
        word.0.push(character);
        word.1.extend((!is_escaped).then_some(character));
    }
    all.into_iter().chain([word]).filter(|(written, _)| !written.is_empty()).collect()
}

/// The `search_path` that has only the schema of this very name.
pub fn of_schema(name: &str) -> String {
    if name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_') {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
