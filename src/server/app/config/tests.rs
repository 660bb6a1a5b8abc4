//! Loads good and bad config files, and holds the sample and docs/settings.md to the code.

use std::collections::BTreeSet;

use super::*;
use crate::engine::internals::{Definition, GivenSettings, SETTINGS, TagKind, TestClock};

const SAMPLE: &str = include_str!("../../../../conf/nextid.toml");

fn load_with(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("nextid.toml");
    std::fs::write(&path, text).unwrap();
    std::fs::write(directory.path().join("secret"), "\u{feff}hunter2\r\n").unwrap();
    let environment =
        variables.iter().map(|(name, value)| ((*name).into(), Secret::new(*value))).collect();
    let overrides = Overrides { config: Some(path), ..Overrides::default() };
    Config::load(&overrides, &environment, TestClock::START_MS)
        .map_err(|error| format!("{error:#}"))
}

fn load(text: &str) -> Result<Config, String> {
    load_with(text, &[])
}

#[test]
fn the_sample_holds_the_defaults() {
    assert_eq!(load(SAMPLE).unwrap().effective, load("").unwrap().effective);
}

/// serde names the keys of a section when it meets one that it doesn't know.
#[test]
fn the_sample_shows_every_key_and_no_other() {
    let keys_of = |header: &str| {
        let error = load(&format!("{header}\nzzz = 1")).err().unwrap();
        error.split('`').skip(3).step_by(2).map(String::from).collect::<BTreeSet<_>>()
    };
    let uncommented = SAMPLE
        .lines()
        .map(|line| if line.starts_with("# ") { "" } else { line.trim_start_matches('#') });
    let sample: toml::Table = uncommented.collect::<Vec<_>>().join("\n").parse().unwrap();
    assert_eq!(sample.keys().cloned().collect::<BTreeSet<_>>(), keys_of(""));
    for path in [
        "server",
        "tls",
        "store",
        "node",
        "limits",
        "log",
        "sentinel",
        "leaf",
        "users.app",
        "keys.main",
    ] {
        let section = path.split('.').fold(&sample, |table, key| table[key].as_table().unwrap());
        assert_eq!(
            section.keys().cloned().collect::<BTreeSet<_>>(),
            keys_of(&format!("[{path}]")),
            "{path}"
        );
    }
}

#[test]
fn the_reference_gives_every_tag_setting_with_its_default() {
    let page =
        include_str!("../../../../docs/settings.md").split("## Tag settings").nth(1).unwrap();
    // One setting has a page of its own. Its row belongs at the end of the first table.
    let own_page = include_str!("../../../../docs/failover-skips.md");
    let own_row = own_page.lines().find(|line| line.starts_with("| `")).unwrap();
    let page = page.replacen("\n###", &format!("{own_row}\n###"), 1);
    let rows: Vec<Vec<_>> = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|row| row.split(" | ").collect())
        .collect();
    let expected = SETTINGS
        .map(|setting| format!("| `{}`{}", setting.name, if setting.fixed { " ●" } else { "" }));
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), expected);
    let config =
        load("[tags.a]\ntoken = 'plain'\n[tags.b]\nkind = 'snowflake'\n[tags.c]\nperiod = 'day'")
            .unwrap();
    for (setting, row) in SETTINGS.iter().zip(rows) {
        let Some(documented) = row[1].strip_prefix('`').and_then(|cell| cell.split('`').next())
        else {
            continue;
        };
        let tag = match setting.name {
            "timezone" | "digits" => "c",
            _ if setting.kinds == [TagKind::Snowflake] => "b",
            _ => "a",
        };
        let mut given = config.engine.declared.tags[tag].clone();
        let resolve = |given: &GivenSettings| {
            Definition { settings: given.clone(), ..Definition::default() }.resolve(false)
        };
        let by_default = resolve(&given);
        assert!(given.set(setting.name, documented).is_ok() || setting.name == "token");
        assert!(setting.name == "token" || resolve(&given) == by_default, "{}", setting.name);
    }
}

#[test]
fn a_file_as_people_save_it_reads_the_same() {
    let clean =
        "[tags.\"订单\"]\nstart = 1000\n[tags.m]\nkind = \"snowflake\"\nepoch = \"2023-01-31\"\n";
    let expected = load(clean).unwrap().effective;
    assert_eq!(expected["tags"]["订单"]["start"].as_str(), Some("1000"));
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("1000", "1_000").replace("\"2023-01-31\"", "2023-01-31"),
        clean
            .replace("1000", "'1000'  # so far")
            .replace("\"2023-01-31\"", "2023-01-31T08:00:00+08:00"),
        clean
            .replace("snowflake", "Snowflake")
            .replace("\"2023-01-31\"", "1675123200000")
            .trim_end()
            .into(),
    ] {
        assert_eq!(load(&variant).unwrap().effective, expected, "{variant}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load_with(utf16, &[]).err().unwrap().contains("UTF-8"));
}

#[test]
fn a_mistake_is_named_with_its_line_and_without_secrets() {
    for (text, expected) in [
        ("[server]\nlisen = []", "line 3: server.lisen: unknown field"),
        ("[server]\nlisten = [\n'6390']", "line 4: server.listen: expected HOST:PORT"),
        ("[server]\nlisten = ['sentinel:tls:6390']", "sentinel:tls:HOST:PORT or unix:PATH"),
        ("[server]\nshutdown_delay = 5", "line 3: server.shutdown_delay: expected a duration"),
        ("[limits]\nbatch = 0", "line 3: limits.batch:"),
        ("[store]\ncache = 'large'", "line 3: store.cache: expected a size, such as"),
        ("[store]\nstripe = '2/2'", "line 3: store.stripe: expected i/n"),
        ("[store]\nurl = 'postgres:/me:hunter2@db'", "line 3: store.url: expected a directory"),
        ("[store]\nurl = 'redis://me:hunter2@db'", "line 3: store.url: "),
        ("[stores.b]\nurl = 'b'", "line 2: stores.b: give its url"),
        (
            "[store]\ntags = ['*']\n[stores.b]\nurl = 'b'\ntags = ['*']",
            "line 4: stores.b: it shares tags",
        ),
        ("[tags.a]\n\nstrat = 1", "line 4: tags.\"a\": unknown setting 'strat'"),
        ("[tags.a]\nstart = 1e6", "line 3: tags.\"a\": start: expected a whole number"),
        ("[tags.a.b]\nstart = 1", "needs quotes: [tags.\"a.b\"]"),
        (
            "[tags.a]\nkind = 'snowflake'\nepoch = 2024",
            "line 4: tags.\"a\": epoch: this looks like a year",
        ),
        (
            "[tags.a]\nkind = 'snowflake'\nepoch = 2023-01-31T08:00:00",
            "line 4: tags.\"a\": epoch: expected RFC 3339",
        ),
        ("[tags.a]\nkind = 'snowflake'\nstep = 5", "line 2: tags.\"a\": step does not apply"),
        ("[node]\nworker = 1024\n[tags.a]\nkind = 'snowflake'", "leave no worker number"),
        (
            "[node]\ndatacenter = 1\nworker = 32\n[tags.a]\nkind = 'snowflake'",
            "leave no worker number",
        ),
        ("[tags.a]\ntoken = 'aes'\ntoken_key = 'k'", "no [keys.k]"),
        ("[users.a]\npassword = hunter2", "line 3: not TOML"),
        ("[users.a]\npassword = 20242", "line 3: users.a.password: expected a string"),
        ("[users]\na = 'hunter2'", "line 3: users.a: "),
        ("[keys]\na = 'hunter2'", "line 3: keys.a: "),
        ("store = 'mysql://me:hunter2@db/ids'", "line 2: store: "),
        ("[users.a]\nrole = 'issue'", "line 2: users.a: give one of password"),
        ("[users.a]\npassword = 'hunter2'\nnopass = true", "line 2: users.a: give one of password"),
        ("[keys.a]\nsecret = 'hunter2'", "line 2: keys.a: a key is 64 hex digits"),
        (
            "[keys.a]\nsecret_env = 'hunter2'",
            "line 2: keys.a: the variable with the secret is not set",
        ),
        (
            "[users.a]\npassword_file = 'hunter2'",
            "line 2: users.a: can't read the file with the secret",
        ),
        ("[server]\nlisten = ['0.0.0.0:1']", "needs an explicit store"),
        ("[server]\nhttp = '[::]:1'", "needs an explicit store"),
        ("[server]\nlisten = ['tls:127.0.0.1:1']", "needs a [tls] section"),
    ] {
        let error = load(&format!("\u{feff}# first\n{text}").replace('\n', "\r\n"))
            .err()
            .unwrap_or_else(|| panic!("{text}"));
        assert!(
            error.contains(expected) && !error.contains("hunter2") && !error.contains("20242"),
            "{text}\n{error}"
        );
    }
}

#[test]
fn secrets_come_from_files_and_variables_and_stay_hidden() {
    let text = "[users.a]\npassword_file = 'secret'\n[users.b]\npassword_env = 'NEXTID_B'\n[users.c]\npassword = 'hunter2'";
    let variables = [
        ("NEXTID_B", "hunter2"),
        ("NEXTID_PASSWORD", "hunter2"),
        ("NEXTID_PORT_1", ""),
        ("NEXTID_STOR", "hunter2"),
    ];
    let config = load_with(text, &variables).unwrap();
    for user in ["a", "b", "c", "default"] {
        assert!(config.users.authenticate(user.as_bytes(), b"hunter2").is_ok());
    }
    assert!(!config.effective.to_string().contains("hunter2"));
    assert_eq!(config.warnings, ["the variable \"NEXTID_STOR\" means nothing to nextid"]);
}

#[test]
#[cfg(feature = "postgres")]
fn a_store_that_is_given_by_its_url_keeps_the_files_settings() {
    let url = "postgres://me@db/ids";
    let config =
        load(&format!("[store]\nurl = '{url}'\npassword_file = 'secret'\nstripe = '1/2'")).unwrap();
    let (found, configured) = (config.find_store(&Secret::new(url)).unwrap(), &config.stores[0].0);
    assert_eq!((&found.location, found.stripe), (&configured.location, configured.stripe));
    assert_eq!(config.find_store(&Secret::new("postgres://me@db/other")).unwrap().stripe, None);
}
