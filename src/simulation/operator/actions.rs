//! What operators and databases do to a fleet, and what the manual says to do afterwards.

use std::sync::atomic::Ordering::Relaxed;

use super::super::copies::Sign;
use super::super::machine::{Machine, replace_data, runtime, tag_of};
use super::fleet::{File, LARGE_SKIP, Process};
use super::*;

/// How many IDs a day has, in the tags that have a period.
const DAY_IDS: u64 = 100_000_000_000;

pub struct Backup {
    store: usize,
    data: Data,
    /// The one migration since, which a restore may have to run again.
    since: Option<Migration>,
}

#[derive(Clone, Copy)]
struct Migration {
    from: usize,
    to: usize,
    tags: Option<&'static str>,
}

impl Fleet {
    /// Does one thing, or mostly nothing.
    pub fn act(&mut self) {
        let node = self.random.usize(..3);
        let tag = self.random.usize(..TAG_COUNT);
        let file = self.file();
        let store = match file.other {
            Some(other) if self.random.bool() => other,
            _ => file.main,
        };
        match self.random.u16(..500) {
            0..12 => self.restart_on_some_file(node),
            12..15 => self.machines[node].paused_until_ms = self.now_ms + self.random.u64(..1500),
            15..45 => self.stores.iter().for_each(Memory::deliver_delayed),
            45..52 => self.reload(node),
            52..54 => self.delete_row(tag),
            54..74 => self.follow_advice(node, tag),
            74..84 => self.replicate(store),
            84..88 if self.has_room_for_a_loss() => self.fail_over(store),
            88..92 => self.move_some_store(),
            92..94 => self.back_up(store),
            94..96 if self.now_ms > 4000 && self.has_room_for_a_loss() => self.restore(),
            96..98 => self.start_a_clone(store),
            _ => {}
        }
    }

    /// Stops the faults and applies the remedies that errors name. Then every node serves every tag.
    pub fn recover(&mut self) {
        self.observer.is_calm.store(true, Relaxed);
        self.open_names(TAG_COUNT);
        self.machines.clear();
        let File { main, other } = self.file();
        if let Some(other) = other {
            self.run_migration(Migration { from: main, to: other, tags: Some("o*") });
        }
        for gone in (0..self.stores.len()).filter(|store| *store != main && Some(*store) != other) {
            let id = self.header(gone).id;
            for store in [main].into_iter().chain(other) {
                let id = id.clone();
                self.command([store], async move |[store]| release_claims(store, &id).await)
                    .unwrap();
            }
        }
        self.restart_all();
        self.machines.iter_mut().for_each(|machine| machine.clients = JoinSet::new());
        // Until then, a roll call's error asks for nothing.
        for _ in 0..11 {
            self.advance(1000);
        }
        for (tag, node) in (0..TAG_COUNT).flat_map(|tag| [0, 1, 2].map(|node| (tag, node))) {
            for _ in 0..4 {
                self.follow_advice(node, tag);
            }
            let drawn = self.on_node(node, async move |process| process.draw(tag, 5).await);
            drawn.unwrap_or_else(|refusal| panic!("{}: {refusal}", self.tags[tag].0));
        }
    }

    fn header(&self, store: usize) -> Header {
        header_of(&self.stores[store])
    }

    fn restart_on_some_file(&mut self, node: usize) {
        let file = match self.random.u8(..6) {
            _ if self.hazard != Hazard::WrongFiles => Some(self.file()),
            0 => None,
            1 => Some(File { other: None, ..self.file() }),
            2 => self.random.choice(&self.files).copied(),
            _ => Some(self.file()),
        };
        if self.random.bool() {
            self.on_node(node, async |process| process.node.registry.close().await);
        }
        self.restart(node, file);
    }

    fn reload(&mut self, node: usize) {
        let (name, _) = self.tags[self.random.usize(..2)];
        let settings = parse_settings(&format!("step 2 max_step {}", self.random.u8(2..40)));
        let tags = [(name.into(), settings)].into();
        let auto_create = Some(vec![pattern("?[13]")]);
        let configured = DeclaredTags { tags, auto_create, ..DeclaredTags::default() };
        let machine = &mut self.machines[node];
        let settle = machine.process.node.registry.reload(configured).unwrap();
        machine.clients.spawn_on(settle, machine.runtime.handle());
    }

    fn delete_row(&mut self, tag: usize) {
        let name = self.tags[tag].0;
        if let Some(record) = self.stores[self.home(name)].data.lock().records.get_mut(name) {
            record.marks.remove(&Slot::Segment);
        }
    }

    /// Past every ID that any node may hold. 0 for a snowflake tag.
    fn highest_mark(&self, name: &str) -> u64 {
        let highest = |memory: &Memory| {
            let data = memory.data.lock();
            let moves = data.moves.iter().filter(|m| m.tag == name && m.slot == Slot::Segment);
            moves.map(|m| m.new).max()
        };
        // A member's stored mark lacks the skips, and IDs in flight are not yet seen.
        let issued = self.tags.iter().zip(&self.observer.highest_issued);
        let members =
            issued.filter(|((other, _), _)| other.contains(':') && tag_of(other) == tag_of(name));
        let members = members.map(|(_, id)| id.load(Relaxed) + 10_000);
        let first = if name.contains("day") { 20240101 * DAY_IDS + 1 } else { 0 };
        self.stores.iter().filter_map(highest).chain(members).fold(first, u64::max)
    }

    /// An admin follows the advice in a tag's error, on a node with the right file.
    fn follow_advice(&mut self, node: usize, tag: usize) {
        if self.machines[node].process.file != Some(self.file()) {
            return;
        }
        let Err(refusal) = self.on_node(node, async move |process| process.draw(tag, 1).await)
        else {
            return;
        };
        let (name, settings) = self.tags[tag];
        let highest = self.highest_mark(name);
        let name = tag_of(name);
        let uncovered = refusal.message.contains("backwards");
        assert!(!uncovered, "{name} needs an admin, although a skip covers every loss: {refusal}");
        let least = refusal.message.contains("halted").then(|| least_to_advance(&refusal));
        // A tag that is still served from a directory must not catch up with the new one.
        let start = if name.ends_with("time") { 1 } else { highest + LARGE_SKIP };
        let is_in_doubt = refusal.message.contains("in doubt");
        let (tags, ids) = match self.random.u8(..4) {
            0 if !name.contains("day") => ("*", self.enough_for(&self.tags.map(|(name, _)| name))),
            _ => (name, self.enough_for(&[name])),
        };
        let has_roll_call =
            refusal.message.contains("answered") || refusal.message.contains("running that");
        let advances = self.random.u8(..4) == 0 && !has_roll_call;
        let _ = self.on_node(node, async move |process| match least {
            Some(least) => process.node.advance(name, highest.max(least)).await,
            None if is_in_doubt && advances => process.node.advance(name, highest).await,
            None if is_in_doubt => {
                let skipped = process.node.skip(tags, ids).await.map(drop);
                // Until its family exists, a member is an unknown name, which that skip doesn't match.
                if name.ends_with(':') {
                    process.node.create(name, settings).await
                } else {
                    skipped
                }
            }
            None if refusal.code == Code::NoTag => {
                match process.node.create(name, settings).await {
                    Err(refusal) if refusal.message.contains("with a start") => {
                        process.node.create(name, &format!("{settings} start {start}")).await
                    }
                    created => created,
                }
            }
            None => Ok(()),
        });
        // No skip covers a lost command that moved a tag by more than the skip.
        self.replicate(self.home(name));
        if is_in_doubt {
            let File { main, other } = self.file();
            if let Some(other) = other {
                self.replicate(other);
            }
            self.replicate(main);
        }
    }

    fn replicate(&mut self, store: usize) {
        self.replicas[store] = self.stores[store].data.lock().clone();
    }

    fn fail_over(&mut self, store: usize) {
        // A process that nobody has seen is covered only by a skip.
        let is_seen = |machine: &Machine<Process>| {
            machine.process.node.has_seen_all_who_use(&self.stores[store])
        };
        let is_covered = match self.hazard {
            Hazard::WrongFiles => false,
            Hazard::LossWithSkip => true,
            Hazard::LossWithoutSkip => self.machines.iter().all(is_seen),
        };
        if !is_covered {
            self.replicate(store);
        }
        let mut promoted = self.replicas[store].clone();
        promoted.head.server = Some(format!("promoted at {}", self.now_ms));
        self.note(format_args!("store {store} fails over"));
        let before = self.header(store).primary;
        replace_data(&self.stores[store], promoted);
        // A second failover that loses the record of the first can defeat the skip.
        while self.header(store).primary.as_ref().map(|p| p.term) <= before.as_ref().map(|p| p.term)
        {
            self.advance(20);
            let _ = self.command([store], async |[store]| store.probe().await);
        }
        self.replicate(store);
    }

    fn back_up(&mut self, store: usize) {
        let data = self.stores[store].data.lock().clone();
        self.note(format_args!("store {store} is backed up"));
        self.backup = Some(Backup { store, data, since: None });
    }

    fn restore(&mut self) {
        let Some(Backup { store, data, since }) = self.backup.take() else { return };
        self.machines.clear();
        self.note(format_args!("store {store} is restored"));
        // The manual asks for more while a snowflake tag is ahead of the clock.
        self.advance(if *self.tags == LOOSE_TAGS { 3_600_000 } else { 15 * 3_600_000 });
        // The operator does nothing until an error says what to do, unless no sign can show the restore.
        if self.random.u8(..4) > 0 {
            let copy = self.copy_of(data);
            replace_data(&self.stores[store], copy);
            self.replicate(store);
        } else {
            replace_data(&self.stores[store], data);
            self.skip_with_all_stopped(store);
        }
        if let Some(migration) = since {
            self.run_migration(migration);
        }
        self.restart_all();
    }

    fn copy_of(&mut self, data: Data) -> Data {
        let sign = self.random.choice(Sign::ALL).unwrap();
        self.note(format_args!("the copy shows {sign:?}"));
        sign.on(data, self.now_ms)
    }

    /// Starts a node on a copy of a store, while the original goes on.
    fn start_a_clone(&mut self, store: usize) {
        let clone = Memory::default();
        let data = self.stores[store].data.lock().clone();
        *clone.data.lock() = self.copy_of(data);
        runtime().block_on(async {
            let Ok(node) = self.setup(vec![(clone, "")]).try_start(0).await else { return };
            for (name, _) in self.tags {
                let drawn = node.draw(name, DrawRequest::UpTo(1)).await;
                assert!(drawn.is_err(), "a clone has issued {drawn:?} of {name}");
            }
        });
    }

    /// Gives some tags skips of their own, and mostly the rest a general one, which may be too large for
    /// a period. What that leaves in doubt is answered later, on running nodes.
    fn skip_with_all_stopped(&mut self, store: usize) {
        self.machines.clear();
        // The copy may have been in doubt already.
        self.end_doubts(store);
        let mut rest: Vec<_> = self.tags.iter().map(|(name, _)| tag_of(name)).collect();
        rest.sort_unstable();
        rest.dedup();
        self.random.shuffle(&mut rest);
        let own = rest.split_off(self.random.usize(1..=rest.len()));
        for name in &own {
            let ids = self.enough_for(&[name]);
            self.repair(store, name, ids);
        }
        if own.is_empty() || self.random.u8(..4) > 0 {
            let ids = self.enough_for(&rest) + if self.random.bool() { DAY_IDS } else { 0 };
            self.repair(store, "*", ids);
        }
        self.replicate(store);
    }

    /// A skip of a random size that covers all that these tags can have lost.
    fn enough_for(&mut self, names: &[&str]) -> u64 {
        let margins = [0, 1, self.random.u64(..LARGE_SKIP)];
        self.most_lost(names) + margins[self.random.usize(..3)]
    }

    fn most_lost(&self, names: &[&str]) -> u64 {
        let lost = |name: &&str| match self.highest_mark(name) {
            mark if name.contains("day") => mark % DAY_IDS,
            mark => mark,
        };
        names.iter().map(lost).max().unwrap()
    }

    /// Each such skip doubles the marks, and a day's IDs must last to the end of the run.
    fn has_room_for_a_loss(&self) -> bool {
        self.most_lost(&self.tags.map(|(name, _)| name)) < DAY_IDS / 32
    }

    /// Runs a repair until it gets through.
    fn repair(&mut self, store: usize, tags: &str, ids: u64) {
        self.note(format_args!("store {store} is repaired: {tags} skips {ids}"));
        for attempt in 0.. {
            let tags = tags.to_owned();
            match self.command([store], async move |[store]| skip_tags(store, &tags, ids).await) {
                Ok(_) => return,
                Err(error) => assert!(attempt < 200, "{error:#}"),
            }
        }
    }

    /// Follows a repair's report until nothing in the store is in doubt, not even a dropped tag.
    fn end_doubts(&mut self, store: usize) {
        while self.command([store], async |[store]| probe_to_migrate(store).await).is_err() {}
        let names = self.tags.map(|(name, _)| tag_of(name));
        let mut was_in_doubt = self.header(store).losses.first_open().is_some();
        for name in names {
            while self.is_in_doubt(store, name) {
                let ids = self.enough_for(&[name]);
                self.repair(store, name, ids);
                was_in_doubt = true;
            }
        }
        if self.header(store).losses.first_open().is_some() {
            let ids = self.enough_for(&names);
            self.repair(store, "*", ids);
            return self.end_doubts(store);
        }
        if was_in_doubt {
            self.replicate(store);
        }
    }

    fn is_in_doubt(&self, store: usize, name: &str) -> bool {
        let link = self.stores[store].client(0);
        runtime().block_on(async {
            let store = self.setup(vec![(link, "")]).store(0).with_access(Access::Look);
            store.probe().await.unwrap();
            let loaded = store.load(name).await.unwrap();
            StoredTag::of(&loaded.record).unwrap().check_doubt(&loaded, "").is_err()
        })
    }

    fn move_some_store(&mut self) {
        let File { main, other } = self.file();
        let new = self.new_store();
        let before = self.files.len().checked_sub(2).map(|at| self.files[at]);
        let whole = |from, to| Migration { from, to, tags: None };
        let (migration, file) = match (other, before, self.random.u8(..4)) {
            (_, Some(back), 0) if back.main != main && back.other == other => {
                (whole(main, back.main), back)
            }
            (_, _, 1) => (whole(main, new), File { main: new, other }),
            (Some(other), _, 2) => (whole(other, main), File { main, other: None }),
            (Some(other), ..) => (whole(other, new), File { main, other: Some(new) }),
            (None, ..) => (
                Migration { from: main, to: new, tags: Some("o*") },
                File { main, other: Some(new) },
            ),
        };
        // A backup is good for one migration: an older one would need all of them run again.
        self.backup = None;
        if self.random.bool() {
            let store = [migration.from, migration.to][self.random.usize(..2)];
            self.back_up(store);
        }
        if let Some(backup) = &mut self.backup {
            backup.since = Some(migration);
        }
        self.run_migration(migration);
        self.files.push(file);
        for node in 0..3 {
            if self.hazard != Hazard::WrongFiles || self.random.bool() {
                self.restart(node, Some(file));
            }
        }
    }

    /// Runs a migration until it gets through.
    fn run_migration(&mut self, Migration { from, to, tags }: Migration) {
        self.note(format_args!("migrating {tags:?} from store {from} to {to}"));
        self.end_doubts(from);
        let was_calm = self.observer.is_calm.load(Relaxed);
        for attempt in 0.. {
            self.observer.is_calm.store(was_calm || attempt >= 2, Relaxed);
            let run =
                async move |[from, to]: [Store; 2]| migrate(from, to, tags.map(pattern)).await;
            match self.command([from, to], run) {
                Ok(_) => break,
                Err(error) if tags.is_some() && error.to_string().contains("already migrated") => {
                    break;
                }
                Err(error) => assert!(attempt < 5, "{error:#}"),
            }
        }
        self.observer.is_calm.store(was_calm, Relaxed);
        self.replicate(from);
        self.replicate(to);
    }
}

/// Lets a store that no node has opened yet notice that it is a copy.
async fn probe_to_migrate(store: Store) -> anyhow::Result<u64> {
    Ok(store.with_access(Access::Migrate).probe().await?)
}
