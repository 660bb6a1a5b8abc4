//! Asks every store what it holds of one name, before anything about the name is changed.

use futures_util::future::join_all;
use smol_str::SmolStr;

use crate::engine::catalog::{Catalog, KnownTag, Routes, Trace, Traces, busy, store_error};
use crate::engine::definition::{Definition, PURGED_MARK, Stage, StoredTag};
use crate::engine::error::Error;
use crate::engine::records::{Attempt, await_names, retry};
use crate::engine::store::{Header, LoadedTag, Loss, Slot};
use crate::engine::stripe::Stripe;
use crate::engine::tag::{StoreHistory, StoreSet, Tag};

/// All that the stores say of one name.
#[derive(Default)]
pub struct Survey {
    /// The latest definition, dropped or not.
    pub definition: Option<Definition>,
    /// The stores of the route that answered. They are in the order of their stripes, which is the
    /// same on every node.
    pub routed: Vec<StoreAnswer>,
    /// The other stores that answered.
    pub others: Vec<StoreAnswer>,
    /// Why a store of the route could not be read, and why any other could not.
    pub unreachable: Option<Error>,
    pub unreachable_elsewhere: Option<Error>,
    /// The name is under a family, and has no record of its own. Only a request to create a tag of
    /// this very name may give it one.
    pub is_member: bool,
}

/// What one store says of a name.
pub struct StoreAnswer {
    pub index: usize,
    pub loaded: LoadedTag,
    pub stored: StoredTag,
    /// What the store should hold, given all that this node knows of the tag.
    pub corrected: Result<StoredTag, Error>,
}

impl StoreAnswer {
    pub fn new(index: usize, mut loaded: LoadedTag) -> Result<Self, Error> {
        let stored = StoredTag::of(&loaded.record)?;
        // What a purge has left of a mark stands for none.
        let has_purged_mark =
            stored.stage().is_claim() && loaded.mark(Slot::Segment) == Some(PURGED_MARK);
        if has_purged_mark {
            loaded.record.marks.remove(&Slot::Segment);
        }
        Ok(Self { index, loaded, corrected: Ok(stored.clone()), stored })
    }
}

impl Survey {
    /// Whether the tag is in doubt in a store of its route.
    pub fn is_in_doubt(&self) -> bool {
        self.routed.iter().any(|answer| answer.stored.check_doubt(&answer.loaded, "").is_err())
    }

    /// The definition, unless the tag is dropped or unknown.
    pub fn live(&self) -> Option<&Definition> {
        self.definition.as_ref().filter(|definition| !definition.dropped)
    }

    /// Like [`Survey::live`], with the error for a request.
    pub fn existing(&self) -> Result<&Definition, Error> {
        self.live().ok_or_else(|| {
            if self.definition.is_some() { Error::Dropped } else { Error::NoSuchTag }
        })
    }

    /// The highest segment mark in the route.
    pub fn segment_mark(&self) -> Option<u64> {
        self.routed.iter().filter_map(|answer| answer.loaded.mark(Slot::Segment)).max()
    }

    /// How often the name has been purged.
    pub fn purges(&self) -> u32 {
        self.answers().map(|answer| answer.stored.definition.purges).max().unwrap_or(0)
    }

    /// The highest floor of a new tag for which no mark need be raised.
    pub fn unwritten_floor(&self) -> u64 {
        if self.purges() > 0 { PURGED_MARK } else { 1 }
    }

    /// Whether a table of Leaf's has a row for the name, even one that can't be used.
    pub fn has_row(&self) -> bool {
        self.segment_mark().is_some()
            || self.routed.iter().any(|answer| answer.loaded.record.no_segment.is_some())
    }

    /// The stores that have any record of the name, which is then no member of a family there.
    pub fn stores_with_record(&self) -> StoreSet {
        let mut stores = StoreSet::default();
        for StoreAnswer { index, loaded, .. } in self.answers() {
            let has_record = loaded.record.definition.is_some() || !loaded.record.marks.is_empty();
            stores.set(*index, has_record);
        }
        stores
    }

    pub fn routed_headers(&self) -> impl Iterator<Item = &Header> {
        self.routed.iter().map(|answer| answer.loaded.header())
    }

    /// Whether those stores own all IDs between them, so that no other can issue any of this tag.
    pub fn has_all_stripes(&self) -> bool {
        Stripe::cover_all(self.routed_headers().map(|header| header.stripe))
    }

    pub fn answers(&self) -> impl Iterator<Item = &StoreAnswer> {
        self.routed.iter().chain(&self.others)
    }

    /// The name's stage in each store that answered.
    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.answers().map(|answer| answer.stored.stage())
    }

    /// The stores that would have the tag if they had forgotten nothing: those of its route, and any
    /// that has claimed it.
    pub fn homes(&self) -> impl Iterator<Item = &StoreAnswer> {
        self.routed.iter().chain(self.others.iter().filter(|answer| self.has_claimed(answer)))
    }

    /// The stores that are not among [`Survey::homes`].
    pub fn bystanders(&self) -> impl Iterator<Item = &StoreAnswer> {
        self.others.iter().filter(|answer| !self.has_claimed(answer))
    }

    pub fn check_route_answered(&self) -> Result<(), Error> {
        self.unreachable.clone().map_or(Ok(()), Err)
    }

    pub fn check_all_answered(&self) -> Result<(), Error> {
        self.check_route_answered()?;
        self.unreachable_elsewhere.clone().map_or(Ok(()), Err)
    }

    /// Refuses to call a name unknown, or to create it, while an absent node may yet put it back.
    pub fn check_no_roll_call(&self, routes: &Routes) -> Result<(), Error> {
        self.check_no_loss(routes, Loss::awaits_roll_call_for)
    }

    /// Refuses a name that a store in doubt has no skip for.
    pub fn check_no_doubt(&self, routes: &Routes) -> Result<(), Error> {
        self.check_no_loss(routes, Loss::awaits_skip_for)
    }

    fn check_no_loss(&self, routes: &Routes, awaits: fn(&Loss, &str) -> bool) -> Result<(), Error> {
        for StoreAnswer { index, loaded, .. } in &self.routed {
            let mut losses = loaded.header().losses.after(0);
            let name = &loaded.tag;
            if let Some(loss) = losses.find(|loss| loss.stops_all_tags() && awaits(loss, name)) {
                let doubt = loss.doubt(loaded.now_ms);
                return Err(Error::in_doubt(routes.store(*index).name(), name, doubt));
            }
        }
        Ok(())
    }

    /// Takes the definition from the tag in memory, and works out what each store of the route should hold.
    fn add_known(&mut self, routes: &Routes, tag: &Tag, histories: &[StoreHistory]) {
        let known = KnownTag::of(tag);
        // A late answer, or a stripe that a purge has not reached, can bring a purged tag back into memory.
        if self.routed.iter().any(|answer| known.definition.is_purged_by(&answer.stored.definition))
        {
            return;
        }
        for StoreAnswer { index, loaded, stored, corrected } in &mut self.routed {
            let history = histories.iter().find(|history| history.store() == *index);
            let history = history.copied().unwrap_or_default();
            *corrected = known.correction(stored, loaded, history, routes.store(*index));
        }
        self.definition = Some(known.definition);
    }

    /// Fails if another store is in the way of the name, or if the name is unknown and may not be new.
    fn check_unobstructed(&self, catalog: &Catalog, name: &str) -> Result<(), Error> {
        let obstacle = catalog.obstacle(name);
        if self.definition.is_some() {
            return obstacle.map_or(Ok(()), Err);
        }
        // The claim may be that of the very store that is down.
        let is_claimed = self.stages().any(|stage| stage.is_claim() && *stage != Stage::Purged);
        if is_claimed {
            self.check_all_answered()?;
        }
        if let Some(obstacle) =
            obstacle.or_else(|| self.obstacle_to_creating(&catalog.routes, name))
        {
            return Err(obstacle);
        }
        self.check_route_answered()?;
        // It has left that store, and has not arrived in its own.
        let has_left = |answer: &StoreAnswer| {
            matches!(answer.stored.stage(), Stage::Arriving { .. } | Stage::Moved { .. })
        };
        if self.others.iter().any(has_left) {
            return Err(Error::NotMigrated {
                store: catalog.routes.first_store(name).name().into(),
            });
        }
        Ok(())
    }

    /// What these very answers hold against a new tag. The catalog keeps the answer that was asked for last,
    /// which the store may have given first.
    fn obstacle_to_creating(&self, routes: &Routes, name: &str) -> Option<Error> {
        let mut traces = Traces::default();
        for StoreAnswer { index, stored, .. } in self.answers() {
            let is_routed = routes.route(name).contains(*index);
            traces.note(*index, 0, Trace::of(stored.stage(), is_routed));
        }
        traces.obstacle(routes, name, None)
    }

    fn has_claimed(&self, answer: &StoreAnswer) -> bool {
        self.stages().flat_map(Stage::elsewhere).any(|it| it.id == answer.loaded.header().id)
    }
}

/// Reads the name from every store, and passes what they hold to the catalog. It fails if no change
/// to the name could be safe: when another store is in the way, or one that may know it is down.
pub async fn ask_all_stores(catalog: &Catalog, name: &str) -> Result<Survey, Error> {
    retry(|| try_survey(catalog, name), || Err(busy(catalog.routes.first_store(name)))).await
}

async fn try_survey(catalog: &Catalog, name: &str) -> Result<Attempt<Survey>, Error> {
    let mut survey = ask_once(catalog, name).await?;
    if survey.definition.is_some() {
        return Ok(Attempt::Done(survey));
    }
    // To tell whether a new name is a member, this node must know every family that the stores
    // had when they answered.
    let is_behind =
        |answer: &&StoreAnswer| !catalog.polls[answer.index].knows_names(answer.loaded.header());
    let behind = survey.answers().find(is_behind).map(|answer| answer.index);
    if let Some(index) = behind {
        await_names(catalog, index).await?;
        return Ok(Attempt::Again);
    }
    survey.is_member = survey.segment_mark().is_none()
        && family_of_member(catalog, name, survey.stores_with_record()).is_some();
    if !survey.is_member {
        survey.check_no_roll_call(&catalog.routes)?;
    }
    Ok(Attempt::Done(survey))
}

/// The family that `name` is a member of, given the stores that have a record of that very name.
pub fn family_of_member(catalog: &Catalog, name: &str, records: StoreSet) -> Option<SmolStr> {
    catalog.tags.family_of(name).filter(|family| !catalog.routes.route(family).overlaps(records))
}

async fn ask_once(catalog: &Catalog, name: &str) -> Result<Survey, Error> {
    let routes = &catalog.routes;
    let route = routes.route(name);
    let mut survey = Survey::default();
    // Taken before the reads, so that only a store that went backwards can be behind them.
    let tag_before = catalog.tags.get(name.as_bytes());
    let mut histories = Vec::new();
    if let Some(tag) = &tag_before {
        histories.extend_from_slice(tag.supply.lock().histories());
    }
    let mut tag = tag_before.clone();
    let asked = catalog.next_read_number();
    let readings = join_all(routes.stores().map(|store| store.load(name))).await;
    for (index, reading) in readings.into_iter().enumerate() {
        let routed = route.contains(index);
        match reading.map_err(|error| store_error(routes.store(index), &error)) {
            Err(error) if routed => survey.unreachable = Some(error),
            Err(error) => survey.unreachable_elsewhere = Some(error),
            Ok(loaded) => {
                let answer = StoreAnswer::new(index, loaded)?;
                let is_bare = *answer.stored.stage() == Stage::Absent
                    && !answer.loaded.record.marks.is_empty();
                if is_bare && !routed {
                    catalog.note_trace(name, index, asked, Trace::Stray)?;
                } else if let Some(learnt) = catalog.learn(name, index, asked, &answer.stored)? {
                    tag = Some(learnt);
                }
                if routed {
                    survey.routed.push(answer);
                } else {
                    survey.others.push(answer);
                }
            }
        }
    }
    survey.routed.sort_by_key(|answer| answer.loaded.header().stripe.to_bits());
    // What is known of a purged tag says nothing of the one that has taken its name.
    if tag_before.is_some_and(|tag| tag.state().is_purged) {
        histories.clear();
    }
    if tag.as_ref().is_none_or(|tag| tag.state().is_purged) {
        tag = catalog.tags.get(name.as_bytes());
    }
    if let Some(tag) = &tag {
        survey.add_known(routes, tag, &histories);
    }
    survey.check_unobstructed(catalog, name)?;
    Ok(survey)
}
