//! Keeps the token, the client certificate and the CA current.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout};

use super::address::basic_auth;
use super::dial::Route;
use super::pool::Pool;
use super::tls::{Identity, Material};
use crate::config::{Auth, Trust};
use crate::{Config, Error, ErrorKind};

const REREAD_INTERVAL: Duration = Duration::from_secs(60);
/// Every request waits for a refresh, so a hung file system must not hold it up for ever.
const REREAD_DEADLINE: Duration = Duration::from_secs(10);
/// How long connections outlive their certificate. Writes on them finish; watches are cut.
const RETIREMENT: Duration = Duration::from_secs(10);

pub(super) struct Credentials(Arc<Mutex<State>>);

/// What one request is sent with.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) pool: Arc<Pool>,
    /// Counts refreshes, so that many refusals of one session cause one.
    generation: u64,
}

/// Why to refresh.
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
    /// When the plugin must run again. This is wall time, which goes on while a laptop sleeps.
    expiry: Option<SystemTime>,
    /// The plugin's last failure, shared by those who were waiting when it came.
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
            expiry: matches!(config.auth, Auth::Exec(_)).then_some(SystemTime::UNIX_EPOCH),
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
        // A plugin may hand out what has already expired; the server is the judge of that.
        if !waited_for_refresh
            && (state.has_expired() || state.read_at.elapsed() >= REREAD_INTERVAL)
        {
            return refresh(state, Trigger::Age).await;
        }
        Ok(state.session.clone())
    }

    /// Looks for something better than `failed`, unless another request already has.
    pub(super) async fn renew(&self, failed: &Session, trigger: Trigger) -> Result<Session, Error> {
        let (state, _) = self.lock().await?;
        if state.session.generation == failed.generation {
            return refresh(state, trigger).await;
        }
        Ok(state.session.clone())
    }

    /// Waits for any refresh under way, and shares its failure, or tells that there was one.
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

/// Runs in a task of its own: a caller who gives up must not kill a sign-in that others wait for.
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
            // What the server has refused is not sent again, even if the plugin now fails.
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
        && let Some(roots) = good(source.read(super::tls::parse_roots))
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

pub(super) fn bearer(token: &str) -> Result<HeaderValue, String> {
    let token = token.trim();
    if token.is_empty() {
        return Err("the token is empty".into());
    }
    let mut value = HeaderValue::from_bytes(format!("Bearer {token}").as_bytes())
        .map_err(|_| "the token has a line break or another control character")?;
    value.set_sensitive(true);
    Ok(value)
}
