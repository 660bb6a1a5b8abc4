//! Recognises a former primary. One that is started again after a failover takes writes and follows
//! nobody, but lacks every reservation since. Its header still names it, with an old term.

use std::collections::BTreeMap;

use crate::engine::store::backend::Head;
use crate::engine::store::header::Primary;
use crate::engine::store::{Error, Header, Result};

/// For each store's id, the primary with the highest term that this process has seen.
#[derive(Default)]
pub(super) struct NewestPrimaries(BTreeMap<String, Primary>);

impl NewestPrimaries {
    /// Remembers the primary that this header names, if its term is the highest so far.
    pub fn note(&mut self, head: &Head) {
        if let Some((id, primary)) = recorded(head)
            && self.0.get(&id).is_none_or(|newest| newest.term < primary.term)
        {
            self.0.insert(id, primary);
        }
    }

    /// Fails if the host that gave this head is a former primary.
    pub fn check(&self, head: &Head) -> Result<()> {
        if let Some((id, primary)) = recorded(head)
            && head.server.as_ref() == Some(&primary.server)
            && let Some(newest) = self.0.get(&id)
            && newest.term > primary.term
            && newest.server != primary.server
        {
            return Err(Error::Down(format!(
                "it was the primary before the server {}, and lacks that one's reservations; make \
                 it a replica, or if that server is lost, stop the nodes and run `nextid repair --skip`",
                newest.server
            )));
        }
        Ok(())
    }
}

fn recorded(head: &Head) -> Option<(String, Primary)> {
    let header = Header::in_head(head)?;
    Some((header.id, header.primary?))
}
