//! Runs calls on the one host of a URL that should take them. When that host fails, a *survey* asks
//! every host what it holds and what part it plays, and chooses again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::choice::{HostSurvey, choose, choose_to_read};
use super::former_primary::NewestPrimaries;
use super::host::{Connector, HostPool};
use super::{HostStatus, Url};
use crate::engine::store::backend::Head;
use crate::engine::store::{Error, Header, Result, StoreSettings};

/// A promotion need not make the old primary fail, so the other hosts are asked this often.
const SURVEY_EVERY: Duration = Duration::from_secs(2);

/// The connections to all the hosts of one URL, and the choice among those hosts.
pub struct Pool<C: Connector>(Arc<Hosts<C>>);

struct Hosts<C: Connector> {
    connector: Arc<C>,
    all: Vec<HostPool<C>>,
    url: Url,
    /// How long a survey waits for a host: short enough to leave the call time to run.
    survey_timeout: Duration,
    /// No write is sent, so a host that takes none will do if there is no other.
    only_reads: bool,
    state: Mutex<PoolState>,
    /// Held during a survey.
    surveying: tokio::sync::Mutex<()>,
}

struct PoolState {
    /// The index of the host that takes calls. `None` after a failure, until a survey has chosen
    /// again.
    chosen: Option<usize>,
    /// The host on which the last write got no answer.
    stalled: Option<usize>,
    /// The id of the store to look for: the one in the settings, or else the first that was seen.
    store_id: Option<String>,
    /// A host that failed in the last survey, and why.
    failed_host: Option<String>,
    surveyed: Instant,
    primaries: NewestPrimaries,
}

impl<C: Connector> Pool<C> {
    /// Makes a pool for the hosts of `url`. The first call connects and chooses one.
    pub fn new(connector: C, url: &Url, settings: &StoreSettings) -> Self {
        let connector = Arc::new(connector);
        let all: Vec<_> =
            url.hosts.iter().map(|host| HostPool::new(host.clone(), connector.clone())).collect();
        let survey_timeout = if all.len() > 1 { settings.timeout / 2 } else { settings.timeout };
        let state = PoolState {
            chosen: None,
            stalled: None,
            store_id: settings.id.clone(),
            failed_host: None,
            surveyed: Instant::now(),
            primaries: NewestPrimaries::default(),
        };
        Self(Arc::new(Hosts {
            connector,
            all,
            url: url.clone(),
            survey_timeout,
            only_reads: settings.only_reads,
            state: state.into(),
            surveying: tokio::sync::Mutex::default(),
        }))
    }

    /// Reads the store's head from the chosen host. Fails if that host no longer takes writes.
    pub async fn head(&self) -> Result<Head> {
        let hosts = &self.0;
        let mut head = self.read(async |connection| hosts.usable_head(connection).await).await?;
        let mut state = hosts.state.lock();
        state.primaries.note(&head);
        if head.header.is_none() {
            // The next look asks every host again, since any of them may get a store first.
            state.chosen = None;
            head.may_not_be_new =
                head.may_not_be_new.or(state.failed_host.as_deref().map(may_exist_on));
        } else if hosts.all.len() > 1
            && head.server.is_some()
            && state.surveyed.elapsed() >= SURVEY_EVERY
        {
            state.surveyed = Instant::now();
            tokio::spawn(survey_again(Arc::downgrade(hosts)));
        }
        Ok(head)
    }

    /// Runs a call on a connection to the chosen host. If the call finds the host down, or is
    /// dropped, the connection's state is unknown, and so it is abandoned.
    pub async fn read<T>(
        &self,
        call: impl AsyncFnOnce(&mut C::Connection) -> Result<T>,
    ) -> Result<T> {
        self.0.run(false, call).await
    }

    /// Like [`Pool::read`], for a call that writes. If it fails, the next survey prefers a standby
    /// that has been promoted.
    pub async fn write<T>(
        &self,
        call: impl AsyncFnOnce(&mut C::Connection) -> Result<T>,
    ) -> Result<T> {
        if self.0.only_reads {
            return Err(Error::Rejected("it was opened only to be read".into()));
        }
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
        let host = &self.all[index];
        let failure = SurveyOnFailure { state: &self.state, index, writes };
        let result = async {
            let mut pooled = host.check_out().await?;
            if pooled.is_new {
                self.check_store(&self.usable_head(pooled.connection()).await?)?;
            }
            let result = call(pooled.connection()).await;
            if !matches!(result, Err(Error::Down(_))) {
                pooled.put_back();
            }
            result
        };
        match result.await.map_err(|error| self.explain(error)) {
            Err(Error::Down(cause)) => Err(Error::Down(format!("{}: {cause}", host.endpoint))),
            result => {
                failure.cancel();
                result
            }
        }
    }

    /// Reads the head. Fails if the host takes no writes, unless none will be sent.
    async fn usable_head(&self, connection: &mut C::Connection) -> Result<Head> {
        let HostStatus { head, unwritable, .. } = self.connector.examine(connection).await?;
        match unwritable {
            Some(cause) if !self.only_reads => Err(Error::Down(cause)),
            cause => Ok(Head { is_read_only: cause.is_some(), ..head }),
        }
    }

    /// Takes a password out of a host's error, and adds advice to one about its certificate.
    fn explain(&self, error: Error) -> Error {
        let error = match error {
            Error::Down(cause) => Error::Down(self.url.hide_password(cause)),
            error => error,
        };
        match &self.url.tls {
            Some(tls) => tls.explain(error),
            None => error,
        }
    }

    /// Fails if a new connection leads to another database, whose data must not be taken for this
    /// store's. The survey that follows this error finds the right host, or lets `Store` refuse
    /// what there is.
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
        let examine = async |host: &HostPool<C>| {
            let answer = match timeout(self.survey_timeout, host.examine()).await {
                Ok(answer) => answer,
                Err(_) => Err(Error::Down("no answer".into())),
            };
            answer.map_err(|error| self.explain(error))
        };
        let answers = join_all(self.all.iter().map(examine)).await;
        let mut state = self.state.lock();
        for status in answers.iter().flatten() {
            state.primaries.note(&status.head);
        }
        // With a single host, the choice of server is the operator's and not this node's.
        let unless_former = |answer: Result<HostStatus>| match answer {
            Ok(status) if self.all.len() > 1 && status.unwritable.is_none() => {
                state.primaries.check(&status.head).map(|()| status)
            }
            answer => answer,
        };
        let endpoints = self.all.iter().map(|host| &host.endpoint);
        let hosts: Vec<_> = endpoints.zip(answers.into_iter().map(unless_former)).collect();
        let survey = HostSurvey {
            hosts: &hosts,
            store_id: state.store_id.as_deref(),
            stalled: state.stalled,
        };
        let choice = if self.only_reads { choose_to_read(&survey) } else { choose(&survey) };
        state.failed_host = hosts
            .iter()
            .find_map(|(host, answer)| Some(format!("{host} ({})", answer.as_ref().err()?)));
        state.chosen = choice.as_ref().ok().copied();
        state.surveyed = Instant::now();
        let chosen = state.chosen.and_then(|index| hosts[index].1.as_ref().ok());
        match chosen {
            Some(status) if state.store_id.is_none() => state.store_id = store_id(&status.head),
            Some(_) => {}
            // A name that led to a standby may lead to the primary next time.
            None => self.all.iter().for_each(HostPool::disconnect),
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
    Some(Header::in_head(head)?.id)
}

fn may_exist_on(host: &str) -> Error {
    Error::Down(format!(
        "the hosts that answer are empty, but the store may be on {host}; bring that host back, \
         or if the store really is new, run `nextid init`"
    ))
}

/// A guard around one call. Unless it is cancelled, dropping it makes the next call begin with a
/// survey.
struct SurveyOnFailure<'a> {
    state: &'a Mutex<PoolState>,
    index: usize,
    writes: bool,
}

impl SurveyOnFailure<'_> {
    fn cancel(self) {
        let mut state = self.state.lock();
        if self.writes && state.stalled == Some(self.index) {
            state.stalled = None;
        }
        std::mem::forget(self);
    }
}

impl Drop for SurveyOnFailure<'_> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if state.chosen.is_none_or(|chosen| chosen == self.index) {
            state.chosen = None;
            if self.writes {
                state.stalled = Some(self.index);
            }
        }
    }
}
