//! `queue-scaler status`: prints a running server's `/triggers`.

mod text;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use url::{Host, Url};

use crate::{
    base::{Environment, ErrorKind, Result, Terminal, output, quote, root_cause, text::trim},
    engine::{HealthState, StatusPage},
    keda::Kind,
    trigger::namespace_flag,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const STANDBY: &str = "KEDA is not calling this replica. It is a standby, so try the other pods; \
                       if all say this, KEDA cannot reach the scaler or no trigger names it.";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct StatusOptions {
    /// Show this object's triggers in full, with their last changes
    #[arg(value_name = "NAME", value_parser = object_name)]
    name: Option<String>,

    /// The server's admin port [default: as --admin-listen]
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,

    /// Only this namespace's triggers
    #[arg(short, long, value_name = "NS", value_parser = namespace_flag)]
    namespace: Option<String>,

    /// Every namespace's, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Only stale and failing triggers
    #[arg(long)]
    faults: bool,

    /// Print JSON, as /triggers has it
    #[arg(long)]
    json: bool,
}

/// `NAME` or `KIND/NAME`. KEDA's requests carry no kind, so the server knows objects by name alone.
fn object_name(given: &str) -> Result<String, &'static str> {
    match trim(given).split_once('/') {
        None if !trim(given).is_empty() => Ok(trim(given).into()),
        Some((kind, name)) if Kind::scalable(kind).is_some() && !name.is_empty() => Ok(name.into()),
        _ => Err("give NAME, scaledobject/NAME or scaledjob/NAME, and the namespace with -n"),
    }
}

pub(super) async fn run(options: &StatusOptions) -> Result<()> {
    let environment = Environment::read();
    let address = options.admin.as_deref().or(environment.setting("QUEUE_SCALER_ADMIN_LISTEN"));
    let mut url = locate(address.unwrap_or("127.0.0.1:9091"))?;
    for (key, value) in [("name", &options.name), ("namespace", &options.namespace)] {
        if let Some(value) = value {
            url.query_pairs_mut().append_pair(key, value);
        }
    }
    let mut page = fetch(&url).await?;
    if let Some(name) = options.name.as_deref().filter(|_| page.triggers.is_empty()) {
        let advice = if page.standby { STANDBY } else { "Check the name, or try the other pods." };
        let problem = format!("this replica answers for no object {}. {advice}", quote(name));
        return Err(ErrorKind::NotFound.error(problem));
    }

    let terminal = Terminal::stdout();
    let totals = text::totals(&page.triggers, terminal);
    page.triggers.retain(|trigger| !options.faults || trigger.state != HealthState::Ok);
    if options.json {
        return output::print_json(&page);
    }
    let standby = if page.standby { terminal.line(STANDBY) } else { String::new() };
    output::print(&match options.name {
        Some(_) => page.triggers.iter().map(|it| text::in_full(it, terminal)).collect(),
        None => text::table(page.triggers, terminal),
    })?;
    output::print(&(totals + &standby))
}

/// Takes whatever `--admin-listen` does. A server that listens on every address is on loopback too.
fn locate(address: &str) -> Result<Url> {
    let given = trim(address).trim_start_matches("http://");
    let host = if given.starts_with(':') { "127.0.0.1" } else { "" };
    let url = Url::parse(&format!("http://{host}{given}")).ok();
    let has_port = |url: &Url| url.port().is_some() || given.trim_end_matches('/').ends_with(":80");
    let mut url = url.filter(has_port).ok_or_else(|| {
        ErrorKind::Invalid
            .error(format!("{} is no address; give --admin HOST:PORT", quote(address)))
    })?;
    match url.host() {
        Some(Host::Ipv4(Ipv4Addr::UNSPECIFIED)) => url.set_ip_host(Ipv4Addr::LOCALHOST.into()).ok(),
        Some(Host::Ipv6(Ipv6Addr::UNSPECIFIED)) => url.set_ip_host(Ipv6Addr::LOCALHOST.into()).ok(),
        _ => None,
    };
    url.set_path("/triggers");
    Ok(url)
}

async fn fetch(url: &Url) -> Result<StatusPage> {
    let page = async {
        // The pod's proxy and CA roots are for the clouds.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT);
        client.build()?.get(url.clone()).send().await?.error_for_status()?.json().await
    };
    page.await.map_err(|error: reqwest::Error| {
        let address = url.authority();
        let pod = "run this in the scaler's pod with kubectl exec, or through kubectl port-forward";
        ErrorKind::Unavailable.error(if error.status() == Some(http::StatusCode::FORBIDDEN) {
            format!("{address} shows its triggers on loopback only; {pod}")
        } else if error.is_connect() || error.is_timeout() {
            format!("no scaler answers at {address} ({}); {pod}", root_cause(&error))
        } else {
            format!("{address} gives no list of triggers; give --admin the address in the scaler's --admin-listen")
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_to_listen_on_is_reached_on_loopback() {
        for (given, expected) in [
            ("0.0.0.0:9091", "127.0.0.1:9091"),
            (":9091\n", "127.0.0.1:9091"),
            ("[::]:9091", "[::1]:9091"),
            ("http://localhost:9091/", "localhost:9091"),
            ("localhost:80", "localhost"),
        ] {
            assert_eq!(locate(given).unwrap().as_str(), format!("http://{expected}/triggers"));
        }
        for given in ["9091", "localhost", "https://localhost:9091", ""] {
            assert_eq!(locate(given).unwrap_err().kind(), ErrorKind::Invalid, "{given}");
        }
    }
}
