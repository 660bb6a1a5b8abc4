//! Who may do what, for RESP and HTTP alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::common::pattern::{Pattern, any_matches};
use crate::common::secret::Secret;
use crate::engine::TagReport;
use crate::server::refusal::{Code, Refusal};

/// The user that `AUTH password` means, and that a connection is until it says otherwise.
pub const DEFAULT_USER: &str = "default";

/// What a user may do. Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Monitor,
    #[default]
    Issue,
    Admin,
}

pub struct User {
    pub name: String,
    pub role: Role,
    /// The patterns of the tags that it may see.
    pub tags: Vec<Pattern>,
    /// Whether one of its patterns is `*`, so that no name need be matched.
    pub sees_all: bool,
    /// The password's digest, so that comparing takes the same time whatever the lengths.
    password: Option<[u8; 32]>,
}

impl User {
    /// Makes a user that sees the tags that match `tags`. With no password, any password is right.
    pub fn new(name: &str, password: Option<&Secret>, role: Role, tags: Vec<Pattern>) -> Self {
        let password = password.map(|password| Sha256::digest(password.expose()).into());
        Self { name: name.into(), role, sees_all: tags.contains(&Pattern::any()), tags, password }
    }

    /// The user `default` where the config file doesn't define it: an admin who sees every tag.
    pub fn default_admin(password: Option<&Secret>) -> Self {
        Self::new(DEFAULT_USER, password, Role::Admin, vec![Pattern::any()])
    }

    /// Whether the user may see and use the tag.
    #[inline]
    pub fn sees(&self, tag: &str) -> bool {
        self.sees_all || any_matches(&self.tags, tag)
    }

    /// Whether the user may see how much the report's tag is used. A member's figures cover its whole family.
    pub fn sees_traffic(&self, report: &TagReport) -> bool {
        self.sees(report.owner())
    }

    /// Refuses `command` with `NOPERM` unless the user has at least this role.
    #[inline]
    pub fn require(&self, role: Role, command: &str) -> Result<(), Refusal> {
        if self.role >= role {
            return Ok(());
        }
        let name = &self.name;
        Err(Code::NoPerm
            .because(format!("User {name} has no permissions to run the '{command}' command")))
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    /// Refuses with `NOPERM` unless the user may see the tag.
    #[inline]
    pub fn check_sees(&self, tag: &str) -> Result<(), Refusal> {
        if self.sees(tag) {
            return Ok(());
        }
        let name = &self.name;
        Err(Code::NoPerm
            .because(format!("User {name} has no permissions to access the '{tag}' tag")))
    }
}

pub struct Users {
    by_name: BTreeMap<String, Arc<User>>,
    /// Whether protected mode is on: nobody has said who may connect, so only this machine may.
    protected: bool,
}

impl Users {
    /// Collects the users. With none at all, everyone is `default`, an admin, and protected mode is
    /// on.
    pub fn new(mut users: Vec<User>) -> Self {
        let protected = users.is_empty();
        if protected {
            users.push(User::default_admin(None));
        }
        let by_name = users.into_iter().map(|user| (user.name.clone(), Arc::new(user))).collect();
        Self { by_name, protected }
    }

    pub fn get(&self, name: &str) -> Option<Arc<User>> {
        self.by_name.get(name).cloned()
    }

    /// The user of a connection that gives no password: `default`, if that needs none.
    pub fn anonymous(&self) -> Option<Arc<User>> {
        self.get(DEFAULT_USER).filter(|user| user.password.is_none())
    }

    /// Checks a name and a password. The refusal doesn't say which of them is wrong.
    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Result<Arc<User>, Refusal> {
        let given: [u8; 32] = Sha256::digest(password).into();
        let user = str::from_utf8(name).ok().and_then(|name| self.get(name));
        match user {
            Some(user) if user.password.is_none_or(|right| right.ct_eq(&given).into()) => Ok(user),
            _ => {
                Err(Code::WrongPass.because("invalid username-password pair or user is disabled."))
            }
        }
    }

    /// Whether no user is configured.
    pub fn is_protected(&self) -> bool {
        self.protected
    }

    /// Applies protected mode. A peer is `trusted` if it is on this machine or showed a client
    /// certificate.
    ///
    /// This follows Redis, whose source turns away peers that aren't on loopback while no password
    /// is set, with a `DENIED` error that says what to do.
    pub fn admit(&self, trusted: bool) -> Result<(), Refusal> {
        if trusted || !self.protected {
            return Ok(());
        }
        Err(Code::Denied.because(
            "nextid is in protected mode: no password is set, so it serves only this machine. Set \
             NEXTID_PASSWORD, or add [users.default] to the config file, with a password or with \
             nopass = true.",
        ))
    }
}

/// The refusal of a request that needs a user and has none.
pub fn login_required() -> Refusal {
    Code::NoAuth.because("Authentication required.")
}

/// The refusal of a login that would have to wait too long for its turn.
pub fn too_many_logins() -> Refusal {
    Code::Limit.because("too many logins from this address have failed; try again later")
}
