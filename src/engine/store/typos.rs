//! Recognises the mistakes that people make when they say where a store is.
//!
//! Two things are at stake. A mistyped URL that is taken for a new directory starts IDs again at 1.
//! And a password that lands in the wrong part of a URL is printed along with that part.

use percent_encoding::percent_decode_str;

const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// The first part of a path that is more likely a URL without its `://`, or without its scheme.
const URL_STARTS: [&str; 7] =
    ["postgres", "postgresql", "mysql", "mariadb", "etcd", "jdbc", "localhost"];

/// Why `text` should not become a new directory. The cause reads on from "this", and never quotes
/// the text.
pub fn in_directory(text: &str) -> Option<&'static str> {
    let is_relative = !text.starts_with(['/', '.']);
    let starts_as_url = text.split_once('/').is_some_and(|(first, _)| {
        URL_STARTS.contains(&&*first.to_ascii_lowercase()) || first.matches('.').count() > 1
    });
    let is_url_like = text.contains([':', '@', '=', '?', ';', '\\']) || text.contains("//");
    if text.starts_with('~') {
        Some("starts with ~, which only a shell expands")
    } else if let Some(cause) = in_name(text) {
        Some(cause)
    } else if text.starts_with(['%', '<']) || is_variable_name(text) {
        Some("looks like a variable that was not replaced by its value")
    } else if is_relative && text.contains('=') && !text.contains([':', '?']) {
        Some("looks like NAME=VALUE settings, which must be written as a URL")
    } else if may_hold_password(text)
        || (is_relative && (is_url_like || starts_as_url))
        || text.strip_prefix("//").is_some_and(|rest| rest.contains([':', '@', '?']))
    {
        Some("looks like a mistyped URL")
    } else {
        None
    }
}

/// Why `text` should not become the name of a new store, be it a directory or a prefix in etcd. The
/// cause reads on from "this".
pub fn in_name(text: &str) -> Option<&'static str> {
    if text.trim() != text || text.contains(char::is_control) {
        Some("has a space or a line break around it")
    } else if text.starts_with(QUOTES) || text.ends_with(QUOTES) {
        Some("has a quote around it")
    } else if text.contains(['$', '{']) {
        Some("looks like a variable that was not replaced by its value")
    } else {
        None
    }
}

/// Says how to write an address of Go's MySQL driver, such as `user:password@tcp(host:3306)/name`, as a URL. It shows
/// nothing that stands before the host, or after the database.
pub fn advice_for_go(text: &str) -> Option<String> {
    let address = text.rsplit('@').next()?.trim_start_matches("mysql://");
    let (network, rest) = address.split_once('(')?;
    let (host, rest) = rest.split_once(")/")?;
    let database = rest.split(['?', '"', '\'']).next()?.trim();
    let is_plain =
        |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "._-:/[]".contains(it));
    let (host, database) =
        if is_plain(host) && is_plain(database) { (host, database) } else { ("HOST", "DATABASE") };
    let place = match network {
        "tcp" | "tcp4" | "tcp6" => format!("{host}/{database}"),
        "unix" => format!("localhost/{database}?socket={host}"),
        _ => return None,
    };
    Some(format!(
        "this is the form of Go's driver; write mysql://USER:PASSWORD@{place}, without Go's \
         options, and with sslmode=verify-full for tls=true"
    ))
}

/// Whether a path has `user:password@` or options in it, as a mistyped URL does.
pub fn may_hold_password(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, after)| after.contains('@')) || holds_options(text)
}

/// Whether a name or a value has run on into options, as in `ids;password=x`. A plain `env=prod`
/// has not, and neither has anything whose `=` is percent-encoded.
pub fn holds_options(text: &str) -> bool {
    let before = percent_decode_str(text.rsplit_once('=').unwrap_or_default().0);
    before.decode_utf8_lossy().contains([';', '&', '?', '#', ' ']) || sets_password(text)
}

/// Whether `text` has `password=` in it, in any of the usual spellings.
pub fn sets_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["password=", "passwd=", "pass=", "pwd="].iter().any(|name| text.contains(name))
}

/// Whether `text` is a name such as `DATABASE_URL`.
fn is_variable_name(text: &str) -> bool {
    text.contains('_') && text.chars().all(|it| it.is_ascii_uppercase() || it == '_')
}
