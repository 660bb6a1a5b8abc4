//! Parts of config files, and other tools that several modules of these tests share.

use std::path::Path;

use super::{Node, Reply, copy_tree};

pub const HTTP: &str = "[server]\nhttp = '127.0.0.1:0'\n";

/// The tags of [`TINY`].
pub const TAGS: [&str; 2] = ["count", "time"];

/// A config file with this store. `more` goes on in its `[store]` section.
pub fn config(url: &str, more: &str) -> String {
    format!("[store]\nurl = '{url}'\n{more}")
}

/// So small that a node goes to the store all the time.
pub const TINY: &str = "[tags.count]\nstep = 50\nmax_step = 500\n[tags.time]\nkind = 'snowflake'\nreserve_for = '500ms'\n";

/// Draws more than a node with [`TINY`] keeps in reserve, so this needs the store.
pub fn large_draw(node: &Node) -> Reply {
    node.client().call("NEXTIDS count 8000")
}

/// Lets a draw create any tag. On a shared store, the default allows none.
pub const ANY_NAME: &str = "[server]\nauto_create = ['*']\n";

/// `url`, with another host before its own.
pub fn with_first_host(url: &str, port: u16) -> String {
    url.replacen('@', &format!("@127.0.0.1:{port},"), 1)
}

/// Copies a store from tests/fixtures.
pub fn copy_fixture(name: &str, to: &Path) {
    copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name), to);
}

/// Makes a module of two tests, one on MariaDB and one on MySQL, from a function that takes a flavor.
macro_rules! on_both_servers {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::databases::Flavor;

            #[test]
            #[ignore = "needs MariaDB"]
            fn on_mariadb() {
                super::$name(Flavor::Mariadb);
            }

            #[test]
            #[ignore = "needs MySQL"]
            fn on_mysql() {
                super::$name(Flavor::Mysql);
            }
        }
    )*};
}
pub(crate) use on_both_servers;
