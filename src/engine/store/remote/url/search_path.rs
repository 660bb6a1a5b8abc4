//! Finds the `search_path` within libpq's `options`. It chooses the store, so nextid sets it itself:
//! a pooler may drop `options` without a word. Prisma's `schema` becomes one too.

#[derive(Default)]
struct Word {
    written: String,
    /// Without the backslashes that make the next character part of the word.
    unescaped: String,
}

/// Splits `options` into the values that it gives `search_path`, and the rest as it was written.
pub fn take(options: &str) -> (Vec<String>, String) {
    let mut paths = Vec::new();
    let mut rest = Vec::new();
    let mut words = words(options).into_iter().peekable();
    while let Some(Word { written, unescaped }) = words.next() {
        let path = match &*unescaped {
            "-c" => words.peek().and_then(|setting| path_in(&setting.unescaped)),
            word => word.strip_prefix("-c").or(word.strip_prefix("--")).and_then(path_in),
        };
        match path {
            Some(path) => {
                paths.push(path);
                if unescaped == "-c" {
                    words.next();
                }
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

/// Splits at spaces, as the server does.
fn words(text: &str) -> Vec<Word> {
    let mut all = Vec::new();
    let mut word = Word::default();
    let mut is_escaped = false;
    for character in text.chars() {
        if character.is_ascii_whitespace() && !is_escaped {
            all.push(std::mem::take(&mut word));
            continue;
        }
        is_escaped = character == '\\' && !is_escaped;
        word.written.push(character);
        if !is_escaped {
            word.unescaped.push(character);
        }
    }
    all.push(word);
    all.retain(|word| !word.written.is_empty());
    all
}

/// The `search_path` that has only the schema of this very name.
pub fn of_schema(name: &str) -> String {
    if name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_') {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
