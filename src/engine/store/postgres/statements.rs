//! The statements that read, swap and add to a batch of tags. The items arrive as arrays.
//!
//! Every row is reached by a `LATERAL` subquery or by `ON CONFLICT`, which both look it up in the
//! index. A join would leave that to the planner, whose statistics are stale while a table grows fast.
//!
//! No two swaps deadlock. Each first locks the row of `nextid_store`, and a swap of definitions has
//! it alone. A swap of marks then takes its marks in the order of their names, and its receipt last.
//!
//! In a swap, `$1` is the header and `$2` the server. It returns the name of each tag that has won.

use super::host_status;
use super::place::{MARKS, MEMBERS};
use crate::engine::store::backend::Fence;

/// How long a batch waits for one tag's row, which an open transaction may hold for hours. Other nodes' swaps hold
/// it for a commit. Their adds never do, since adds take turns.
const SWAP_WAITS_MS: u32 = 250;
const ADD_WAITS_MS: u32 = 5;

/// Reads the tags that are named in `$1`. Each row has a name's position from 1, and then either a
/// slot with its mark, or null with the revision and the definition.
pub const LOAD: &str = "
    SELECT place, found.* FROM unnest($1) WITH ORDINALITY item (tag, place), LATERAL (
        SELECT NULL, revision, definition FROM nextid_tags WHERE tag = item.tag
        UNION ALL SELECT slot, mark, NULL FROM nextid_marks WHERE tag = item.tag OFFSET 0) found";

/// The statement that creates marks. `$3` to `$7` are arrays of the tags, revisions, slots, old
/// marks and new marks.
pub fn first_marks(at: Fence<'_>) -> String {
    format!(
        "{} INSERT INTO nextid_marks SELECT tag, slot, new_mark FROM fenced
        ON CONFLICT DO NOTHING RETURNING tag",
        fenced_marks(at)
    )
}

/// The statement that moves marks, with the parameters of [`first_marks`]. With a receipt, `$8` to
/// `$10` are its row, its least value and its new one.
pub fn moves(at: Fence<'_>, with_receipt: bool) -> String {
    // The marks are compared and locked first, so that once the receipt has moved, nothing can keep
    // them from following. Counting them locks them all, where `EXISTS` would stop at the first.
    let (receipt, if_stepped) = if with_receipt {
        (
            ", receipt AS (
                UPDATE nextid_marks SET mark = $10
                WHERE tag = $8 AND mark >= $9 AND mark < $10 AND (SELECT count(*) FROM held) > 0
                RETURNING true)",
            "WHERE EXISTS (TABLE receipt)",
        )
    } else {
        ("", "")
    };
    // Each row exists and is locked, so this inserts none.
    format!(
        "{}, held AS (
            SELECT tag, slot, new_mark FROM fenced, LATERAL (
                SELECT FROM nextid_marks
                WHERE tag = fenced.tag AND slot = fenced.slot AND mark = old_mark FOR UPDATE) locked)
        {receipt}
        INSERT INTO nextid_marks SELECT * FROM held {if_stepped}
        ON CONFLICT (tag, slot) DO UPDATE SET mark = excluded.mark RETURNING tag",
        fenced_marks(at)
    )
}

/// The statement that writes definitions. `$3` to `$5` are arrays of the tags, their old revisions
/// and their new definitions, and `$6` is the length of each.
///
/// Each item gets a revision of its own, and the lock on the counter's row makes them commit in
/// order. The counter may be behind the tags, if only its table was restored.
pub fn definitions(at: Fence<'_>, any_new: bool, any_old: bool) -> String {
    let items = "INSERT INTO nextid_tags SELECT tag, base + place, definition
        FROM store, unnest($3, $4, $5) WITH ORDINALITY item (tag, revision, definition, place)";
    let create = format!("{items} WHERE item.revision = 0 ON CONFLICT DO NOTHING RETURNING tag");
    // Each row exists and is locked, so this inserts none.
    let change = format!(
        "{items}, LATERAL (
            SELECT FROM nextid_tags
            WHERE tag = item.tag AND revision = item.revision AND EXISTS (TABLE store) FOR UPDATE) locked
        ON CONFLICT (tag) DO UPDATE SET revision = excluded.revision, definition = excluded.definition
        RETURNING tag"
    );
    let swap = match (any_new, any_old) {
        (true, false) => create,
        (false, _) => change,
        (true, true) => {
            format!(
                ", made AS ({create}), changed AS ({change}) TABLE made UNION ALL TABLE changed"
            )
        }
    };
    format!("WITH {} {swap}", counted_store(at))
}

/// The statement that writes definitions and creates their tags' segment marks. It has the parameters of
/// [`definitions`], an array of the marks in `$7`, and a receipt in `$8` to `$10`, as [`moves`] has.
pub fn first_segments(at: Fence<'_>) -> String {
    // Each tag's row exists and is locked, so the last part inserts none.
    format!(
        "WITH {}, held AS (
            SELECT item.*, base
            FROM store, unnest($3, $4, $5, $7) WITH ORDINALITY item (tag, revision, definition, mark, place),
            LATERAL (
                SELECT FROM nextid_tags
                WHERE tag = item.tag AND revision = item.revision AND EXISTS (TABLE store) FOR UPDATE) locked),
        receipt AS (
            UPDATE nextid_marks SET mark = $10
            WHERE tag = $8 AND mark >= $9 AND mark < $10 AND (SELECT count(*) FROM held) > 0 RETURNING true),
        made AS (
            INSERT INTO nextid_marks SELECT tag, -1, mark FROM held WHERE EXISTS (TABLE receipt)
            ON CONFLICT DO NOTHING RETURNING tag)
        INSERT INTO nextid_tags SELECT tag, base + place, definition FROM held WHERE tag IN (TABLE made)
        ON CONFLICT (tag) DO UPDATE SET revision = excluded.revision, definition = excluded.definition
        RETURNING tag",
        counted_store(at)
    )
}

/// The statement that replaces the header by `$3`.
pub fn header(server: Option<&str>) -> String {
    format!("UPDATE nextid_store SET header = $3 WHERE header = $1 AND {}", same_server(server))
}

/// The statement that creates, changes or deletes the receipt `$3`, from the value `$4` to `$5`.
pub fn receipt(at: Fence<'_>, has_old: bool, has_new: bool) -> String {
    let store =
        format!("WITH store AS (SELECT FROM nextid_store WHERE {} FOR SHARE)", same_store(at));
    let row = "EXISTS (TABLE store) AND tag = $3 AND mark = $4";
    match (has_old, has_new) {
        (false, _) => {
            format!(
                "{store} INSERT INTO nextid_marks SELECT $3, 0, $5 FROM store ON CONFLICT DO NOTHING"
            )
        }
        (true, true) => format!("{store} UPDATE nextid_marks SET mark = $5 WHERE {row}"),
        (true, false) => format!("{store} DELETE FROM nextid_marks WHERE {row}"),
    }
}

/// Lets one batch of adds run at a time. It is evaluated in a statement of its own, so that the next sees all
/// that earlier batches have written. It also keeps their share locks from overlapping without end,
/// which would starve a change of a definition. The cast from text looks the table up anew each time.
pub const ADDS_IN_TURN: &str =
    "pg_advisory_xact_lock(6390, 'nextid_store'::text::regclass::oid::int)";

/// The statement that applies a batch of adds, after [`ADDS_IN_TURN`].
///
/// `$3` and `$4` are arrays of the tags and their revisions. `$5` to `$10` are arrays of each add's
/// tag, member, least, most, floor and count. With a receipt, `$11` to `$13` are as in [`moves`].
///
/// It returns no row if the batch has lost. Otherwise each row has an add's position from 1, its old
/// mark, and 1 if a new member's name has a definition.
pub fn adds(at: Fence<'_>, with_receipt: bool, any_tag: bool, any_member: bool) -> String {
    const RISES: &str = "BETWEEN low AND high AND (amount > 0 OR base >";
    let same_members = if any_member { MEMBERS.is_unchanged(at.signals) } else { "true".into() };
    let mut sql = format!(
        "WITH {},
        fence AS (
            SELECT FROM unnest($3, $4) item (tag, revision), LATERAL (
                SELECT FROM nextid_tags
                WHERE tag = item.tag AND revision = item.revision AND EXISTS (TABLE store)
                FOR SHARE) locked
            HAVING count(*) = cardinality($3))",
        shared_store(&format!("{} AND {same_members}", same_store(at)), ADD_WAITS_MS)
    );
    if with_receipt {
        sql += ", receipt AS (
            UPDATE nextid_marks SET mark = $13
            WHERE tag = $11 AND mark >= $12 AND mark < $13 AND EXISTS (TABLE fence) RETURNING true)";
    }
    let items = format!(
        "unnest($5, $6, $7, $8, $9, $10)
            WITH ORDINALITY item (tag, member, low, high, base, amount, place)
        WHERE EXISTS (TABLE {})",
        if with_receipt { "receipt" } else { "fence" }
    );
    let mut results = Vec::new();
    if any_tag {
        // Each row exists and is locked, so this inserts none.
        sql += &format!(
            ", tags AS (
                SELECT item.*,
                    (SELECT mark FROM nextid_marks WHERE tag = item.tag AND slot = -1 FOR UPDATE)
                FROM {items} AND member IS NULL),
            moved_tags AS (
                INSERT INTO nextid_marks SELECT tag, -1, greatest(mark, base) + amount FROM tags
                WHERE mark {RISES} mark)
                ON CONFLICT (tag, slot) DO UPDATE SET mark = excluded.mark)"
        );
        results.push("SELECT place, mark, NULL::int FROM tags");
    }
    if any_member {
        sql += &format!(
            ", members AS (
                SELECT item.*,
                    CASE WHEN mark IS NULL
                        THEN (SELECT 1 FROM nextid_tags WHERE tag = item.tag || item.member) END AS defined
                FROM (
                    SELECT item.*,
                        (SELECT mark FROM nextid_members WHERE family = item.tag AND member = item.member)
                    FROM {items} AND member IS NOT NULL OFFSET 0) item),
            moved_members AS (
                INSERT INTO nextid_members SELECT tag, member, greatest(mark, base) + amount
                FROM members WHERE defined IS NULL AND coalesce(mark, 0) {RISES} coalesce(mark, 0))
                ON CONFLICT (family, member) DO UPDATE SET mark = excluded.mark)"
        );
        results.push("SELECT place, mark, defined FROM members");
    }
    format!("{sql} {}", results.join(" UNION ALL "))
}

/// The statement that gives the positions, from 1, of the marks that others have locked. `$1` to `$3` are arrays of
/// their tags, slots and members. It comes after [`ADDS_IN_TURN`].
pub fn locked(any_member: bool) -> String {
    let is_locked =
        |row| format!("(SELECT true {row}) AND (SELECT true {row} FOR UPDATE SKIP LOCKED) IS NULL");
    let tag = is_locked("FROM nextid_marks WHERE tag = item.tag AND slot = item.slot");
    let member = is_locked("FROM nextid_members WHERE family = item.tag AND member = item.member");
    format!(
        "SELECT place FROM unnest($1, $2, $3) WITH ORDINALITY item (tag, slot, member, place)
        WHERE CASE WHEN member IS NULL THEN {tag} ELSE {} END",
        if any_member { &member } else { "false" }
    )
}

/// Defines `fenced`: the items whose fence holds, in the order of their names. The share locks make a
/// change to the header or a definition wait for a swap, or win over it.
fn fenced_marks(at: Fence<'_>) -> String {
    format!(
        "WITH {},
        fenced AS (
            SELECT item.*
            FROM unnest($3, $4, $5, $6, $7) item (tag, revision, slot, old_mark, new_mark), LATERAL (
                SELECT FROM nextid_tags
                WHERE tag = item.tag AND revision = item.revision AND EXISTS (TABLE store)
                FOR SHARE) locked
            ORDER BY item.tag COLLATE \"C\")",
        shared_store(&same_store(at), SWAP_WAITS_MS)
    )
}

/// Defines `store`, which takes `$6` revisions if the fence holds, and then has the one below them as its `base`.
fn counted_store(at: Fence<'_>) -> String {
    format!(
        "store AS (
            UPDATE nextid_store
            SET revision = greatest(revision, (SELECT max(revision) FROM nextid_tags)) + $6
            WHERE {} RETURNING revision - $6 AS base)",
        same_store(at)
    )
}

/// Defines `store`, which has a row if that of `nextid_store` meets the condition, and shares its lock. Every later
/// lock is one of a single tag, and is waited for only so long.
fn shared_store(condition: &str, wait_ms: u32) -> String {
    format!(
        "store AS (
            SELECT set_config('lock_timeout', '{wait_ms}', true)
            FROM (SELECT FROM nextid_store WHERE {condition} FOR SHARE) locked)"
    )
}

/// The condition on the row of `nextid_store`.
fn same_store(at: Fence<'_>) -> String {
    format!("header = $1 AND {} AND {}", MARKS.is_unchanged(at.signals), same_server(at.server))
}

/// A pooler can change servers under a live connection, so the statement itself must ask which server
/// runs it.
fn same_server(server: Option<&str>) -> String {
    if server.is_some() { format!("{} = $2", host_status::SERVER) } else { "true".into() }
}

/// Counts the members in about a thousand pages of their table, and scales that up. So it is exact for a smaller table,
/// and needs no statistics, which a restore or a crash leaves out. The stamp's rows start with a control character.
pub const COUNT_MEMBERS: &str = "
    WITH sample AS (
        SELECT least(100, 100 * 1000 * 8192.0 / (1 + pg_relation_size('nextid_members')))::float8)
    SELECT (count(*) * 100 / (TABLE sample))::bigint
    FROM nextid_members TABLESAMPLE SYSTEM ((TABLE sample)) REPEATABLE (0)
    WHERE ascii(family) >= 32";
