//! Reads a parameter of the trigger's authentication, from whichever source lists it.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;

use super::load::Loader;
use crate::{
    base::{Error, ErrorKind, Result, text::trim},
    cluster::Refetch,
    keda::{Authentication, Kind, Parameter, StoreCaller, StoreRef},
    secrets::{self, Login},
    trigger::{Key, Owner, ResolvedText, Role},
};

impl Loader<'_> {
    /// `None` if the source is a file that lacks the parameter.
    pub(super) async fn parameter(
        &self,
        key: Key,
        authentication: &Authentication,
        parameter: Parameter<'_>,
    ) -> Result<Option<ResolvedText>> {
        let reader = self.reader()?;
        let text = match parameter {
            Parameter::File(path) => return self.in_file(key, authentication, path).await,
            Parameter::Secret(entry) => reader.entry(authentication, Kind::SECRET, entry).await,
            Parameter::ConfigMap(entry) => {
                reader.entry(authentication, Kind::CONFIG_MAP, entry).await
            }
            Parameter::Env(entry) => {
                reader.variable(Some(&entry.container_name), &entry.name).await?.required()
            }
            Parameter::Stored(store) => Box::pin(self.stored(key, authentication, store)).await,
            Parameter::Unsupported(source) => Err(ErrorKind::Unresolved.error(format!(
                "{source} is not supported; sync the value into a Secret and use secretTargetRef"
            ))),
        };
        text.map(Some)
    }

    async fn stored(
        &self,
        key: Key,
        authentication: &Authentication,
        store: StoreRef<'_>,
    ) -> Result<ResolvedText> {
        let reader = self.reader()?;
        let caller = authentication.caller(store, key)?;
        let store = secrets::locate(store)?;
        let login = match caller {
            StoreCaller::Scaler => {
                self.require_trust("identity")?;
                Login::Identity(Owner::Scaler)
            }
            StoreCaller::Workload => Login::Identity(Owner::Workload(reader.account().await?)),
            StoreCaller::Account(name) => {
                Login::Identity(Owner::Workload(reader.named_account(name).await?))
            }
            StoreCaller::Secret(entry) => {
                let found = reader.entry(authentication, Kind::SECRET, entry).await?;
                Login::Secret(trim(found.text.expose_secret()).into())
            }
            StoreCaller::Token(token) => Login::Secret(token.into()),
        };
        let is_identity = matches!(login, Login::Identity(_));
        let was_refused = matches!(self.refetch, Refetch::Refused(_));
        let stores = self.resolver.stores.as_ref();
        let stores =
            stores.ok_or_else(|| ErrorKind::Unresolved.error("no store is read offline"))?;
        let value = stores.get(store, login, was_refused).await;
        value
            .map(ResolvedText::confidential)
            .map_err(|error| if is_identity { error.local() } else { error })
    }

    async fn in_file(
        &self,
        key: Key,
        authentication: &Authentication,
        path: &str,
    ) -> Result<Option<ResolvedText>> {
        // A scaler that reads no files can still serve a trigger whose credential is an identity.
        if self.resolver.policy.secrets_dir.is_none() && key.role != Role::Credential {
            return Ok(None);
        }
        let read = async || {
            authentication.require_file_allowed()?;
            let file = self.file(path).await.map_err(Error::local)?;
            // serde's own error would quote the file.
            serde_json::from_str::<BTreeMap<String, String>>(trim(file.text.expose_secret())).map_err(|_| {
                ErrorKind::Unresolved.error("the file is not a JSON object of strings; write it like {\"connection\": \"…\"}")
            })
        };
        let mut parameters = self.file_parameters.get_or_try_init(read).await?.iter();
        Ok(parameters
            .find(|(name, _)| key.is_named(name.trim()))
            .map(|(_, text)| ResolvedText::confidential(text.as_str())))
    }
}
