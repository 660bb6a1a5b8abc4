//! The config file as text: parsing it, and saying on which line a mistake is.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::Deserialize;
use toml::de::DeTable;

use super::file::File;

/// The config file's path and contents. The default stands for no file at all.
#[derive(Default)]
pub struct ConfigText {
    path: PathBuf,
    text: String,
    /// Where the file's relative paths start.
    pub base: PathBuf,
}

impl ConfigText {
    /// Reads the file, which must be UTF-8.
    pub fn read(path: &Path) -> Result<Self> {
        // The next error quotes the path, and a URL may hold a password.
        ensure!(
            !path.to_string_lossy().contains("://"),
            "--config takes a file; for a URL, use --store"
        );
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("can't read {}", path.display()))?;
        let base = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        Ok(Self { path: path.into(), text, base })
    }

    /// Parses the text. The parser's own report of a mistake is not used, because it quotes the
    /// line, which may hold a password.
    pub fn parse(&self) -> Result<File> {
        let at = |error: &toml::de::Error| error.span().unwrap_or_default();
        let document = DeTable::parse(&self.text)
            .map_err(|e| self.mistake(at(&e), "not TOML", e.message()))?;
        File::deserialize(toml::Deserializer::from(document.clone())).map_err(|error| {
            let key = key_at(document.get_ref(), at(&error).start).unwrap_or_default();
            self.mistake(at(&error), key, without_value(error.message()))
        })
    }

    /// An error that names the file, the line of the bytes `at`, and the key.
    pub fn mistake(&self, at: Range<usize>, key: impl Display, cause: impl Display) -> Error {
        let line = self.text.bytes().take(at.start).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("{}, line {line}: {key}: {cause}", self.path.display())
    }
}

/// Rewords serde's message about a value of the wrong type. serde quotes the value, and that may be
/// a password in the wrong place.
fn without_value(message: &str) -> String {
    match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, kind)) if kind.starts_with("struct") => "expected a [section]".into(),
        Some((_, "a sequence")) => "expected a list in [brackets]".into(),
        Some((_, kind)) => format!("expected {kind}"),
        None => message.into(),
    }
}

/// The dotted name of the innermost key whose name or value covers this byte.
fn key_at(table: &DeTable<'_>, at: usize) -> Option<String> {
    for (key, value) in table {
        if let Some(inner) = value.get_ref().as_table().and_then(|inner| key_at(inner, at)) {
            return Some(format!("{key}.{inner}"));
        }
        if key.span().contains(&at) || value.span().contains(&at) {
            return Some(key.to_string());
        }
    }
    None
}
