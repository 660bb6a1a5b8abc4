//! The store's tables, as they follow `CREATE TABLE`. That of the stamps is in `place.rs`.

/// Leaf's table, for a database that lacks it. One with another name is never created.
pub const LEAF_ALLOC: &str = "leaf_alloc (
    biz_tag varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL PRIMARY KEY,
    max_id bigint NOT NULL DEFAULT 1, step int NOT NULL, description varchar(256),
    update_time timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)";

/// Our own tables. They hold names as bytes, so that no collation takes two names for one.
pub const OWN_TABLES: [&str; 4] = [
    "nextid_tags (
        tag varbinary(512) PRIMARY KEY, revision bigint NOT NULL, definition blob, KEY (revision))",
    "nextid_workers (
        tag varbinary(512), worker int, mark bigint NOT NULL, PRIMARY KEY (tag, worker))",
    MEMBER_TABLE,
    "nextid_store (one int PRIMARY KEY, header blob NOT NULL, revision bigint NOT NULL)",
];

pub const MEMBER_TABLE: &str = "nextid_members (
    family varbinary(512), `member` varbinary(512), mark bigint NOT NULL, 
    PRIMARY KEY (family, `member`))";
