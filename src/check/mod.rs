//! `queue-scaler check`: runs triggers through the server's own code, with no server.

mod checker;
mod files;
mod input;
mod options;
mod refusals;
mod report;
mod status;
mod table;
mod text;
mod unread;
mod warnings;

use std::{process::ExitCode, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

pub(crate) use self::options::CheckOptions;
use self::{
    checker::Checker,
    files::FileInput,
    input::Case,
    report::{CheckOutcome, Report},
};
use crate::{
    base::{Environment, ErrorKind, Metrics, Result, Table, Terminal, output},
    cluster::{ApiServer, Cluster, RbacRole, WatchCache},
    engine::Engine,
    manifest::InputObjects,
    resolve::Resolver,
    source::SCHEMAS,
    trigger::Schema,
};

/// Enough to fill Monitoring's batches.
const AT_ONCE: usize = 100;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(mut options: CheckOptions) -> Result<ExitCode> {
    if options.offline {
        options.engine.cluster = options.engine.cluster.offline();
        options.engine.policy.environment = Environment::default();
    }
    let mut files = FileInput::read(&options.file)?;
    files.notes().for_each(|note| output::note(Terminal::stderr().line(&note).trim_end()));
    let has_broken_file = files.broken > 0 && options.offline;
    if has_broken_file && files.objects.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    let (checker, cases, skipped) = prepare(&options, &mut files).await?;

    let progress = output::progress("Checking triggers", cases.len());
    let mut reports = round(&checker, &cases, || progress.inc(1)).await?;
    drop(progress);
    if options.json {
        options.print_json(&reports)?;
    } else {
        let terminal = Terminal::stdout();
        let count = text::count(&reports, files.unread.len(), skipped, terminal);
        output::print(&(options.text(&cases, &reports, terminal) + &count))?;
    }
    if options.watch {
        tokio::select! {
            failed = watch(&checker, &cases, &mut reports, &options) => failed?,
            _ = tokio::signal::ctrl_c() => {}
        }
    }
    let has_failed = reports.iter().any(|report| options.fails(report.outcome))
        || (!files.unread.is_empty() && options.fails(CheckOutcome::NotChecked))
        || has_broken_file;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Takes the objects out of `files`. Also gives the number of other external scalers' triggers.
async fn prepare(
    options: &CheckOptions,
    files: &mut FileInput,
) -> Result<(Arc<Checker>, Arc<[Case]>, usize)> {
    let engine = &options.engine;
    let policy = &options.engine.policy;
    let rights = RbacRole::of_command(&engine.cluster, &policy.environment);
    let api = ApiServer::configure(&engine.cluster, rights).await?;
    let is_outside_scaler = api.is_some() && rights == RbacRole::User;

    let objects = std::mem::take(&mut files.objects);
    let values = objects.iter().map(|object| &object.value);
    let readable =
        if options.offline { unread::authentications(values) } else { values.cloned().collect() };
    let input = Arc::new(InputObjects::new(
        readable,
        api,
        options.scope.namespace.as_deref(),
        policy.environment.clone(),
    ));
    let cluster = Cluster::new(engine.cluster.clone(), input.clone(), WatchCache::default());
    let (cases, skipped) = input::cases(options, objects, &input, &cluster).await?;
    if cases.is_empty() {
        return Err(ErrorKind::Invalid.error(match files.unread.is_empty() {
            true => format!("found no {} trigger, built-in or for this scaler", Schema::names(SCHEMAS)),
            false => "none of these triggers can be checked as it is; pipe the rendered manifests to check -f -".into(),
        }));
    }
    let engine = match options.offline {
        true => None,
        false => Some(Engine::new(engine.clone(), Some(cluster), &mut Metrics::default())?),
    };
    let offline = Resolver::offline(SCHEMAS, policy.clone());
    Ok((Arc::new(Checker { engine, offline, is_outside_scaler }), cases.into(), skipped))
}

impl CheckOptions {
    fn fails(&self, outcome: CheckOutcome) -> bool {
        outcome == CheckOutcome::Failing || (self.strict && outcome != CheckOutcome::Good)
    }

    fn shows(&self, report: &Report) -> bool {
        !self.faults || self.fails(report.outcome)
    }

    /// The worst come first.
    fn text(&self, cases: &[Case], reports: &[Report], terminal: Terminal) -> String {
        let mut shown: Vec<_> = cases.iter().zip(reports).filter(|it| self.shows(it.1)).collect();
        shown.sort_by_key(|(_, report)| report.outcome);
        if self.verbose || self.arguments.len() == 1 || shown.len() <= Table::FEW {
            let reports: Vec<_> = shown.into_iter().map(|(_, report)| report).collect();
            text::in_full(&reports, self.offline, terminal)
        } else {
            table::of(&shown, self.offline, terminal)
        }
    }

    fn print_json(&self, reports: &[Report]) -> Result<()> {
        #[derive(Serialize)]
        struct ReportPage<'a> {
            triggers: Vec<&'a Report>,
        }
        output::print_json(&ReportPage {
            triggers: reports.iter().filter(|it| self.shows(it)).collect(),
        })
    }
}

/// Calls `done` as each trigger's check ends.
async fn round(
    checker: &Arc<Checker>,
    cases: &Arc<[Case]>,
    done: impl Fn(),
) -> Result<Vec<Report>> {
    // Each is a task, since offline they only compute, and can then use every thread.
    let checks = stream::iter(0..cases.len()).map(|index| {
        let checker = checker.clone();
        let cases = cases.clone();
        tokio::spawn(async move { checker.check(&cases[index]).await })
    });
    let reports = checks.buffered(AT_ONCE).inspect(|_| done()).try_collect().await;
    reports
        .map_err(|_| ErrorKind::Unavailable.error("a check ended with a panic; report it as a bug"))
}

/// Readings are reused as in the server, so the flags and not this loop set the cloud's load.
async fn watch(
    checker: &Arc<Checker>,
    cases: &Arc<[Case]>,
    reports: &mut Vec<Report>,
    options: &CheckOptions,
) -> Result<()> {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let latest = round(checker, cases, || {}).await?;
        let changed = latest.iter().zip(&*reports).filter(|(new, old)| {
            (options.shows(new) || options.shows(old)) && text::outcome(new) != text::outcome(old)
        });
        let lines: String = changed.map(|(new, _)| text::change(new)).collect();
        match (lines.is_empty(), options.json) {
            (true, _) => {}
            (false, true) => options.print_json(&latest)?,
            (false, false) => output::print(&lines)?,
        }
        *reports = latest;
    }
}
