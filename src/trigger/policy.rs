//! What the operator lets triggers reach: hosts, and the scaler's own identity, variables and files.

use std::{path::PathBuf, str::FromStr};

use crate::base::{Environment, ErrorKind, Result, quote};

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
    fn a_pattern_with_a_scheme_a_port_or_a_stray_star_is_refused() {
        for text in ["https://bus.example", "bus.example:443", "*", "bus*.example", ""] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
