//! What commands know and change about their own connection.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};
use futures_util::FutureExt;
use futures_util::stream::BoxStream;
use tokio::time::sleep;

use super::call::{Outcome, Reply};
use super::transaction::queue::TransactionQueue;
use super::view::View;
use crate::engine::{Author, Tag};
use crate::server::refusal::Refusal;
use crate::server::resp::Protocol;
use crate::server::service::Service;
use crate::server::service::auth::{Role, User, Users, login_required};
use crate::server::service::stats::Client;
use crate::server::wording;

/// The state of one connection, as commands see it. `RESET` replaces it.
pub struct Caller<'a> {
    pub service: &'a Service,
    pub client: Arc<Client>,
    pub protocol: Protocol,
    /// Who the connection is, or `None` until it has authenticated.
    pub user: Option<Arc<User>>,
    /// The commands since `MULTI`, if a transaction is open.
    pub transaction: Option<TransactionQueue>,
    /// What has been read of the watched keys, from `WATCH` until `EXEC`.
    pub watch: Option<View>,
    /// The view of the transaction or script that the command is part of. Only a fork has one.
    pub view: Option<View>,
    /// The memory that the command's wait holds, which counts against the connection's limits.
    pub waiting_bytes: usize,
    /// What the command has taken from the turn, if that is more than most commands do.
    pub extra_work: usize,
    pub subscriptions: Subscriptions,
    /// The changes of master, once the connection has subscribed to anything.
    pub switches: Option<BoxStream<'static, String>>,
    /// The set of users that `user` was taken from, to notice a reload by.
    users: Arc<Users>,
    /// Whether the connection had to give a password to become `user`.
    gave_password: bool,
    latest_users: Cache<&'a ArcSwap<Users>, Arc<Users>>,
}

/// The channels and the patterns that a connection listens to.
#[derive(Default)]
pub struct Subscriptions {
    pub channels: BTreeSet<Vec<u8>>,
    pub patterns: BTreeSet<Vec<u8>>,
}

impl<'a> Caller<'a> {
    /// Makes the state of a new connection: RESP2, no labels, and the anonymous user if there is
    /// one.
    pub fn new(service: &'a Service, client: Arc<Client>) -> Self {
        *client.labels.lock() = Default::default();
        let mut caller = Self::without_user(
            service,
            client,
            service.users.load_full(),
            Cache::new(&service.users),
        );
        caller.set_user(caller.users.anonymous());
        caller
    }

    /// A caller with the same user, on which a transaction or script runs its commands while it waits.
    pub fn fork(&self) -> Self {
        let fresh = Self::without_user(
            self.service,
            self.client.clone(),
            self.users.clone(),
            self.latest_users.clone(),
        );
        Self { protocol: self.protocol, user: self.user.clone(), ..fresh }
    }

    fn without_user(
        service: &'a Service,
        client: Arc<Client>,
        users: Arc<Users>,
        latest_users: Cache<&'a ArcSwap<Users>, Arc<Users>>,
    ) -> Self {
        Self {
            service,
            client,
            protocol: Protocol::default(),
            user: None,
            transaction: None,
            watch: None,
            view: None,
            waiting_bytes: 0,
            extra_work: 0,
            subscriptions: Default::default(),
            switches: None,
            users,
            gave_password: false,
            latest_users,
        }
    }

    /// Takes up a reload of the users, so that the connection has its user's new rights. If the
    /// user is gone, or has gained a password that the connection never gave, it must authenticate
    /// again.
    #[inline]
    pub fn refresh_user(&mut self) {
        let latest = self.latest_users.load();
        if !Arc::ptr_eq(latest, &self.users) {
            self.users = latest.clone();
            self.set_user(match &self.user {
                Some(old) => self
                    .users
                    .get(&old.name)
                    .filter(|new| self.gave_password || !new.has_password()),
                None => self.users.anonymous(),
            });
        }
    }

    /// Logs the connection in, and answers with what `then` gives. The answer waits if the address keeps failing, and
    /// so do the commands behind it.
    ///
    /// A failure is answered even in mid-pipeline, as Valkey does. Redis 8.8 drops that reply.
    pub fn log_in(
        &mut self,
        name: &[u8],
        password: &[u8],
        then: impl FnOnce(&mut Self) -> Outcome<'a>,
    ) -> Outcome<'a> {
        let addresses = &self.client.addresses;
        self.users.admit(addresses.trusted)?;
        let (user, wait) = self.service.log_in(&self.users, name, password, &addresses.address);
        let outcome = user.and_then(|user| {
            self.gave_password = user.has_password();
            self.set_user(Some(user));
            then(self)
        });
        if wait.is_zero() {
            return outcome;
        }
        Ok(Reply::Later(Box::pin(sleep(wait).map(|()| outcome))))
    }

    /// The connection's user, or `NOAUTH`.
    #[inline]
    pub fn user(&self) -> Result<&Arc<User>, Refusal> {
        self.user.as_ref().ok_or_else(login_required)
    }

    /// The user, if a command that draws IDs would run now, and not be queued or refused.
    #[inline]
    pub fn free_to_draw(&self) -> Option<&User> {
        let free = self.transaction.is_none() && !self.is_subscriber();
        self.user.as_deref().filter(|user| free && user.role >= Role::Issue)
    }

    /// Reads an argument as a tag's name. Refuses one that is invalid, or that the user may not
    /// see.
    pub fn tag_name(&self, name: &[u8]) -> Result<String, Refusal> {
        let name = wording::tag_name(name)?;
        self.user()?.check_sees(name)?;
        Ok(name.into())
    }

    /// Calls `work` with the tag. Returns `None` if this node doesn't have the tag in memory, or
    /// the user may not see it.
    #[inline]
    pub fn with_tag<T>(&self, name: &[u8], work: impl FnOnce(&Arc<Tag>) -> Option<T>) -> Option<T> {
        let user = self.user.as_ref()?;
        let tags = self.service.registry.tags().by_name();
        let tag = tags.get(name)?;
        if user.sees(&tag.name) { work(tag) } else { None }
    }

    /// How many channels and patterns the connection is subscribed to.
    #[inline]
    pub fn subscription_count(&self) -> usize {
        self.subscriptions.channels.len() + self.subscriptions.patterns.len()
    }

    /// Whether the connection is subscribed over RESP2. That can't tell a reply from a message, so
    /// such a connection may do little else.
    #[inline]
    pub fn is_subscriber(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.subscription_count() > 0
    }

    fn set_user(&mut self, user: Option<Arc<User>>) {
        // A reload can turn protected mode on while strangers are connected.
        let is_admitted = self.users.admit(self.client.addresses.trusted).is_ok();
        self.user = if is_admitted { user } else { None };
        if let Some(user) = &self.user {
            self.client.labels.lock().user.clone_from(&user.name);
            Author::set_user(&user.name);
        } else {
            self.gave_password = false;
            self.client.labels.lock().user.clear();
        }
    }
}
