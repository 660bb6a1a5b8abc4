//! The PostgreSQL store. Each batch of swaps is one statement.
//!
//! A receipt is a row of `nextid_marks` whose name starts with a control character, as no tag's can.

mod cancel;
mod connection;
mod connector;
mod host_status;
mod place;
mod prepared;
mod replies;
mod schema;
mod standbys;
mod statements;
mod subscriptions;

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use connection::{Parameter, PostgresConnection, Statement};
use connector::PostgresConnector;
use prepared::Argument;
use replies::{column, failure, number};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::add::{Add, Found, Rise, revisions};
use super::backend::{
    BatchLimits, DefinitionSwap, Fence, FirstSegment, Head, MarkName, MarkSwap, ReceiptStep,
};
use super::place::cannot_see_restores;
use super::remote::{Pool, Precautions, Url, replica_warning};
use super::{Backend, Place, Record, Result, Slot, StoreSettings};

/// The most tags in one batch. This many take some tens of milliseconds, and more would save
/// little.
const BATCH: usize = 500;

const SEGMENT_SLOT: i32 = -1;
const RECEIPT_PREFIX: char = '\u{1}';

pub struct Postgres {
    pool: Pool<PostgresConnector>,
    create_anyway: bool,
    /// Whether the last reading of the place could use the table of members.
    has_members: AtomicBool,
    /// How many hosts the URL lists beside the primary.
    other_hosts: usize,
    precautions: Precautions,
}

impl Postgres {
    /// This doesn't connect.
    pub fn new(url: &Url, settings: &StoreSettings) -> Result<Self> {
        let pool = Pool::new(PostgresConnector::new(url, settings.timeout)?, url, settings);
        Ok(Self {
            pool,
            create_anyway: settings.create_anyway,
            has_members: true.into(),
            other_hosts: url.hosts.len() - 1,
            precautions: Precautions::of(settings),
        })
    }

    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.pool
            .read(async |connection| connection.read(sql, parameters).await.map_err(failure))
            .await
    }

    /// Runs statements as one transaction, and returns the rows of the last.
    async fn write(&self, statements: &[Statement<'_>]) -> Result<Vec<Row>> {
        self.pool
            .write(async |connection| {
                let reply = connection.write(statements).await;
                connection.confirm(reply)
            })
            .await
    }

    async fn read_place(&self, server: Option<&str>) -> Result<Place> {
        self.pool
            .read(async |connection| place::read(connection, server, &self.has_members).await)
            .await
    }

    /// Like [`Postgres::write`], for statements without parameters.
    async fn write_plain(&self, statements: &[String]) -> Result<Vec<Row>> {
        self.write(&statements.iter().map(|sql| (&**sql, &[][..])).collect::<Vec<_>>()).await
    }

    /// Runs a statement that writes, and returns whether it changed a row.
    async fn swap(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<bool> {
        Ok(!self.write(&[(&format!("{sql} RETURNING true"), parameters)]).await?.is_empty())
    }

    /// Runs a batch of swaps, and returns whether each of `tags` has won. The fence is `$1` and
    /// `$2`, the tags are `$3`, and `more` follow.
    async fn fenced(
        &self,
        sql: &str,
        at: Fence<'_>,
        tags: &[&str],
        more: &[Parameter<'_>],
    ) -> Result<Vec<bool>> {
        let first: [Parameter<'_>; 3] =
            [(&at.header, Type::TEXT), (&at.server, Type::TEXT), (&tags, Type::TEXT_ARRAY)];
        let rows = self.write(&[(sql, &[&first, more].concat())]).await?;
        let winners: HashSet<&str> =
            rows.iter().map(|row| column(row, 0)).collect::<Result<_>>()?;
        Ok(tags.iter().map(|tag| winners.contains(tag)).collect())
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn head(&self) -> Result<Head> {
        let mut head = self.pool.head().await?;
        if head.header.is_some() {
            head.place = self.read_place(head.server.as_deref()).await?;
        }
        Ok(head)
    }

    async fn swap_header(
        &self,
        old: Option<&str>,
        new: &str,
        server: Option<&str>,
    ) -> Result<bool> {
        if let Some(old) = old {
            let parameters: [Parameter<'_>; 3] =
                [(&old, Type::TEXT), (&server, Type::TEXT), (&new, Type::TEXT)];
            return self.swap(&statements::header(server), &parameters).await;
        }
        let beside_others = self.create_anyway;
        self.pool
            .write(async |connection| schema::create(connection, new, beside_others).await)
            .await
    }

    async fn stamp(&self, found: &Place, now_ms: u64) -> Result<()> {
        self.write_plain(&place::stamps(found, now_ms)).await.map(drop)
    }

    async fn renew_stamp(&self, found: &Place, now_ms: u64) -> Result<bool> {
        let statements = place::renewals(found, now_ms);
        Ok(statements.is_empty() || !self.write_plain(&statements).await?.is_empty())
    }

    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { loads: BATCH, swaps: BATCH, adds: BATCH }
    }

    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>> {
        let mut records = vec![Record::default(); tags.len()];
        for row in self.query(statements::LOAD, &[(&tags, Type::TEXT_ARRAY)]).await? {
            let record = &mut records[column::<i64>(&row, 0)? as usize - 1];
            let number = column::<i64>(&row, 2)? as u64;
            match column(&row, 1)? {
                None => {
                    record.revision = number;
                    record.definition = column(&row, 3)?;
                }
                Some(slot) => {
                    record.marks.insert(slot_of_number(slot), number);
                }
            }
        }
        Ok(records)
    }

    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>> {
        let tags = array(swaps, |swap| swap.tag);
        let revisions = array(swaps, |swap| swap.revision as i64);
        let slots = array(swaps, |swap| slot_number(swap.slot));
        let old = array(swaps, |swap| swap.old.map(|old| old as i64));
        let new = array(swaps, |swap| swap.new as i64);
        let mut parameters: Vec<Parameter<'_>> = vec![
            (&revisions, Type::INT8_ARRAY),
            (&slots, Type::INT4_ARRAY),
            (&old, Type::INT8_ARRAY),
            (&new, Type::INT8_ARRAY),
        ];
        let step = receipt.map(ReceiptParameters::of);
        if let Some(step) = &step {
            parameters.extend(step.list());
        }
        let sql = match swaps[0].old {
            None => statements::first_marks(at),
            Some(_) => statements::moves(at, step.is_some()),
        };
        self.fenced(&sql, at, &tags, &parameters).await
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        let tags = array(swaps, |swap| swap.tag);
        let revisions = array(swaps, |swap| swap.revision as i64);
        let new = array(swaps, |swap| swap.new);
        let count = swaps.len() as i64;
        let any_old = revisions.iter().any(|revision| *revision > 0);
        let sql = statements::definitions(at, revisions.contains(&0), any_old);
        let parameters: [Parameter<'_>; 3] =
            [(&revisions, Type::INT8_ARRAY), (&new, Type::TEXT_ARRAY), (&count, Type::INT8)];
        self.fenced(&sql, at, &tags, &parameters).await
    }

    async fn first_segments(
        &self,
        at: Fence<'_>,
        firsts: &[FirstSegment<'_>],
        receipt: ReceiptStep<'_>,
    ) -> Result<Vec<bool>> {
        let tags = array(firsts, |first| first.tag);
        let revisions = array(firsts, |first| first.revision as i64);
        let new = array(firsts, |first| first.definition);
        let count = firsts.len() as i64;
        let ends = array(firsts, |first| first.end as i64);
        let step = ReceiptParameters::of(receipt);
        let mut parameters: Vec<Parameter<'_>> = vec![
            (&revisions, Type::INT8_ARRAY),
            (&new, Type::TEXT_ARRAY),
            (&count, Type::INT8),
            (&ends, Type::INT8_ARRAY),
        ];
        parameters.extend(step.list());
        self.fenced(&statements::first_segments(at), at, &tags, &parameters).await
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        let fences = revisions(adds);
        let field = |of: fn(Rise) -> u64| Argument::Numbers(array(adds, |add| of(add.rise)));
        let mut arguments = vec![
            Argument::Text(at.header),
            Argument::Text(at.server.unwrap_or_default()),
            Argument::Names(array(&fences, |(tag, _)| *tag)),
            Argument::Numbers(array(&fences, |(_, revision)| *revision)),
            Argument::Names(array(adds, |add| add.tag)),
            Argument::Names(array(adds, |add| add.member.unwrap_or_default())),
            field(|rise| rise.least),
            field(|rise| rise.most),
            field(|rise| rise.floor),
            field(|rise| rise.count),
        ];
        let row;
        if let Some(ReceiptStep { name, least, new }) = receipt {
            row = receipt_row(name);
            arguments.extend([
                Argument::Text(&row),
                Argument::Number(least),
                Argument::Number(new),
            ]);
        }
        let any_tag = adds.iter().any(|add| add.member.is_none());
        let any_member = adds.iter().any(|add| add.member.is_some());
        let sql = statements::adds(at, receipt.is_some(), any_tag, any_member);
        let add = async |connection: &mut PostgresConnection| {
            let reply = connection.write_prepared(statements::ADDS_IN_TURN, &sql, &arguments).await;
            connection.confirm(reply)
        };
        let rows = self.pool.write(add).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let mut found = vec![Found::NoMark; adds.len()];
        for row in &rows {
            let position = number(row, 0)?.expect("each add has its position") as usize;
            let mark = number(row, 1)?;
            let is_defined = number(row, 2)?.is_some();
            found[position - 1] = match mark {
                _ if is_defined => Found::OwnRecord,
                Some(mark) => Found::Mark(mark as u64),
                None => Found::NoMark,
            };
        }
        Ok(Some(found))
    }

    async fn locked(&self, marks: &[MarkName<'_>]) -> Result<Vec<bool>> {
        let tags = array(marks, |mark| mark.tag);
        let slots = array(marks, |mark| slot_number(mark.slot));
        let members = array(marks, |mark| mark.member);
        let parameters: [Parameter<'_>; 3] =
            [(&tags, Type::TEXT_ARRAY), (&slots, Type::INT4_ARRAY), (&members, Type::TEXT_ARRAY)];
        let in_turn = format!("SELECT {}", statements::ADDS_IN_TURN);
        let sql = statements::locked(members.iter().any(Option::is_some));
        let mut locked = vec![false; marks.len()];
        for row in self.write(&[(&in_turn, &[]), (&sql, &parameters)]).await? {
            locked[column::<i64>(&row, 0)? as usize - 1] = true;
        }
        Ok(locked)
    }

    async fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let sql = format!(
            "SELECT member, mark FROM nextid_members WHERE family = $1 AND member >= $2
            ORDER BY member LIMIT {most}"
        );
        let rows = self.query(&sql, &[(&family, Type::TEXT), (&from, Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column::<i64>(row, 1)? as u64))).collect()
    }

    async fn count_members(&self) -> Result<u64> {
        let rows = self.query(statements::COUNT_MEMBERS, &[]).await?;
        let Some(row) = rows.first() else { return Ok(0) };
        Ok(column::<i64>(row, 0)? as u64)
    }

    async fn create_member_table(&self) -> Result<()> {
        self.write(&[(schema::MEMBER_TABLE, &[])]).await.map(drop)
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT substr(tag, 2), mark FROM nextid_marks
            WHERE tag >= $1 COLLATE \"C\" AND tag < $2 COLLATE \"C\"";
        // `~` is above every character of a receipt's name.
        let (start, end) = (receipt_row(prefix), receipt_row(prefix) + "~");
        let rows = self.query(sql, &[(&start, Type::TEXT), (&end, Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column::<i64>(row, 1)? as u64))).collect()
    }

    async fn swap_receipt(
        &self,
        at: Fence<'_>,
        name: &str,
        old: Option<u64>,
        new: Option<u64>,
    ) -> Result<bool> {
        let sql = statements::receipt(at, old.is_some(), new.is_some());
        let row = receipt_row(name);
        let old = old.map(|old| old as i64);
        let new = new.map(|new| new as i64);
        let parameters: [Parameter<'_>; 5] = [
            (&at.header, Type::TEXT),
            (&at.server, Type::TEXT),
            (&row, Type::TEXT),
            (&old, Type::INT8),
            (&new, Type::INT8),
        ];
        self.swap(&sql, &parameters).await
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT tag, definition FROM nextid_tags WHERE revision > $1";
        let rows = self.query(sql, &[(&(since as i64), Type::INT8)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        // The comparison and the order both follow the column's collation, as its index does.
        let later = if after.is_some() { "AND tag > $1" } else { "" };
        let sql = format!(
            "SELECT tag, definition FROM nextid_tags WHERE revision > 0 {later} ORDER BY tag LIMIT {most}"
        );
        let rows = self.query(&sql, &[(&after, Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let mut warnings =
            self.pool.read(async |connection| host_status::warnings(connection).await).await?;
        if self.read_place(None).await?.signals.is_empty() {
            warnings.push(cannot_see_restores("its tables are views"));
        }
        // Neither setting helps on a server without a name, which has a warning of its own.
        let head = self.pool.head().await?;
        if head.server.is_some() {
            let seen = self
                .pool
                .read(async |connection| host_status::synchrony(connection, self.other_hosts).await)
                .await?;
            warnings.extend(replica_warning(seen, self.precautions.with_recorded(&head)));
        }
        Ok(warnings)
    }
}

/// A [`ReceiptStep`] in the types of its row.
struct ReceiptParameters {
    row: String,
    least: i64,
    new: i64,
}

impl ReceiptParameters {
    fn of(step: ReceiptStep<'_>) -> Self {
        Self { row: receipt_row(step.name), least: step.least as i64, new: step.new as i64 }
    }

    fn list(&self) -> [Parameter<'_>; 3] {
        [(&self.row, Type::TEXT), (&self.least, Type::INT8), (&self.new, Type::INT8)]
    }
}

/// One field of each item.
fn array<S, T>(items: &[S], field: impl Fn(&S) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

fn slot_number(slot: Slot) -> i32 {
    match slot {
        Slot::Segment => SEGMENT_SLOT,
        Slot::Worker(worker) => worker as i32,
    }
}

fn slot_of_number(number: i32) -> Slot {
    match number {
        SEGMENT_SLOT => Slot::Segment,
        worker => Slot::Worker(worker as u32),
    }
}

fn receipt_row(name: &str) -> String {
    format!("{RECEIPT_PREFIX}{name}")
}
