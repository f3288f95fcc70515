//! Keeps the token, the client certificate and the CA current, by reading their files again and
//! running the exec plugin. Each request takes its credentials from here as a [`Session`].

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout};

use super::authorization::{basic_auth, bearer};
use super::dial::Route;
use super::pool::Pool;
use super::tls::{Identity, Material};
use crate::config::{Auth, Trust, oidc};
use crate::{Config, Error, ErrorKind};

const REREAD_INTERVAL: Duration = Duration::from_secs(60);
/// Every request waits for a refresh, so a hung file system must not hold it up for ever.
const REREAD_DEADLINE: Duration = Duration::from_secs(10);
/// How long the old connections stay open after a certificate has changed. That lets writes on them
/// finish; watches are then cut.
const RETIREMENT: Duration = Duration::from_secs(10);

pub(super) struct Credentials(Arc<Mutex<State>>);

/// The credentials and the connection pool that one request is sent with.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) pool: Arc<Pool>,
    /// Counts refreshes, so that when many requests of one session are refused, only the first
    /// causes a refresh.
    generation: u64,
}

/// The reason for a refresh of the credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Age,
    Unauthorized,
    NoConnection,
}

struct State {
    config: Config,
    route: Arc<Route>,
    session: Session,
    material: Material,
    read_at: Instant,
    /// When the credentials run out. This is wall time, which goes on while a laptop sleeps.
    expiry: Option<SystemTime>,
    /// The error of the last refresh, and its time. Requests that were waiting for that refresh get
    /// the same error, and do not run the plugin again.
    failure: Option<(Instant, Error)>,
}

impl Session {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.authorization == other.authorization && Arc::ptr_eq(&self.pool, &other.pool)
    }
}

impl Credentials {
    pub(super) fn new(mut config: Config, route: Arc<Route>) -> Result<Self, Error> {
        if let Some((user, password)) = route.server.login.clone() {
            config.auth = Auth::Basic(user, password);
        }
        let authorization = match &config.auth {
            Auth::Anonymous | Auth::Exec(_) => None,
            Auth::Basic(user, password) => Some(basic_auth(user, password)),
            Auth::IdToken(source, _) => Some(source.read(bearer)?),
            Auth::Token { source, fallback } => Some(source.read(bearer).or_else(|error| {
                let fallback = fallback.as_deref().and_then(|token| bearer(token).ok());
                fallback.ok_or(error)
            })?),
        };
        if !route.uses_tls() {
            (config.trust, config.identity) = (Trust::System, None);
        }
        let material = Material::read(&config, route.uses_tls())?;
        let pool = Arc::new(Pool::new(route.clone(), material.client_config()?));
        Ok(Self(Arc::new(Mutex::new(State {
            expiry: match config.auth {
                Auth::Exec(_) => Some(SystemTime::UNIX_EPOCH),
                Auth::IdToken(_, expiry) => expiry,
                _ => None,
            },
            session: Session {
                authorization,
                pool,
                generation: 0,
            },
            config,
            route,
            material,
            read_at: Instant::now(),
            failure: None,
        }))))
    }

    pub(super) async fn session(&self) -> Result<Session, Error> {
        let (state, waited_for_refresh) = self.lock().await?;
        // After waiting for a refresh, use its result even if that has already expired. A plugin
        // may issue such credentials, and the server decides whether they are valid.
        if !waited_for_refresh
            && (state.has_expired() || state.read_at.elapsed() >= REREAD_INTERVAL)
        {
            return refresh(state, Trigger::Age).await;
        }
        Ok(state.session.clone())
    }

    /// Refreshes the credentials after a request with the session `failed` has failed, unless
    /// another request has already done so.
    pub(super) async fn renew(&self, failed: &Session, trigger: Trigger) -> Result<Session, Error> {
        let (state, _) = self.lock().await?;
        if state.session.generation == failed.generation {
            return refresh(state, trigger).await;
        }
        Ok(state.session.clone())
    }

    /// Takes the lock, which waits for any refresh under way. If that refresh failed, this returns
    /// its error. The flag says whether a refresh finished during the wait.
    async fn lock(&self) -> Result<(OwnedMutexGuard<State>, bool), Error> {
        let arrived = Instant::now();
        let state = self.0.clone().lock_owned().await;
        match &state.failure {
            Some((at, error)) if *at > arrived => Err(error.clone()),
            _ => {
                let refreshed = state.session.generation > 0 && state.read_at > arrived;
                Ok((state, refreshed))
            }
        }
    }
}

/// Refreshes in a task of its own, so that a cancelled caller does not kill a plugin that other
/// requests are waiting for.
async fn refresh(mut state: OwnedMutexGuard<State>, trigger: Trigger) -> Result<Session, Error> {
    let task = tokio::spawn(async move {
        let outcome = state.refresh(trigger).await;
        state.failure = outcome.clone().err().map(|error| (Instant::now(), error));
        outcome.map(|()| state.session.clone())
    });
    let joined = task.await;
    joined.map_err(|error| Error::caused_by(ErrorKind::Credentials, &error))?
}

impl State {
    fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|at| at <= SystemTime::now())
    }

    async fn refresh(&mut self, trigger: Trigger) -> Result<(), Error> {
        if matches!(self.config.auth, Auth::IdToken(..)) && self.has_expired() {
            let message = format!("the kubeconfig's id-token has expired; {}", oidc::RENEWAL);
            return Err(Error::new(ErrorKind::Credentials, message));
        }
        let (config, material) = (self.config.clone(), self.material.clone());
        let read = tokio::task::spawn_blocking(move || reread(&config, material));
        let (token, mut material) = match timeout(REREAD_DEADLINE, read).await {
            Ok(Ok(read)) => read,
            _ => {
                tracing::warn!(
                    "the credential files cannot be read in time; keeping the last ones"
                );
                (None, self.material.clone())
            }
        };
        if token.is_some() {
            self.session.authorization = token;
        }

        if let Auth::Exec(plugin) = &self.config.auth
            && (trigger == Trigger::Unauthorized || self.has_expired())
        {
            // Mark the credentials as expired first, so that if the plugin fails, the next request
            // runs it again and does not send credentials that the server has refused.
            self.expiry = Some(SystemTime::UNIX_EPOCH);
            let issued = plugin.run().await?;
            self.session.authorization = issued.authorization;
            material.identity = issued.identity;
            self.expiry = issued.expiry;
        }

        if material != self.material {
            tracing::debug!("the certificates have changed; replacing the connections");
            let pool = Pool::new(self.route.clone(), material.client_config()?);
            let old = std::mem::replace(&mut self.session.pool, Arc::new(pool));
            self.material = material;
            tokio::spawn(async move {
                sleep(RETIREMENT).await;
                old.close();
            });
        }
        self.session.generation += 1;
        self.read_at = Instant::now();
        Ok(())
    }
}

/// Reads the files again. For any that is missing or half written, the last good content stays.
fn reread(config: &Config, mut material: Material) -> (Option<HeaderValue>, Material) {
    fn good<T>(read: Result<T, Error>) -> Option<T> {
        read.inspect_err(|error| tracing::warn!(%error, "keeping the last good credentials"))
            .ok()
    }

    if let Trust::Ca(source) = &config.trust
        && let Some(roots) = good(source.read(super::trust::Roots::parse))
    {
        material.roots = Some(roots);
    }
    if let Some((certificate, key)) = &config.identity
        && let Some(identity) = good(Identity::read(certificate, key))
    {
        material.identity = Some(identity);
    }
    let token = match &config.auth {
        Auth::Token { source, .. } => good(source.read(bearer)),
        _ => None,
    };
    (token, material)
}
