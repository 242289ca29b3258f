//! Secrets that are kept outside the cluster: in files, and in secret stores.

mod cache;
pub(crate) mod file;
mod key_vault;
mod names;
mod reply;
mod secret_manager;
mod vault;

use std::{path::PathBuf, sync::Arc};

use clap::builder::NonEmptyStringValueParser;
use secrecy::{ExposeSecret, SecretString};

use self::{cache::StoreCache, key_vault::KeyVault, secret_manager::SecretManager, vault::Vault};
use crate::{
    base::{Fingerprint, Metrics, Outcomes, Pool, Result, text},
    cloud::{Clouds, google::GoogleTokens},
    keda::{StoreCaller, StoreRef},
    trigger::{Owner, Policy},
};

#[derive(clap::Args, Clone)]
#[group(id = "stores")]
#[command(next_help_heading = "Secret stores")]
pub(crate) struct StoreOptions {
    /// The audience of the ServiceAccount tokens that are minted for Vault
    // The audience must not be empty, or the API server would accept the tokens.
    #[arg(long, value_name = "AUDIENCE", default_value = "vault", value_parser = NonEmptyStringValueParser::new())]
    vault_audience: String,

    /// The scaler's own ServiceAccount token for Vault, with that audience
    #[arg(long, value_name = "FILE")]
    vault_token_file: Option<PathBuf>,

    /// Secret Manager's URL
    #[arg(long, value_name = "URL", value_parser = text::url_flag, default_value = "https://secretmanager.googleapis.com")]
    secret_manager_endpoint: String,
}

/// One secret in a store. Its names have been checked, and are safe to put into a URL.
#[async_trait::async_trait]
pub(crate) trait Store: Send + Sync {
    /// The metric's label.
    fn name(&self) -> &'static str;

    /// A digest of every field of the authentication that selects the secret or the caller.
    fn fingerprint(&self) -> Fingerprint;

    /// The entry in `--allow-store` and the grant that `caller` needs, for a person to read.
    fn needs(&self, caller: StoreCaller<'_>, who: &str) -> Vec<String>;

    /// Refuses a store that the operator has not allowed for this login.
    async fn admit(&self, login: &Login, context: &StoreContext) -> Result<()>;

    /// Reads the secret. Every call must pass the same `login`, because a store may keep its access
    /// token.
    async fn read(&self, login: &Login, context: &StoreContext) -> Result<SecretString>;
}

/// Builds the `Store` for a reference. This checks the names, and makes no request.
pub(crate) fn locate(store: StoreRef<'_>) -> Result<Box<dyn Store>> {
    Ok(match store {
        StoreRef::Vault(spec, entry) => Box::new(Vault::new(spec, entry)?),
        StoreRef::KeyVault(spec, entry) => Box::new(KeyVault::new(spec, entry)?),
        StoreRef::SecretManager(_, entry) => Box::new(SecretManager::new(entry)?),
    })
}

pub(crate) enum Login {
    Identity(Owner),
    /// A client secret, a service account's key, or a Vault token.
    Secret(SecretString),
}

impl Login {
    fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Identity(owner) => {
                Fingerprint::of(owner.cache_key().into_iter().chain(owner.annotations()))
            }
            Self::Secret(secret) => Fingerprint::of([secret.expose_secret()]),
        }
    }
}

/// What all stores share.
pub(crate) struct StoreContext {
    options: StoreOptions,
    policy: Policy,
    clouds: Arc<Clouds>,
    google_tokens: Pool<Fingerprint, GoogleTokens>,
    vault_upkeep: Outcomes,
}

pub(crate) struct Stores {
    context: Arc<StoreContext>,
    cache: StoreCache,
    reads: Outcomes,
}

impl Stores {
    pub(crate) fn new(
        options: StoreOptions,
        policy: Policy,
        clouds: Arc<Clouds>,
        metrics: &mut Metrics,
    ) -> Self {
        let help = "Reads of a secret store, by store and outcome";
        Self {
            context: Arc::new(StoreContext {
                options,
                policy,
                clouds,
                google_tokens: Pool::default(),
                vault_upkeep: vault::register_upkeep(metrics),
            }),
            cache: StoreCache::default(),
            reads: Outcomes::register(metrics, "store_reads", "store", help)
                .with_initial_series(&["vault", "key_vault", "secret_manager"]),
        }
    }

    /// Returns a secret, from the cache if possible. `was_refused` says that a cloud refused the
    /// value that this last returned.
    pub(crate) async fn get(
        &self,
        store: Box<dyn Store>,
        login: Login,
        was_refused: bool,
    ) -> Result<SecretString> {
        store.admit(&login, &self.context).await?;
        let key = [store.fingerprint(), login.fingerprint()];
        let shared = Arc::new((store, login, self.context.clone(), self.reads.clone()));
        let read = move || {
            let shared = shared.clone();
            Box::pin(async move {
                let (store, login, context, reads) = &*shared;
                let outcome = store.read(login, context).await;
                reads.count(store.name(), &outcome);
                outcome
            }) as _
        };
        self.cache.get(key, Arc::new(read), was_refused).await
    }

    /// Drops the values that no trigger uses any more.
    pub(crate) fn evict_idle(&self) {
        self.cache.evict_idle();
    }
}
