//! Decides which of a URL's hosts is the primary. That a host answers and takes writes doesn't
//! prove it: it may be a replica, an old primary, or another database.
//!
//! The header names the primary, with a term that rises at each failover, so a node asks every host
//! before it chooses. It stays with the server that the newest header names, for as long as that takes
//! writes. It accepts another only if that one has stopped following its source, or is the other side of
//! a two-way pair.

#[cfg(test)]
mod tests;

use super::tenure::Tenure;
use crate::common::endpoint::Endpoint;
use crate::engine::store::backend::Head;
use crate::engine::store::header::Primary;
use crate::engine::store::{Error, Header, Result};

/// What one host says of itself.
#[derive(Clone, Debug, Default)]
pub struct HostStatus {
    pub head: Head,
    /// Why the host takes no writes. `None` if it does take them.
    pub unwritable: Option<String>,
    /// It takes writes, but can't commit them until a synchronous standby comes back.
    pub commits_wait: bool,
    /// The servers that it replicates from. `None` if this user may not see that.
    pub sources: Option<Vec<ReplicationSource>>,
    /// A checksum of all the host's receipts. It differs between two hosts while one lacks a
    /// reservation.
    pub receipts_digest: Option<u64>,
}

/// Stands in [`Head::partners`] for a partner whose name this user may not see. It could be any
/// host.
pub const UNNAMED_PARTNER: &str = "?";

/// A server that a writable host replicates from.
#[derive(Clone, Debug, Default)]
pub struct ReplicationSource {
    /// As [`Head::server`] names it, if that is known.
    pub server: Option<String>,
    /// The host is connected to it, and not only trying to be.
    pub connected: bool,
    /// The host has applied all that it has received.
    pub applied: bool,
    /// What a refusal tells the operator, if there is more to say than to stop the replication.
    pub remedy: Option<String>,
}

/// Every host's answer, and what else is known when one of them is chosen.
pub(super) struct HostSurvey<'a> {
    pub hosts: &'a [(&'a Endpoint, Result<HostStatus>)],
    /// The id of the store that is wanted. Hosts with any other store are passed over.
    pub store_id: Option<&'a str>,
    /// The host on which this node's last write got no answer.
    pub stalled: Option<usize>,
}

/// A host that has answered.
struct Candidate<'a> {
    index: usize,
    status: &'a HostStatus,
    /// The host's header. `None` for an empty database, and for a header that can't be read, which
    /// is left for `Store` to refuse.
    header: Option<Header>,
}

/// Returns the index of the host to use. An error says what is wrong with each host.
pub(super) fn choose(survey: &HostSurvey<'_>) -> Result<usize> {
    let mut causes: Vec<_> = survey.hosts.iter().map(|(_, answer)| answer.clone().err()).collect();
    let mut candidates = with_the_store(survey, &mut causes)?;
    let headers = candidates.iter().filter_map(|host| host.header.as_ref());
    // Two sides can have the same term, and nodes may list them in either order.
    let newest = headers.max_by_key(|header| Tenure::of(header)).cloned();
    let tenure = newest.as_ref().and_then(Tenure::of);
    let primary = newest.and_then(|header| header.primary);
    let is_primary = |host: &Candidate<'_>| {
        tenure.as_ref().is_some_and(|tenure| host.is(Some(&tenure.server)) && !host.lacks(tenure))
    };
    let is_stalled =
        |host: &Candidate<'_>| host.status.commits_wait || survey.stalled == Some(host.index);
    // A stalled primary is left only for a host that is seen not to be its replica.
    candidates.sort_by_key(|host| match (is_primary(host), is_stalled(host)) {
        (true, false) => 0,
        (false, false) if host.status.sources.as_ref().is_some_and(Vec::is_empty) => 1,
        (true, true) => 2,
        (false, _) => 3,
    });
    let is_only_host = survey.hosts.len() == 1;
    for host in &candidates {
        let cause = if host.status.unwritable.is_some() {
            host.status.unwritable.clone()
        } else if is_only_host || is_primary(host) {
            None
        } else {
            cannot_take_over(host, &candidates, tenure.as_ref(), primary.as_ref())
        };
        let Some(cause) = cause else { return Ok(host.index) };
        causes[host.index] = Some(Error::Down(cause));
    }
    Err(failure(survey, causes))
}

/// Like [`choose`], but without a primary it takes the first host that has the store and takes no
/// writes.
pub(super) fn choose_to_read(survey: &HostSurvey<'_>) -> Result<usize> {
    choose(survey).or_else(|error| {
        let holders = with_the_store(survey, &mut vec![None; survey.hosts.len()])?;
        let read_only = holders.iter().find(|host| host.status.unwritable.is_some());
        read_only.map(|host| host.index).ok_or(error)
    })
}

/// The hosts that hold the store, or if none does, all that answer.
fn with_the_store<'a>(
    survey: &HostSurvey<'a>,
    causes: &mut [Option<Error>],
) -> Result<Vec<Candidate<'a>>> {
    let answers = survey.hosts.iter().enumerate().filter_map(|(index, (_, answer))| {
        let status = answer.as_ref().ok()?;
        Some(Candidate { index, status, header: Header::in_head(&status.head) })
    });
    let has_store = |host: &Candidate<'_>| match (survey.store_id, &host.header) {
        (Some(id), Some(header)) => header.id == id,
        _ => host.status.head.header.is_some(),
    };
    let (holders, others): (Vec<_>, Vec<_>) = answers.partition(has_store);
    let mut ids = holders.iter().filter_map(|host| Some((host.index, &host.header.as_ref()?.id)));
    if let Some((first, id)) = ids.next()
        && let Some((second, other)) = ids.find(|(_, other)| *other != id)
    {
        let (first, second) = (survey.hosts[first].0, survey.hosts[second].0);
        return Err(Error::Unusable(format!(
            "its hosts hold different stores, {id} on {first} and {other} on {second}; list only \
             hosts of one database"
        )));
    }
    // While a host is silent, the store that is wanted may be there.
    let all_answer = others.len() == survey.hosts.len();
    if holders.is_empty() && (survey.store_id.is_none() || all_answer) {
        return Ok(others);
    }
    for host in others {
        causes[host.index] = Some(Error::Down("it does not hold this store".into()));
    }
    Ok(holders)
}

/// Why a host that takes writes, and is not the newest header's primary, must not be used.
fn cannot_take_over(
    host: &Candidate<'_>,
    all: &[Candidate<'_>],
    tenure: Option<&Tenure>,
    primary: Option<&Primary>,
) -> Option<String> {
    if tenure.is_some_and(|tenure| host.lacks(tenure)) {
        return Some(
            "it lacks a change of primary that another host has, and all commits since; let it \
             catch up, or take it out of the URL"
                .into(),
        );
    }
    let mut sources = host.status.sources.iter().flatten();
    sources.find_map(|source| still_follows(host, source, all, primary))
}

/// Why a host must still count as a replica of `source`. `None` if it may take over from it.
fn still_follows(
    host: &Candidate<'_>,
    source: &ReplicationSource,
    all: &[Candidate<'_>],
    primary: Option<&Primary>,
) -> Option<String> {
    const STOP_IT: &str = "if it is the new primary, stop its replication";
    let remedy = source.remedy.as_deref().unwrap_or(STOP_IT);
    let replica = format!("it takes writes, but is a replica of another server; {remedy}");
    let behind = String::from("it has yet to apply all that its source has committed");
    let name = source.server.as_ref().or(primary.map(|primary| &primary.server));
    let mut others = all.iter().filter(|other| other.index != host.index);
    let seen = others.find(|other| name.is_none() || other.is(name)).map(|other| other.status);
    let mut sources_of_source = seen.into_iter().flat_map(|seen| seen.sources.iter().flatten());
    let follows_back =
        sources_of_source.any(|back| back.server.is_none() || host.is(back.server.as_ref()));
    let has_stepped_down = seen.is_some_and(|seen| seen.unwritable.is_some());
    // Before any header names a primary, a side of a pair will do, and so will the only writer.
    let Some(primary) = primary else {
        return if follows_back || has_stepped_down { None } else { Some(replica) };
    };
    let is_partner = |partner: &String| partner == UNNAMED_PARTNER || host.is(Some(partner));
    // A one-way replica waits to be promoted: its source may be read-only just while it restarts.
    if !follows_back && !primary.partners.iter().any(is_partner) {
        return Some(replica);
    }
    let has_received_all = match seen {
        // A source that is gone sends no more.
        None if !source.connected => true,
        Some(seen) if has_stepped_down => {
            source.connected && seen.receipts_digest == host.status.receipts_digest
        }
        _ => return Some(replica),
    };
    if has_received_all && source.applied { None } else { Some(behind) }
}

impl Candidate<'_> {
    fn is(&self, server: Option<&String>) -> bool {
        server.is_some() && self.status.head.server.as_ref() == server
    }

    /// Whether its own header is from before this tenure.
    fn lacks(&self, tenure: &Tenure) -> bool {
        self.header.as_ref().and_then(Tenure::of).is_some_and(|own| own.is_behind(tenure))
    }
}

/// Joins the causes of all hosts into one error. It is [`Error::Unusable`] only if each cause is.
fn failure(survey: &HostSurvey<'_>, causes: Vec<Option<Error>>) -> Error {
    let all_unusable = causes.iter().flatten().all(|cause| matches!(cause, Error::Unusable(_)));
    let each = survey.hosts.iter().zip(causes);
    let causes: Vec<_> =
        each.filter_map(|((host, _), cause)| Some(format!("{host}: {}", cause?))).collect();
    if all_unusable { Error::Unusable(causes.join("; ")) } else { Error::Down(causes.join("; ")) }
}
