//! Runs calls on the one host of a URL that should take them, and looks again when that one fails.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::choice::{Survey, choose};
use super::host::{Connector, Host};
use super::terms::Terms;
use super::{Standing, Url};
use crate::engine::store::backend::Head;
use crate::engine::store::{Error, Header, Result, StoreSettings};

/// A promotion need not make the old primary fail, so the other hosts are asked this often.
const SURVEY_EVERY: Duration = Duration::from_secs(2);

pub struct Pool<C: Connector>(Arc<Hosts<C>>);

struct Hosts<C: Connector> {
    connector: Arc<C>,
    all: Vec<Host<C>>,
    /// How long a survey waits for a host: short enough to leave the call time to run.
    patience: Duration,
    state: Mutex<State>,
    /// Held during a survey.
    surveying: tokio::sync::Mutex<()>,
}

struct State {
    /// `None` after a failure, until a survey has chosen again.
    chosen: Option<usize>,
    /// The host on which the last write got no answer.
    stalled: Option<usize>,
    /// As configured, or as first seen.
    store_id: Option<String>,
    /// A host that the last survey could not hear, and why.
    unheard: Option<String>,
    surveyed: Instant,
    terms: Terms,
}

impl<C: Connector> Pool<C> {
    pub fn new(connector: C, url: &Url, settings: &StoreSettings) -> Self {
        let connector = Arc::new(connector);
        let all: Vec<_> =
            url.hosts.iter().map(|host| Host::new(host.clone(), connector.clone())).collect();
        let patience = if all.len() > 1 { settings.timeout / 2 } else { settings.timeout };
        let state = State {
            chosen: None,
            stalled: None,
            store_id: settings.id.clone(),
            unheard: None,
            surveyed: Instant::now(),
            terms: Terms::default(),
        };
        let (state, surveying) = (state.into(), Default::default());
        Self(Hosts { connector, all, patience, state, surveying }.into())
    }

    /// Fails if the chosen host no longer takes writes.
    pub async fn head(&self) -> Result<Head> {
        let hosts = &self.0;
        let examine =
            async |connection: &mut _| writable(hosts.connector.examine(connection).await?);
        let mut head = self.read(examine).await?.head;
        let mut state = hosts.state.lock();
        state.terms.note(&head);
        if head.header.is_none() {
            // The next look asks every host again, since any of them may get a store first.
            state.chosen = None;
            head.doubt = head.doubt.or(state.unheard.as_deref().map(may_exist_on));
        } else if hosts.all.len() > 1
            && head.server.is_some()
            && state.surveyed.elapsed() >= SURVEY_EVERY
        {
            state.surveyed = Instant::now();
            tokio::spawn(survey_again(Arc::downgrade(hosts)));
        }
        Ok(head)
    }

    /// A call that fails or is dropped abandons its connection, whose state is then unknown.
    pub async fn read<T>(
        &self,
        call: impl AsyncFnOnce(&mut C::Connection) -> Result<T>,
    ) -> Result<T> {
        self.0.run(false, call).await
    }

    /// Like `read`. If it fails, the next survey prefers a standby that has been promoted.
    pub async fn write<T>(
        &self,
        call: impl AsyncFnOnce(&mut C::Connection) -> Result<T>,
    ) -> Result<T> {
        self.0.run(true, call).await
    }
}

impl<C: Connector> Hosts<C> {
    async fn run<T>(
        &self,
        writes: bool,
        call: impl AsyncFnOnce(&mut C::Connection) -> Result<T>,
    ) -> Result<T> {
        let index = self.chosen().await?;
        let (host, failure) = (&self.all[index], OnFailure { state: &self.state, index, writes });
        let result = async {
            let mut lease = host.lease().await?;
            if lease.is_new {
                let standing = writable(self.connector.examine(lease.connection()).await?)?;
                self.check_store(&standing.head)?;
            }
            let result = call(lease.connection()).await;
            if !matches!(result, Err(Error::Down(_))) {
                lease.put_back();
            }
            result
        };
        match result.await {
            Err(Error::Down(cause)) => Err(Error::Down(format!("{}: {cause}", host.endpoint))),
            result => {
                failure.cancel();
                result
            }
        }
    }

    /// What is read from another database must not be taken for this store's. The survey that
    /// follows this error finds the right host, or lets `Store` refuse what there is.
    fn check_store(&self, head: &Head) -> Result<()> {
        let wanted = self.state.lock().store_id.clone();
        if wanted.is_some() && wanted != store_id(head) {
            return Err(Error::Down("it does not hold this store".into()));
        }
        Ok(())
    }

    async fn chosen(&self) -> Result<usize> {
        if let Some(index) = self.state.lock().chosen {
            return Ok(index);
        }
        let _surveying = self.surveying.lock().await;
        let chosen_meanwhile = self.state.lock().chosen;
        match chosen_meanwhile {
            Some(index) => Ok(index),
            None => self.survey().await,
        }
    }

    /// Asks every host, and chooses one.
    async fn survey(&self) -> Result<usize> {
        let examine = async |host: &Host<C>| {
            let answer = timeout(self.patience, host.examine()).await;
            answer.unwrap_or_else(|_| Err(Error::Down("no answer".into())))
        };
        let answers = join_all(self.all.iter().map(examine)).await;
        let mut state = self.state.lock();
        answers.iter().flatten().for_each(|standing| state.terms.note(&standing.head));
        // With a single host, the choice of server is the operator's and not this node's.
        let unless_former = |answer: Result<Standing>| match answer {
            Ok(standing) if self.all.len() > 1 && standing.unwritable.is_none() => {
                state.terms.check(&standing.head).map(|()| standing)
            }
            answer => answer,
        };
        let endpoints = self.all.iter().map(|host| &host.endpoint);
        let hosts: Vec<_> = endpoints.zip(answers.into_iter().map(unless_former)).collect();
        let survey =
            Survey { hosts: &hosts, store_id: state.store_id.as_deref(), stalled: state.stalled };
        let choice = choose(&survey);
        state.unheard = hosts
            .iter()
            .find_map(|(host, answer)| Some(format!("{host} ({})", answer.as_ref().err()?)));
        (state.chosen, state.surveyed) = (choice.as_ref().ok().copied(), Instant::now());
        let chosen = state.chosen.and_then(|index| hosts[index].1.as_ref().ok());
        match chosen {
            Some(standing) => state.store_id = state.store_id.take().or(store_id(&standing.head)),
            // A name that led to a standby may lead to the primary next time.
            None => self.all.iter().for_each(Host::disconnect),
        }
        choice
    }
}

async fn survey_again<C: Connector>(hosts: Weak<Hosts<C>>) {
    if let Some(hosts) = hosts.upgrade()
        && let Ok(_surveying) = hosts.surveying.try_lock()
    {
        // If no host will do, the next call finds that too, and reports it.
        let _ = hosts.survey().await;
    }
}

fn store_id(head: &Head) -> Option<String> {
    Some(Header::parse(head.header.as_deref()?).ok()?.id)
}

fn writable(standing: Standing) -> Result<Standing> {
    match standing.unwritable {
        Some(cause) => Err(Error::Down(cause)),
        None => Ok(standing),
    }
}

fn may_exist_on(host: &str) -> Error {
    Error::Down(format!(
        "the hosts that answer are empty, but the store may be on {host}; bring that host back, \
         or if the store really is new, run `nextid init`"
    ))
}

/// Unless it is cancelled, makes the next call begin with a survey.
struct OnFailure<'a> {
    state: &'a Mutex<State>,
    index: usize,
    writes: bool,
}

impl OnFailure<'_> {
    fn cancel(self) {
        self.state.lock().stalled.take_if(|stalled| self.writes && *stalled == self.index);
        std::mem::forget(self);
    }
}

impl Drop for OnFailure<'_> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if state.chosen.is_none_or(|chosen| chosen == self.index) {
            state.chosen = None;
            state.stalled = self.writes.then_some(self.index).or(state.stalled);
        }
    }
}
