//! The command line. The comments on flags and subcommands are the text of `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand};

use crate::common::pattern::Pattern;
use crate::common::secret::{HIDDEN, Secret};
use crate::engine::Stripe;
use crate::server::app::config::Overrides;

/// Hands out unique 64-bit IDs over the Redis protocol.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Action>,
    #[command(flatten)]
    serve: Serve,
}

/// What the program is asked to do.
#[derive(Subcommand)]
pub enum Action {
    /// Run the server (the default)
    Serve(Serve),
    /// Validate the settings and print the effective ones, without secrets
    Check(Serve),
    /// Create the stores, for a server that may not: one that listens beyond loopback, or has `create = false`
    Init(StoreFlags),
    /// List the tags in the stores, or in the one given, without a server; it changes nothing
    Tags(Tags),
    /// List the nodes that use the shared stores, or the one given; it changes nothing
    Nodes(Nodes),
    /// Retire a store, or some of its tags, and copy them to another
    Migrate(Migrate),
    /// Copy counters from a live Redis or Valkey to a running nextid; it only ever raises them
    Import(Import),
    /// Raise the shared stores, or the one given, to the latest format; older nodes then refuse them
    Upgrade(StoreFlags),
    /// Make a consistent copy of a store's directory, even while a server uses it
    Backup(Backup),
    /// Rebuild a store that was refused, or move a restored or promoted one forward
    Repair(Repair),
}

/// The flag that names the config file.
#[derive(Args)]
pub struct ConfigFlag {
    /// The config file
    #[arg(long, value_name = "FILE", env = "NEXTID_CONFIG")]
    pub config: Option<PathBuf>,
}

/// The flags that pick a store.
#[derive(Args)]
pub struct StoreFlags {
    #[command(flatten)]
    pub file: ConfigFlag,
    /// A directory, or a postgres://, mysql://, jdbc: or etcd:// URL [default: nextid in the user's data directory]
    #[arg(long, value_name = "DIR|URL", env = "NEXTID_STORE", hide_env_values = true, value_parser = secret)]
    pub store: Option<Secret>,
}

/// The flags of `serve` and `check`.
#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    target: StoreFlags,
    /// HOST:PORT or tls:HOST:PORT, either after cluster: or sentinel:, or unix:PATH; may be repeated [default: 127.0.0.1:6390]
    #[arg(long, value_name = "ADDR", env = "NEXTID_LISTEN", value_delimiter = ',')]
    listen: Vec<String>,
    /// HOST:PORT or tls:HOST:PORT, for metrics, health checks, the status page and IDs over HTTP
    #[arg(long, value_name = "ADDR", env = "NEXTID_HTTP")]
    http: Option<String>,
    /// Threads that serve connections [default: one for each core]
    #[arg(long, value_name = "N", env = "NEXTID_THREADS")]
    threads: Option<NonZeroUsize>,
}

/// The flags of `tags`.
#[derive(Args)]
pub struct Tags {
    #[command(flatten)]
    pub target: StoreFlags,
    /// List only the names that match
    #[arg(long = "match", value_name = "PATTERN", default_value = "*", value_parser = from_text::<Pattern>)]
    pub pattern: Pattern,
    /// Print one JSON object for each name, and nothing else
    #[arg(long)]
    pub json: bool,
}

/// The flags of `nodes`.
#[derive(Args)]
pub struct Nodes {
    #[command(flatten)]
    pub target: StoreFlags,
    /// Print one JSON object for each node, and nothing else
    #[arg(long)]
    pub json: bool,
}

/// The flags of `migrate`.
#[derive(Args)]
pub struct Migrate {
    #[command(flatten)]
    file: ConfigFlag,
    /// A store's name in the config file, a directory or a URL
    #[arg(long, value_name = "STORE", value_parser = secret)]
    pub from: Secret,
    /// The same
    #[arg(long, value_name = "STORE", value_parser = secret)]
    pub to: Secret,
    /// Move only the tags that match
    #[arg(long, value_name = "PATTERN", value_parser = from_text::<Pattern>)]
    pub tags: Option<Pattern>,
    /// The stripe of the new store, if the config file doesn't give it
    #[arg(long, value_name = "I/N", value_parser = from_text::<Stripe>)]
    pub stripe: Option<Stripe>,
    /// Check everything and show the plan, but change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Don't ask first, even on a terminal
    #[arg(long)]
    pub yes: bool,
}

/// The flags of `backup`.
#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    pub target: StoreFlags,
    /// The directory for the copy, which must be new or empty
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
}

/// The flags of `repair`.
#[derive(Args)]
pub struct Repair {
    #[command(flatten)]
    pub target: StoreFlags,
    /// Move each counter forward by N, and each snowflake tag past now; 0 for a store that was only moved
    #[arg(long, value_name = "N")]
    pub skip: Option<u64>,
    /// Give the skip only to the tags that match; give these first, and then one without --tags for the rest
    #[arg(long, value_name = "PATTERN", requires = "skip", value_parser = from_text::<Pattern>)]
    pub tags: Option<Pattern>,
    /// Release the names that lived in the store with this id, which is gone for good
    #[arg(long, value_name = "ID", conflicts_with = "skip")]
    pub lost: Option<String>,
    /// Show what would happen, but change nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// The flags of `import`.
#[derive(Args)]
pub struct Import {
    /// redis://USER:PASSWORD@HOST:PORT/DATABASE, or rediss:// for TLS; of a cluster, any node
    #[arg(long, value_name = "REDIS_URL", env = "NEXTID_IMPORT_FROM", hide_env_values = true, value_parser = secret)]
    pub from: Secret,
    /// The same for a nextid node, with an admin's login
    #[arg(long, value_name = "NEXTID_URL", env = "NEXTID_IMPORT_TO", hide_env_values = true, value_parser = secret)]
    pub to: Secret,
    /// Copy only the keys that match; of a hash, each field f as KEY#f
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pub pattern: String,
    /// Raise each counter this much further than it is in Redis
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub add: u64,
    /// Show what would be copied, but create and raise nothing
    #[arg(long)]
    pub dry_run: bool,
    /// For rediss://: the certificates to trust, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// For rediss://: a client certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
}

impl Cli {
    /// Reads the process's arguments. On a mistake, or for `--help`, it prints and exits.
    pub fn action() -> Action {
        let cli = Self::try_parse().unwrap_or_else(|error| without_secrets(error).exit());
        cli.command.unwrap_or(Action::Serve(cli.serve))
    }
}

impl Action {
    /// The flags that take part in loading the config.
    pub fn overrides(&self) -> Overrides {
        let of_file =
            |file: &ConfigFlag| Overrides { config: file.config.clone(), ..Overrides::default() };
        match self {
            Self::Serve(serve) | Self::Check(serve) => Overrides {
                listen: serve.listen.clone(),
                http: serve.http.clone(),
                store: serve.target.store.clone(),
                threads: serve.threads,
                is_for_serving: true,
                ..of_file(&serve.target.file)
            },
            // For these, `--store` picks a store, and doesn't stand in for the url of `[store]`.
            Self::Init(target)
            | Self::Tags(Tags { target, .. })
            | Self::Nodes(Nodes { target, .. })
            | Self::Upgrade(target)
            | Self::Backup(Backup { target, .. })
            | Self::Repair(Repair { target, .. }) => {
                Overrides { fallback_store: target.store.clone(), ..of_file(&target.file) }
            }
            Self::Migrate(Migrate { file, from, .. }) => {
                Overrides { fallback_store: Some(from.clone()), ..of_file(file) }
            }
            Self::Import(_) => Overrides::default(),
        }
    }
}

/// Keeps clap from repeating a misplaced argument that may be a URL with a password.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue]
    {
        if matches!(error.get(kind), Some(ContextValue::String(word)) if word.contains(['@', '=']))
        {
            error.insert(kind, ContextValue::String(HIDDEN.into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

fn secret(text: &str) -> Result<Secret, std::convert::Infallible> {
    Ok(Secret::new(text))
}

fn from_text<T: TryFrom<String, Error = String>>(text: &str) -> Result<T, String> {
    text.to_owned().try_into()
}
