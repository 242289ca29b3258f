//! What `--help` shows beside the flags.

use clap::{Arg, Command};

const TEMPLATE: &str = "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";
/// Of the server's flags, those that say which cluster a command reads.
const CLUSTER_FLAGS: [&str; 3] = ["kubernetes", "kubeconfig", "context"];
const WIDTH: usize = 80;

const OVERVIEW: &str = "\
Examples:
  queue-scaler check --offline -f manifests/
  queue-scaler migrate --address 127.0.0.1:9090 --in-place manifests/
  queue-scaler serve --kubernetes
  queue-scaler status --faults";

const SERVE: &str = "\
Examples:
  # As a sidecar of KEDA's operator
  queue-scaler serve --kubernetes
  # As a Deployment, with TLS
  queue-scaler serve --kubernetes --listen 0.0.0.0:9090 \\
    --tls-cert tls.crt --tls-key tls.key";

const STATUS: &str = "\
Examples:
  # What is wrong now, asked in the scaler's pod
  kubectl exec -it -n keda deploy/queue-scaler -- queue-scaler status --faults
  # Why one workload has its replicas, and what has changed lately
  queue-scaler status -n shop orders-worker";

const CHECK: &str = "\
Examples:
  # In a pull request, with no cloud or cluster
  helm template shop ./chart | queue-scaler check --offline --strict -f -
  # What fails in a cluster
  queue-scaler check --kubernetes --context prod -A --faults
  # One object in full
  queue-scaler check --kubernetes -n shop scaledobject/orders-worker
  # One trigger, whose connection string is in your variable BUS
  queue-scaler check source=azure-servicebus queueName=q connectionFromEnv=BUS";

const MIGRATE: &str = "\
Examples:
  # Edit a repository
  queue-scaler migrate --address queue-scaler.keda.svc:9090 --in-place .
  # See what would change in a namespace, and then change it
  queue-scaler migrate --address 127.0.0.1:9090 --kubernetes -n shop
  queue-scaler migrate --address 127.0.0.1:9090 --kubernetes -n shop --apply
  # Go back to the built-in triggers
  queue-scaler migrate --revert --in-place .";

const COMPLETIONS: &str = "\
Examples:
  source <(queue-scaler completions bash)
  queue-scaler completions zsh > \"${fpath[1]}/_queue-scaler\"
  queue-scaler completions fish > ~/.config/fish/completions/queue-scaler.fish";

pub(super) fn with_examples(root: Command) -> Command {
    let add = |command: Command, examples| command.help_template(TEMPLATE).before_help(examples);
    let each = [
        ("serve", SERVE),
        ("status", STATUS),
        ("check", CHECK),
        ("migrate", MIGRATE),
        ("completions", COMPLETIONS),
    ];
    each.into_iter().fold(add(root, OVERVIEW), |root, (name, examples)| {
        root.mut_subcommand(name, |command| add(command, examples))
    })
}

/// Gives the flags that are the server's by name alone, so that they do not bury a command's own.
pub(super) fn with_server_flags_listed(
    command: Command,
    is_shared: impl Fn(&Arg) -> bool,
) -> Command {
    let is_listed =
        |flag: &Arg| is_shared(flag) && !CLUSTER_FLAGS.contains(&flag.get_id().as_str());
    let listed = command.get_arguments().filter(|flag| is_listed(flag));
    let names: Vec<_> = listed.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect();
    let options = textwrap::Options::new(WIDTH)
        .initial_indent("  ")
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let names = textwrap::fill(&names.join(", "), options);
    command
        .after_help(format!(
            "It also takes these flags, which `queue-scaler serve --help` describes:\n{names}"
        ))
        .mut_args(|flag| if is_listed(&flag) { flag.hide(true) } else { flag.hide_env(true) })
}
