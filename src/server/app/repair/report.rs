//! What `nextid repair` prints. It speaks only of what the store has.

use std::fmt::Display;

use crate::common::pattern::Pattern;
use crate::engine::maintenance::{AskedSkip, Effects, NewTags, Rebuilt, Repaired};
use crate::engine::{Doubt, Location, TagKind};
use crate::server::app::table::count;

/// How many tags a list shows. It counts the rest.
const NAMES_SHOWN: usize = 20;

/// The lines so far.
pub struct Report {
    text: String,
    /// The start of a command that repairs the same store.
    command: String,
    dry_run: bool,
}

impl Report {
    pub fn new(command: String, dry_run: bool) -> Self {
        Self { text: String::new(), command, dry_run }
    }

    /// The whole text.
    pub fn end(mut self) -> String {
        if self.dry_run {
            self.line("This was a dry run, and nothing was changed.");
        }
        self.text
    }

    /// Adds what `--lost` did.
    pub fn released(&mut self, count: usize, lost: &str) {
        let released = if self.dry_run { "Would release" } else { "Released" };
        self.line(format_args!(
            "{released} {count} names that lived in the store {lost}. To use one again, restart the \
             nodes, and TAG CREATE it with a start above every ID that it ever issued, and FORCE."
        ));
    }

    /// Adds what a repair did to the store at `location`.
    pub fn repaired(&mut self, repaired: &Repaired, skip: Option<&AskedSkip>, location: &Location) {
        let Repaired { rebuilt, effects } = repaired;
        if rebuilt.is_none() && skip.is_none() {
            self.line(format_args!(
                "The store at {location} is not damaged, and nothing was changed."
            ));
            if effects.open_after == 0 {
                self.line("If it is a restored backup, run this again with --skip N.");
            }
            return;
        }
        if let Some(rebuilt) = rebuilt {
            self.rebuilt(rebuilt);
        }
        let Effects { open_before, open_after, .. } = *effects;
        let is_narrow = skip.is_some_and(|skip| skip.tags != Pattern::any());
        let mut ids = skip.map_or(0, |skip| skip.ids);
        if let Some(rebuilt) = rebuilt {
            ids = ids.saturating_add(rebuilt.ids);
        } else if open_after > open_before && open_before > 0 {
            self.line(
                "Nothing that matches was in doubt, so this counts as another restore. Each tag that had \
                 a skip of its own needs one again, which may be 0, or it takes the general one.",
            );
        }
        if open_before > 1 && open_after <= open_before && rebuilt.is_none() {
            self.line(format_args!(
                "{open_before} restores or failovers were waiting, and a tag can take this skip once for each."
            ));
        }
        self.moved(effects, ids);
        if is_narrow && effects.moved.is_empty() && !self.dry_run {
            self.line(
                "The skip is recorded, and also moves a tag that matches and is created later.",
            );
        }
        if is_narrow && open_after == 0 {
            self.line("If the store was restored since its last repair, all tags need a new skip: give one without --tags.");
        } else if !is_narrow && effects.unmoved > 0 {
            self.line(format_args!(
                "As expected, this skip leaves out {} with an earlier skip or advance. Give all the skips again \
                 only if you have restored the store since that.",
                count(effects.unmoved, "tag", "tags")
            ));
        }
        if open_after == 0 && !is_narrow {
            self.new_tags(effects.new_tags);
        }
    }

    /// Adds the names of the config file's stores that were not looked at.
    pub fn other_stores<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        for name in names {
            self.line(format_args!(
                "The store '{name}' was left out. If it was restored too, repair it with --store {}.",
                shell_word(name)
            ));
        }
    }

    /// Adds what is in doubt, with a command for each.
    pub fn doubts(&mut self, effects: &Effects) {
        if let Some(doubt) = &effects.unanswered {
            self.line(format_args!("The store {doubt}."));
        }
        let mut tags: Vec<_> = effects.in_doubt.iter().collect();
        tags.sort_by_key(|(_, doubt)| doubt.too_large.is_none());
        if !tags.is_empty() {
            self.line(format_args!("Still in doubt: {}.", count(tags.len(), "tag", "tags")));
        }
        for (name, Doubt { too_large, .. }) in tags.iter().take(NAMES_SHOWN) {
            let cause = match too_large {
                Some(ids) => format!("a skip of {ids} would use it up"),
                None => "it has no skip yet".into(),
            };
            let pattern = shell_word(Pattern::only(name).text());
            self.line(format!(
                "  {name:?}: {cause}\n    {} --skip N --tags={pattern}",
                self.command
            ));
        }
        if tags.len() > NAMES_SHOWN {
            let more = tags.len() - NAMES_SHOWN;
            self.line(format_args!(
                "  and {more} more, which `nextid tags` lists. One pattern can name many."
            ));
        }
        if effects.open_after > 0 {
            self.line(format!(
                "Last, give one skip to all the rest, and to the names that the store has forgotten:\n    \
                 {} --skip N",
                self.command
            ));
            if let Some(case) = effects.unanswered.as_ref().and_then(|it| it.harmless_case()) {
                self.line(format!("Or if {case}:\n    {} --skip 0", self.command));
            }
        } else if tags.is_empty() {
            self.line("Nothing is in doubt.");
        }
    }

    fn rebuilt(&mut self, rebuilt: &Rebuilt) {
        let Rebuilt { kept, salvaged, lost, ids, .. } = rebuilt;
        let lost = lost.map_or("an unknown number".into(), |lost| lost.to_string());
        if self.dry_run {
            self.line(format_args!("Would salvage {salvaged} tags and lose {lost}."));
        } else {
            self.line(format_args!("Kept the damaged files in {}.", kept.display()));
            self.line(format_args!("Salvaged {salvaged} tags and lost {lost}."));
        }
        if rebuilt.lost_tags_are_below_ids {
            self.line(format_args!("No lost segment tag had issued an ID as high as {ids}."));
        }
        self.line("The last changes to settings, and the last drops, may be lost: check TAG INFO.");
        if rebuilt.halted_all {
            self.line(
                "Some tags were migrated out of this store, and the record of which is lost, so all are \
                 halted. Resume with TAG ADVANCE and FORCE only those that still belong here.",
            );
        }
    }

    fn moved(&mut self, effects: &Effects, ids: u64) {
        let moved = if self.dry_run { "Would move" } else { "Moved" };
        let by_ids = format!("forward by {ids}");
        for (kind, one, many, how_far) in [
            (TagKind::Segment, "segment tag", "segment tags", &*by_ids),
            (TagKind::Family, "family and its members", "families and their members", &by_ids),
            (
                TagKind::Snowflake,
                "snowflake tag",
                "snowflake tags",
                "to a full reserve_for past now, or past its own time if that is later",
            ),
        ] {
            let tags = effects.moved.iter().filter(|(_, its_kind)| *its_kind == kind).count();
            if tags > 0 {
                self.line(format_args!("{moved} {} {how_far}.", count(tags, one, many)));
            }
        }
        if effects.moved.is_empty() {
            self.line(format_args!("{moved} no tag."));
        }
        if !effects.resumed.is_empty() {
            self.line(format_args!(
                "That ends the halt of {}.",
                count(effects.resumed.len(), "tag", "tags")
            ));
        }
        for name in &effects.maybe_purged {
            self.line(format_args!(
                "The tag {name:?} is unused in this copy. If it was purged since, its old settings are \
                 back and could repeat IDs: TAG DROP it before clients return."
            ));
        }
    }

    fn new_tags(&mut self, new_tags: NewTags) {
        let rule = match new_tags {
            NewTags::AtStart => return,
            NewTags::Above(ids) => format!(
                "begins {ids} above its start, unless it matches a pattern with a skip of its own, or TAG \
                 CREATE has a start and FORCE"
            ),
            NewTags::NeedStart => "is made only by TAG CREATE, with a start and FORCE".into(),
        };
        self.line(format_args!(
            "A forgotten tag would look new, so from now on a new tag in this store {rule}."
        ));
    }

    fn line(&mut self, line: impl Display) {
        self.text += &format!("{line}\n");
    }
}

/// The text as one argument in a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/.:_-".contains(c);
    if text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
