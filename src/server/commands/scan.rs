//! `SCAN`, over the tags in memory, and with a pattern inside one family, over its members too.

use std::sync::Arc;

use super::call::{Call, Outcome, Reply, is, later, syntax_error};
use super::caller::Caller;
use super::keys::pattern;
use super::long::TagNames;
use crate::common::pattern::Pattern;
use crate::engine::{Tag, just_after};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Frame};
use crate::server::service::Service;
use crate::server::service::auth::User;
use crate::server::service::cursors::Cursors;
use crate::server::wording::about;

/// The most tags, and the most members, that one call looks at inside a family.
const MOST_IN_A_FAMILY: usize = 1000;

/// `SCAN`: looks at `COUNT` names from the cursor on, and lists those that match.
pub fn scan<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let cursor = str::from_utf8(call.args.at(1)).ok().and_then(|cursor| cursor.parse::<u64>().ok());
    let cursor = cursor.ok_or_else(|| Code::Err.because("invalid cursor"))?;
    let mut wanted = Pattern::any();
    let mut count = 10;
    let mut strings = true;
    for at in (2..call.args.len()).step_by(2) {
        match (call.args.at(at), call.args.get(at + 1).ok_or_else(syntax_error)?) {
            (option, text) if is(option, "match") => wanted = pattern(text)?,
            (option, kind) if is(option, "type") => strings = is(kind, "string"),
            (option, _) if is(option, "count") => {
                count = usize::try_from(call.integer(at + 1)?)
                    .ok()
                    .filter(|n| *n > 0)
                    .ok_or_else(syntax_error)?;
            }
            _ => return Err(syntax_error()),
        }
    }
    let user = caller.user()?.clone();
    let service = caller.service;
    if strings && let Some(family) = family_of(service, &wanted) {
        let scan = FamilyScan { service, user, family, wanted, count: count.min(MOST_IN_A_FAMILY) };
        return later(scan.page(cursor));
    }
    service.registry.check_listed()?;
    let tags = service.registry.tags().from(cursor);
    Ok(Reply::Long(TagNames::new(tags, Some(count), user, strings.then_some(wanted))))
}

/// The live family whose prefix every matching name starts with, if there is one.
fn family_of(service: &Service, wanted: &Pattern) -> Option<Arc<Tag>> {
    let tags = service.registry.tags();
    let prefix = wanted.prefix();
    let family = tags.get(tags.family_of(&format!("{prefix}*"))?.as_bytes())?;
    // A pattern that is exactly the family's name asks for the family, and not for its members.
    (!family.is_dropped() && !wanted.is_just(&family.name)).then_some(family)
}

/// A scan inside one family. It goes through the tags first, and then through the members.
struct FamilyScan<'a> {
    service: &'a Service,
    user: Arc<User>,
    family: Arc<Tag>,
    wanted: Pattern,
    count: usize,
}

impl FamilyScan<'_> {
    async fn page(self, cursor: u64) -> Result<Frame, Refusal> {
        let Service { registry, cursors, .. } = self.service;
        let prefix = self.wanted.prefix();
        let mut names = Vec::new();
        let mut from = prefix.clone();
        if Cursors::is_for_members(cursor) {
            let unknown =
                || Code::Err.because("invalid cursor: it is too old, or from another node");
            from = cursors
                .resume(cursor)
                .filter(|from| from.starts_with(&prefix))
                .ok_or_else(unknown)?;
        } else {
            let mut tags = registry.tags().from(cursor);
            for (_, tag) in tags.by_ref().take(self.count) {
                if !tag.is_dropped() && tag.name != self.family.name {
                    names.push(tag.name.to_string());
                }
            }
            if let Some((next, _)) = tags.next() {
                return Ok(self.reply(next, names));
            }
        }
        let members = registry.members(&self.family, &from, self.count).await;
        let mut members = members.map_err(about(&self.family.name))?;
        members.retain(|name| name.starts_with(&prefix));
        let next = members.get(self.count - 1).map(|last| cursors.add(just_after(last), cursor));
        names.append(&mut members);
        Ok(self.reply(next.unwrap_or(0), names))
    }

    fn reply(&self, cursor: u64, mut names: Vec<String>) -> Frame {
        names.retain(|name| self.user.sees(name) && self.wanted.matches(name));
        resp::array([
            resp::bulk(cursor.to_string()),
            resp::array(names.into_iter().map(resp::bulk)),
        ])
    }
}
