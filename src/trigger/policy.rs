//! What the operator lets triggers reach: hosts, stores, keys, and the scaler's own identity,
//! variables and files.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use super::{Form, Schema};
use crate::base::{Environment, ErrorKind, Result, quote, text};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Trust")]
pub(crate) struct Policy {
    /// A host that credentials may be sent to, on any port; a leading `*.` is a suffix
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub(crate) allow_host: Vec<HostPattern>,

    /// One of the scaler's own variables that triggers may use; a trailing `*` is a prefix
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(crate) allow_env: Vec<String>,

    /// The folder that `FromFile` keys read from
    #[arg(long, value_name = "DIR")]
    pub(crate) secrets_dir: Option<PathBuf>,

    /// A namespace that may use the scaler's own identity, variables and files [default: all]
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = super::namespace_flag)]
    pub(crate) trust_namespace: Vec<String>,

    /// A secret store that may be read: an exact origin such as https://vault.example:8200, or projects/ID
    #[arg(long, value_name = "STORE", value_delimiter = ',', value_parser = store_flag)]
    #[allow(clippy::doc_markdown, rustdoc::bare_urls, reason = "it is the flag's help")]
    pub(crate) allow_store: Vec<String>,

    /// A key that a trigger's metadata may not have, in any form; `*FromSecret` is all of that form
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key_flag)]
    pub(crate) deny_key: Vec<String>,

    #[arg(skip = Environment::read())]
    pub(crate) environment: Environment,
}

impl Policy {
    /// `host` is in the form that [`url::Url::host_str`] gives.
    pub(crate) fn allows_host(&self, host: &str) -> bool {
        self.allow_host.iter().any(|pattern| match pattern {
            HostPattern::Exact(exact) => host == exact,
            HostPattern::Suffix(suffix) => is_under(host, suffix),
        })
    }

    pub(crate) fn allows_variable(&self, name: &str) -> bool {
        let mut patterns = self.allow_env.iter().map(|pattern| pattern.trim());
        patterns.any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == pattern,
        })
    }

    /// `store` is an origin as [`url::Origin`] writes it, or `projects/ID`.
    pub(crate) fn require_store(&self, store: &str) -> Result<()> {
        if self.allow_store.iter().any(|allowed| allowed == store) {
            return Ok(());
        }
        Err(ErrorKind::Denied
            .error(format!("the scaler may not read this store; add {store} to its --allow-store")))
    }

    /// Refuses metadata that sets a key of `--deny-key`.
    pub(crate) fn require_keys(
        &self,
        schema: &Schema,
        metadata: &BTreeMap<String, String>,
    ) -> Result<()> {
        let mut given = metadata.iter().filter(|(_, value)| !text::trim(value).is_empty());
        match given.find(|(typed, _)| self.denies_key(schema, typed)) {
            Some((typed, _)) => Err(ErrorKind::Denied.error(format!(
                "the key {} is in the scaler's --deny-key; remove it, and refer to a TriggerAuthentication with authenticationRef",
                quote(typed)
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn denies_key(&self, schema: &Schema, typed: &str) -> bool {
        let (stem, form) = Form::split(text::trim(typed));
        self.deny_key.iter().any(|pattern| {
            let (denied, denied_form) = Form::split(pattern);
            let is_same = denied == "*"
                || denied.eq_ignore_ascii_case(stem)
                || schema.key(stem).is_some_and(|key| key.is_named(denied));
            is_same && [Form::Literal, form].contains(&denied_form)
        })
    }

    /// Refuses a namespace that may not use the scaler's own `asset`.
    pub(crate) fn trust(&self, namespace: &str, asset: &str) -> Result<()> {
        if self.trust_namespace.is_empty() || self.trust_namespace.iter().any(|n| n == namespace) {
            return Ok(());
        }
        Err(ErrorKind::Denied.error(format!(
            "namespace {} may not use the scaler's own {asset}; add it to --trust-namespace",
            quote(namespace)
        )))
    }
}

fn store_flag(given: &str) -> Result<String, &'static str> {
    let given = given.trim().to_ascii_lowercase();
    let store = match given.strip_prefix("projects/") {
        Some(id) => (!id.is_empty() && !id.contains('/')).then(|| given.clone()),
        None => text::url_flag(&given).ok(),
    };
    store.filter(|store| !store.contains('*')).ok_or("give an origin with no path or wildcard, such as https://vault.example:8200, or projects/ID")
}

fn key_flag(given: &str) -> Result<String, &'static str> {
    match Form::split(given.trim()) {
        ("*", form) if form != Form::Literal => Ok(given.trim().into()),
        (stem, _) if text::is_code(stem) => Ok(given.trim().into()),
        _ => Err("give a key's name, or *FromSecret, *FromFile or *FromEnv"),
    }
}

/// Whether `host` is a subdomain of `suffix`.
pub(crate) fn is_under(host: &str, suffix: &str) -> bool {
    host.strip_suffix(suffix).is_some_and(|rest| rest.len() > 1 && rest.ends_with('.'))
}

#[derive(Clone, Debug)]
pub(crate) enum HostPattern {
    Exact(String),
    Suffix(String),
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = |text: &str| match url::Host::parse(text) {
            Ok(host) if !text.contains('*') => Ok(host.to_string()),
            _ => Err("give a host name with no scheme or port, such as bus.servicebus.windows.net"),
        };
        match text.trim().strip_prefix("*.") {
            Some(suffix) => host(suffix).map(Self::Suffix),
            None => host(text.trim()).map(Self::Exact),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_match_whole_or_by_whole_labels() {
        let policy = Policy {
            allow_host: ["Bus.Example", "*.corp.example", "[::1]"]
                .map(|p| p.parse().unwrap())
                .into(),
            ..Policy::default()
        };
        for host in ["bus.example", "a.corp.example", "a.b.corp.example", "[::1]"] {
            assert!(policy.allows_host(host), "{host}");
        }
        for host in ["a.bus.example", "corp.example", "xcorp.example", "a.corp.example.net"] {
            assert!(!policy.allows_host(host), "{host}");
        }
    }

    #[test]
    fn a_store_is_one_exact_origin_or_project_however_it_is_typed() {
        for (typed, store) in [
            (" HTTPS://Vault.Example:443/", "https://vault.example"),
            ("http://vault.example:8200", "http://vault.example:8200"),
            ("Projects/Shop", "projects/shop"),
        ] {
            assert_eq!(store_flag(typed).as_deref(), Ok(store));
        }
        for typed in [
            "vault.example",
            "https://*.vault.azure.net",
            "https://a/v1",
            "projects/*",
            "projects/",
            "projects/a/secrets/b",
        ] {
            assert!(store_flag(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_pattern_with_a_scheme_a_port_or_a_stray_star_is_refused() {
        for text in ["https://bus.example", "bus.example:443", "*", "bus*.example", ""] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
