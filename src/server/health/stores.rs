//! The alarms of a store.

use super::alarm::{Alarm, AlarmKind, Severity};
use crate::engine::{StoreReport, repair_command};
use crate::server::service::auth::{Role, User};

/// What anyone but an admin is told of a store's fault, whose own text names hosts and users.
const HIDDEN_FAULT: &str = "it can't be used at the moment; an admin can see why";

/// A store's alarms, in the words that this user may read.
pub fn store_alarms(store: &StoreReport, user: &User) -> impl Iterator<Item = Alarm> + use<> {
    [down_or_in_doubt(store, user.role), near_quota(store), near_member_limit(store, user)]
        .into_iter()
        .flatten()
}

/// Why the store can't be used, as far as a user with this role may know.
pub fn store_fault(store: &StoreReport, role: Role) -> Option<&str> {
    store.fault.as_deref().map(|fault| if role == Role::Admin { fault } else { HIDDEN_FAULT })
}

fn down_or_in_doubt(store: &StoreReport, role: Role) -> Option<Alarm> {
    let Some(cause) = store_fault(store, role) else { return in_doubt(store) };
    let action = if store.needs_restart {
        "Put the store's files right, and restart this node. Until then it reserves nothing."
    } else {
        "Bring the store back; this node reconnects by itself. Until then, don't restart the node: \
         tags issue only from their reserve, and strict tags are refused."
    };
    Some(Alarm {
        severity: Severity::Critical,
        kind: AlarmKind::StoreDown,
        tag: None,
        store: Some(store.name.clone()),
        text: format!("the store '{}' is down: {cause}", store.name),
        action: action.into(),
        command: None,
    })
}

fn in_doubt(store: &StoreReport) -> Option<Alarm> {
    let doubt = store.doubt.as_ref()?;
    let before = doubt.first_step().map(|step| format!("First {step}. ")).unwrap_or_default();
    let repair = repair_command(&store.name);
    let after = match doubt.harmless_case() {
        Some(case) => format!(" If {case}, give 0, as in `{repair} --skip 0`."),
        None => String::new(),
    };
    Some(Alarm {
        severity: Severity::Critical,
        kind: AlarmKind::StoreInDoubt,
        tag: None,
        store: Some(store.name.clone()),
        text: format!("the store '{}' {doubt}", store.name),
        action: format!(
            "{before}Give a skip of their own to the tags that need a smaller one. Then give all \
             the rest, and the names that the store has forgotten, more IDs than any can have lost, \
             counting those that a seed or an advance jumped over. Without a node, the command is \
             `{repair} --skip <ids>`.{after}"
        ),
        command: Some("TAG SKIP * <ids>".into()),
    })
}

fn near_quota(store: &StoreReport) -> Option<Alarm> {
    let is_critical = store.usage.is_nearly_at_quota();
    Some(Alarm {
        severity: if is_critical { Severity::Critical } else { Severity::Warning },
        kind: AlarmKind::Quota,
        tag: None,
        store: Some(store.name.clone()),
        text: format!("the store '{}' {}", store.name, store.usage.quota_warning()?),
        action: "etcd keeps every revision. Free the old ones with etcdctl compact and etcdctl \
            defrag, and if it was full, run etcdctl alarm disarm. Then start it with a short \
            --auto-compaction-retention."
            .into(),
        command: None,
    })
}

/// A user who sees only some names learns that new members are refused, and not how many there are.
fn near_member_limit(store: &StoreReport, user: &User) -> Option<Alarm> {
    let is_full = store.usage.share_of_members() >= 1.0;
    if !is_full && !user.sees_all {
        return None;
    }
    let warning = store.usage.member_warning()?;
    Some(Alarm {
        severity: if is_full { Severity::Critical } else { Severity::Warning },
        kind: AlarmKind::MemberLimit,
        tag: None,
        store: Some(store.name.clone()),
        text: format!("the store '{}' {warning}", store.name),
        action:
            "Members are kept for good, so first look for a client that makes up names. If the \
            store has room for more, raise limits.members and restart the nodes."
                .into(),
        command: None,
    })
}
