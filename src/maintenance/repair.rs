//! `nextid repair`: moves every mark past anything that may have been issued.

use anyhow::{Context, Result};

use super::{for_each, names, open, raise_marks, retry, stored_or_adopted};
use crate::clock::rfc3339;
use crate::ids::MAX_ID;
use crate::store::sled::Salvage;
use crate::store::{Marks, Settings, Slot, Store};
use crate::stripe::Stripe;
use crate::tag::{Stored, default_reserve_ms};

/// How far a repair moves each tag.
#[derive(Clone, Copy)]
struct Leap {
    /// In ID space.
    ids: u64,
    /// More, counting only the IDs that the stripe owns.
    skip: (u64, Stripe),
    /// The latest end of any window that is known of.
    window_end_ms: u64,
    /// The present, if windows may have been reserved right up to it.
    now_ms: Option<u64>,
    shared: bool,
}

pub async fn repair(settings: Settings, skip: Option<u64>, now_ms: u64) -> Result<String> {
    let location = settings.location.clone();
    let salvage = location.directory().map(Salvage::read).transpose();
    match (
        salvage.with_context(|| format!("the store at {location} can't be repaired"))?.flatten(),
        skip,
    ) {
        (Some(salvage), skip) => rebuild(salvage, skip, now_ms),
        (None, skip) => {
            let (store, header) = open(Store::new(Settings { create: false, ..settings })?).await?;
            match skip {
                Some(ids) => {
                    skip_ahead(
                        &store,
                        Leap {
                            ids: 0,
                            skip: (ids, header.stripe),
                            window_end_ms: 0,
                            now_ms: Some(now_ms),
                            shared: store.is_shared(),
                        },
                    )
                    .await
                }
                None => Ok(format!(
                    "The store at {location} is not damaged, and nothing was changed.\nIf it is a restored backup, \
                     run this again with --skip N."
                )),
            }
        }
    }
}

/// Everything goes into one commit, so that no half-repaired store can be started.
fn rebuild(mut salvage: Salvage, skip: Option<u64>, now_ms: u64) -> Result<String> {
    let known = salvage.slack.or(skip.map(|_| 0)).context(
        "the witness is lost, so nothing shows how far the marks had got; run this again with --skip N, \
         where N is more than any tag can have moved since these files were last whole, counting reserves, SET and TAG ADVANCE",
    )?;
    let ids = known.saturating_add(skip.unwrap_or(0));
    let leap = Leap {
        ids: known,
        skip: (skip.unwrap_or(0), salvage.contents.header.stripe),
        window_end_ms: salvage.latest_window_end_ms,
        now_ms: skip.map(|_| now_ms),
        shared: false,
    };
    for (name, record) in &mut salvage.contents.records {
        let mut stored = Stored::of(record)?.unwrap_or_default();
        leap.apply(&mut stored, &mut record.marks).with_context(|| format!("tag '{name}'"))?;
        if salvage.may_have_lost_retirements {
            stored.halted_below = stored.halted_below.max(Some(stored.definition.floor));
            stored.may_have_moved = true;
        }
        record.definition = Some(stored.encode());
    }
    let (count, lost) = (salvage.contents.records.len(), salvage.lost_tags);
    let forgot = skip.is_some() || lost > 0;
    if forgot {
        salvage.contents.header.may_have_forgotten(leap.forgotten_until_ms());
    }
    let windows = match salvage.latest_window_end_ms {
        0 => String::new(),
        end_ms => format!(", and every snowflake tag to {} or later", rfc3339(end_ms)),
    };
    let halted = if salvage.may_have_lost_retirements { HALTED_NOTE } else { "" };
    let kept = salvage.rebuild(now_ms)?;
    let mut report = format!(
        "Kept the damaged files in {}.\nSalvaged {count} tags and lost {lost}.\n",
        kept.display()
    );
    report += &format!("Moved every segment tag forward by {ids}{windows}.\n");
    if lost > 0 && skip.is_none() {
        report += &format!("No lost segment tag had issued an ID as high as {ids}.\n");
    }
    report += "The last changes to settings, and the last drops, may be lost: check TAG INFO.\n";
    Ok(report + halted + if forgot { CREATION_NOTE } else { "" })
}

async fn skip_ahead(store: &Store, leap: Leap) -> Result<String> {
    store.change_header(|header| header.may_have_forgotten(leap.forgotten_until_ms())).await?;
    let names = names(store).await?;
    let skip = async |name: &str| {
        let define = async || {
            let loaded = store.load(name).await?;
            let (mut stored, mut marks) =
                (stored_or_adopted(&loaded)?, loaded.record.marks.clone());
            leap.apply(&mut stored, &mut marks)?;
            Ok(store.define(&loaded, &stored.encode()).await?.then_some(marks))
        };
        raise_marks(store, name, &retry(define).await?).await
    };
    for_each(&names, skip)
        .await
        .context("the repair is not complete; run it again before starting any node")?;
    let (count, ids) = (names.len(), leap.skip.0);
    Ok(format!(
        "Moved {count} tags forward: segment tags by {ids}, and snowflake tags to a full window past now.\n{CREATION_NOTE}"
    ))
}

const HALTED_NOTE: &str = "Some tags were migrated out of this store, and the record of which is lost, so all are \
    halted. Resume with TAG ADVANCE only those that still belong here.\n";

const CREATION_NOTE: &str = "A forgotten tag would look new, so from now on a tag in this store is made only by an \
                             admin, with TAG CREATE and an explicit start, or with SET.";

impl Leap {
    /// The floor rises too: it covers the worker numbers whose marks are lost, and makes running
    /// nodes discard what they hold.
    fn apply(self, stored: &mut Stored, marks: &mut Marks) -> Result<()> {
        let definition = &mut stored.definition;
        let floor = match definition.resolve(self.shared)?.snowflake() {
            Some(snowflake) => {
                let end_ms = self.end_ms(snowflake.slack_ms()).min(snowflake.layout.end_ms());
                marks.values_mut().for_each(|mark| *mark = end_ms.max(*mark));
                snowflake.layout.first_id_from(end_ms)
            }
            None => {
                let mark = marks.entry(Slot::Segment).or_default();
                let (skip, stripe) = self.skip;
                let known = definition.floor.max(*mark).saturating_add(self.ids).min(MAX_ID + 1);
                *mark = stripe.end_of(known, skip).min(MAX_ID + 1);
                *mark
            }
        };
        definition.floor = definition.floor.max(floor);
        definition.version += 1;
        if !stored.may_have_moved {
            stored.resume(stored.definition.floor);
        }
        Ok(())
    }

    fn end_ms(self, window_ms: u64) -> u64 {
        self.window_end_ms.max(self.now_ms.map_or(0, |now_ms| now_ms + window_ms))
    }

    /// A forgotten tag's settings are gone too. This assumes the defaults, and a tick of up to 1 s.
    fn forgotten_until_ms(self) -> u64 {
        self.end_ms(default_reserve_ms(self.shared) + 2000)
    }
}
