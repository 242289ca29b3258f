//! TLS and mutual TLS on the gRPC port, reloaded when the files change.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::builder::BoolishValueParser;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::base::{Error, ErrorKind, Result, text};

/// The files are polled and not watched, because Kubernetes updates them by swapping a symlink in a
/// parent folder.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "tls")]
#[command(next_help_heading = "TLS")]
pub(super) struct TlsOptions {
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// CAs in PEM; a client must present a certificate from one of them
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Accept plain text beside TLS, with no client certificate, while the triggers move to TLS
    #[arg(long, value_parser = BoolishValueParser::new())]
    allow_plaintext: bool,
}

pub(super) struct Tls {
    options: TlsOptions,
    current: Mutex<(Files, TlsAcceptor)>,
}

/// The contents of the PEM files.
#[derive(PartialEq)]
struct Files {
    chain: String,
    key: String,
    client_ca: Option<String>,
}

impl Tls {
    /// `None` if no certificate is given.
    pub(super) async fn load(options: TlsOptions) -> Result<Option<Self>> {
        if options.tls_cert.is_none() {
            return Ok(None);
        }
        if options.allow_plaintext {
            warn!(
                "--allow-plaintext admits clients with no TLS and no certificate; turn it off once the status shows none"
            );
        }
        let files = Files::read(&options).await?;
        let acceptor = files.acceptor()?;
        Ok(Some(Self { options, current: Mutex::new((files, acceptor)) }))
    }

    /// Checks the files for changes, for ever. New files are validated before they are used. If
    /// they are broken, the last good ones stay in use.
    pub(super) async fn reload(&self, failing: &Gauge) -> ! {
        let mut was_failing = false;
        loop {
            sleep(RELOAD_INTERVAL).await;
            let outcome = Files::read(&self.options).await.and_then(|files| {
                if files != self.current.lock().0 {
                    let acceptor = files.acceptor()?;
                    *self.current.lock() = (files, acceptor);
                    info!("the TLS files were reloaded");
                }
                Ok(())
            });
            match &outcome {
                Err(error) if !was_failing => {
                    warn!(%error, "the TLS files are unusable, so the last good ones serve");
                }
                Ok(()) if was_failing => info!("the TLS files are usable again"),
                _ => {}
            }
            was_failing = outcome.is_err();
            failing.set(was_failing.into());
        }
    }

    pub(super) fn allows_plaintext(&self) -> bool {
        self.options.allow_plaintext
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.current.lock().1.clone()
    }
}

impl Files {
    async fn read(options: &TlsOptions) -> Result<Self> {
        let read = async |flag: &str, path: &Option<PathBuf>| match path {
            Some(path) => tokio::fs::read_to_string(path)
                .await
                .map(Some)
                .map_err(|error| unusable(flag, format_args!("{}: {error}", path.display()))),
            None => Ok(None),
        };
        Ok(Self {
            chain: read("--tls-cert", &options.tls_cert).await?.unwrap_or_default(),
            key: read("--tls-key", &options.tls_key).await?.unwrap_or_default(),
            client_ca: read("--tls-client-ca", &options.tls_client_ca).await?,
        })
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        let Self { chain, key, client_ca } = self;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates("--tls-client-ca", pem)? {
                    roots.add(certificate).map_err(|error| unusable("--tls-client-ca", error))?;
                }
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
                    .build()
                    .map_err(|error| unusable("--tls-client-ca", error))?
            }
        };
        let chain = certificates("--tls-cert", chain)?;
        let key = PrivateKeyDer::from_pem_slice(text::trim(key).as_bytes());
        let key =
            key.map_err(|_| unusable("--tls-key", "it holds no unencrypted private key in PEM"))?;
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.and_then(|config| {
            config.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        });
        let mut config = config.map_err(|error| unusable("--tls-cert with --tls-key", error))?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(config).into())
    }
}

fn certificates(flag: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates =
        CertificateDer::pem_slice_iter(text::trim(pem).as_bytes()).collect::<Result<Vec<_>, _>>();
    certificates
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(flag, "it holds no whole certificate in PEM"))
}

fn unusable(flag: &str, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Invalid.error(format!("{flag} is unusable: {cause}"))
}
