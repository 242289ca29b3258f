//! Properties of the whole way from metadata to a checked trigger.

use std::{collections::BTreeMap, sync::LazyLock};

use clap::Parser;
use futures::FutureExt;
use proptest::{prelude::*, sample::select, strategy::Union, string::string_regex};

use super::*;
use crate::{
    base::Environment,
    source::{MetricSpec, Source},
    trigger::Schema,
};

/// Valid wherever a name or a pattern is, so that it gets far.
const SECRET: &str = "s3cr3t";
const CONNECTION: &str = "Endpoint=sb://s3cr3t.servicebus.windows.net/;SharedAccessKeyName=s3cr3t;SharedAccessKey=s3cr3t";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    engine: EngineOptions,
}

impl Engine {
    /// With a project in the environment, it asks no metadata server.
    pub(crate) fn for_tests() -> Self {
        let mut options = Flags::parse_from([""]).engine;
        options.policy.environment =
            Environment::new([("GOOGLE_CLOUD_PROJECT".into(), SECRET.into())]);
        Self::new(options, None, &mut Metrics::default()).unwrap()
    }
}

/// Makes no request.
fn parse(metadata: &BTreeMap<String, String>) -> Result<Arc<dyn Source>> {
    static ENGINE: LazyLock<Engine> = LazyLock::new(Engine::for_tests);
    let request = Request { metadata: metadata.clone(), ..Request::default() };
    let caller = Caller { request: &request, trust: Trust::NoCluster };
    let open = async {
        ENGINE.sources.open(&ENGINE.resolver.resolve(&caller, Refetch::Never).await?, None).await
    };
    open.now_or_never().expect("nothing is waited for")
}

/// Parses the regex once. A `&str` as a strategy parses it again for each case.
fn text(regex: &str) -> impl Strategy<Value = String> + use<> {
    string_regex(regex).unwrap()
}

fn key(schema: &Schema) -> impl Strategy<Value = &'static str> + use<> {
    select(schema.all_keys().map(|key| key.name).collect::<Vec<_>>())
}

/// Literal entries hold anything but the secret; `FromEnv` ones hold it among anything.
fn metadata(source: &'static Schema) -> impl Strategy<Value = BTreeMap<String, String>> {
    let plausible = "true|gcp|azure-workload|Private|orders|[0-9]{1,25}(ms|h|e9)?|%[A%]{0,2}%|percentile-?[0-9.]{0,4}|\\PC{0,12}";
    let literal = (key(source), text("(FromSecret|fromenv|\\PC)?"), text(plausible))
        .prop_map(|(key, suffix, value)| (format!("{key}{suffix}"), value));
    let hidden = (key(source), text("[({'\"/%]?|projects/|\\PC{0,4}"), text("[)}/\\[]?|\\PC{0,4}"))
        .prop_map(|(key, before, after)| {
            (format!("{key}FromEnv"), format!("{before}{SECRET}{after}"))
        });
    let entries = prop::collection::vec(prop_oneof![literal, hidden], 0..4);
    (entries, any::<bool>()).prop_map(move |(entries, with_identity)| {
        let name = format!("{}FromEnv", source.keys[0]);
        let base = [
            ("source", source.name),
            ("podIdentity", if with_identity { source.identity_provider } else { "" }),
            (&name, SECRET),
            ("connectionFromEnv", CONNECTION),
            ("credentialsFromEnv", "{s3cr3t"),
        ];
        base.map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into_iter()
            .chain(entries)
            .collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn no_connection_string_panics_or_shows_in_its_error(
        start in text("(Endpoint=sb://s3cr3t(\\.servicebus\\.windows\\.net)?;SharedAccessKeyName=s3cr3t;)?"),
        parts in prop::collection::vec(
            text("(Endpoint|SharedAccess(Key|KeyName|Signature)|EntityPath|UseDevelopmentEmulator|\\PC{0,6})\
                  =?(sb://|sr=&sig=&se=&skn=)?s3cr3t\\PC{0,8}"),
            0..4,
        ),
    ) {
        let metadata = [("source", "azure-servicebus".to_owned()), ("connection", start + &parts.join(";"))];
        if let Err(error) = parse(&metadata.map(|(key, value)| (key.to_owned(), value)).into()) {
            prop_assert!(!error.to_string().contains(SECRET), "{error}");
        }
    }

    #[test]
    fn no_metadata_panics_or_shows_a_value_from_a_variable(
        metadata in Union::new(SCHEMAS.iter().copied().map(metadata)),
    ) {
        let message = match parse(&metadata) {
            Ok(source) => source.explain(ErrorKind::Denied.error("refused").with_cloud_text(SECRET)).to_string(),
            Err(error) => error.to_string(),
        };
        let is_literal = |key: &str| metadata.get(key).is_some_and(|name| !name.trim().is_empty());
        let name_is_literal = is_literal("queueName") || is_literal("subscriptionName");
        let message = if name_is_literal { message.split("The cloud said").next().unwrap() } else { &message };
        prop_assert!(!message.is_empty() && !message.contains(SECRET) && !message.contains('\n'), "{message}");

        let MetricSpec { name, target, .. } = MetricSpec::of(&metadata);
        prop_assert!(name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-'), "{name}");
        prop_assert!(!name.contains(SECRET) && target.is_finite() && target > 0.0, "{name} {target}");
    }
}

#[test]
fn a_counted_word_class_is_not_too_complex_a_regex() {
    for pattern in [r"orders-\w{32}", r"[\w.-]{1,260}"] {
        let metadata = [
            ("source", "azure-servicebus"),
            ("connectionFromEnv", CONNECTION),
            ("useRegex", "true"),
            ("queueName", pattern),
        ];
        let metadata = metadata.map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(parse(&metadata.into()).err(), None);
    }
}
