//! What stands before a URL's `://`: the kind of database, and whose rules the rest follows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Postgres,
    Mysql,
    Etcd,
}

/// Each scheme's name in a URL, and whether this build has its back end.
const SCHEMES: [(&str, Scheme, bool); 5] = [
    ("postgres", Scheme::Postgres, cfg!(feature = "postgres")),
    ("postgresql", Scheme::Postgres, cfg!(feature = "postgres")),
    ("mysql", Scheme::Mysql, cfg!(feature = "mysql")),
    ("mariadb", Scheme::Mysql, cfg!(feature = "mysql")),
    ("etcd", Scheme::Etcd, cfg!(feature = "etcd")),
];

/// The names of Rails's adapters, and the schemes that they stand for.
const ADAPTERS: [(&str, &str); 3] =
    [("mysql2", "mysql"), ("trilogy", "mysql"), ("postgis", "postgres")];

/// How the JDBC drivers of MySQL and MariaDB are told to choose among hosts, as in
/// `jdbc:mysql:replication://`. nextid always looks for the primary.
const JDBC_HOST_MODES: [&str; 4] = ["loadbalance", "replication", "sequential", "failover"];

/// The error for a URL that was copied from a Java properties file.
pub const BACKSLASHES: &str =
    "the URL has backslashes, as a properties file puts before : and =; remove them";

/// One way to write a URL.
#[derive(Clone, Copy)]
pub struct Form {
    pub scheme: Scheme,
    /// The scheme's name, without `jdbc:` or a driver's.
    pub name: &'static str,
    pub is_jdbc: bool,
    /// It names a driver, as in `postgresql+psycopg2`.
    is_sqlalchemy: bool,
}

impl Form {
    /// Returns the form of a URL and what follows its `://`, or `None` if `text` is not written as
    /// a URL. Spaces and a pair of quotes around it don't count.
    pub fn split(text: &str) -> Option<Result<(Self, String), String>> {
        let trimmed = text.trim();
        let unquote = |quote| trimmed.strip_prefix(quote)?.strip_suffix(quote);
        let url = ['"', '\''].into_iter().find_map(unquote).unwrap_or(trimmed).trim();
        if let Some(database) = url.strip_prefix("jdbc:postgresql:")
            && database.starts_with(char::is_alphanumeric)
            && !database.split('?').next()?.contains(['/', ':', '@'])
        {
            return Some(Self::named("jdbc:postgresql").map(|form| (form, format!("/{database}"))));
        }
        let (name, rest) = url.split_once("://")?;
        // A store may exist under a prefix that ends with a line break, and without it would be new.
        let ends_with_prefix = text.rfind('?') <= text.rfind('@');
        let rest = match text.strip_prefix("etcd://") {
            Some(untrimmed) if ends_with_prefix => untrimmed,
            _ => rest,
        };
        Some(Self::named(name).map(|form| (form, rest.into())))
    }

    /// The port of a host that is given without one.
    pub fn default_port(self) -> u16 {
        match self.scheme {
            Scheme::Postgres => 5432,
            Scheme::Mysql => 3306,
            Scheme::Etcd => 2379,
        }
    }

    /// Whether this is the form of MariaDB's JDBC driver, which differs from MySQL's in places.
    pub fn is_mariadb_jdbc(self) -> bool {
        self.is_jdbc && self.name == "mariadb"
    }

    /// Whether a `+` in an option's value is a space. To libpq it is itself.
    pub fn has_plus_for_space(self) -> bool {
        self.is_sqlalchemy || (self.is_jdbc && !self.is_mariadb_jdbc())
    }

    fn named(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (wanted, is_jdbc) = match text.split(':').collect::<Vec<_>>()[..] {
            ["jdbc", name] if name != "etcd" => (name, true),
            ["jdbc", name @ ("mysql" | "mariadb"), mode] if JDBC_HOST_MODES.contains(&mode) => {
                (name, true)
            }
            _ => (&*text, false),
        };
        let (wanted, is_sqlalchemy) = match wanted.split_once('+') {
            Some((name, _driver)) if name != "etcd" && !is_jdbc => (name, true),
            _ => (wanted, false),
        };
        let adapter = ADAPTERS.iter().find(|(adapter, _)| *adapter == wanted);
        let wanted = adapter.map_or(wanted, |(_, scheme)| scheme);
        let built = || SCHEMES.into_iter().filter(|(_, _, is_built)| *is_built);
        match built().find(|(name, ..)| *name == wanted) {
            Some((name, scheme, _)) => Ok(Self { scheme, name, is_jdbc, is_sqlalchemy }),
            None if text.contains('\\') => Err(BACKSLASHES.into()),
            None if text.contains(['=', '"', '\'', ' ']) => {
                Err("give the URL alone, without a setting's name or a quote before it".into())
            }
            None => {
                let known: Vec<_> = built().map(|(name, ..)| name).collect();
                Err(format!("unknown kind of store; this build knows {}", known.join(", ")))
            }
        }
    }
}
