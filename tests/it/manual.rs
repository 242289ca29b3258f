//! The manual against the program. Its list of trigger keys is checked beside the keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{
    Clouds,
    objects::{documents, yaml_blocks},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// Each name in the first cell of a table's row, with the row's second cell.
fn rows(text: &str) -> BTreeMap<String, String> {
    let rows = text
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|row| row.split('|').collect::<Vec<_>>());
    rows.flat_map(|cells| {
        cells[1]
            .split('`')
            .skip(1)
            .step_by(2)
            .map(move |name| (name.to_owned(), cells[2].trim().to_owned()))
    })
    .collect()
}

/// Each flag in a subcommand's help, with its default. The server's flags may be listed by name alone.
async fn flags(subcommand: &str) -> BTreeMap<String, Option<String>> {
    let help = Clouds::start().await.launch().args(&["--help"]).run(subcommand, "").await.stdout;
    let starts = Regex::new(r"(?m)^ {2}(?:-\w, | {4})--").unwrap();
    let default = Regex::new(r"\[default: (\S+)\]").unwrap();
    let entries = starts.split(help.split_once("Usage:").unwrap().1).skip(1).map(|entry| {
        let name = entry.split([' ', '[', '\n']).next().unwrap();
        (format!("--{name}"), default.captures(entry).map(|found| found[1].to_owned()))
    });
    let listed = help.split_once("`queue-scaler serve --help` describes:").unwrap_or_default().1;
    let listed = listed.split_whitespace().map(|name| (name.trim_end_matches(',').into(), None));
    entries.filter(|(name, _)| name != "--help").chain(listed).collect()
}

#[tokio::test]
async fn the_documented_flags_and_defaults_are_the_programs() {
    let documented = |text: &str| {
        rows(text)
            .into_iter()
            .filter(|(name, _)| name.starts_with("--"))
            .collect::<BTreeMap<_, _>>()
    };
    let (text, serve) = (page("docs/flags.md"), flags("serve").await);
    let all = documented(&text);
    assert_eq!(all.keys().collect::<Vec<_>>(), serve.keys().collect::<Vec<_>>());
    for (name, default) in
        serve.iter().filter_map(|(name, default)| Some((name, default.as_ref()?)))
    {
        assert_eq!(all[name].trim_matches('`'), default, "{name}");
    }

    let shared = documented(text.split_once("## Kubernetes").unwrap().1);
    for command in ["check", "migrate"] {
        let own = documented(&page(&format!("docs/{command}.md")));
        let all: BTreeSet<_> = shared.keys().cloned().chain(own.into_keys()).collect();
        assert_eq!(all, flags(command).await.into_keys().collect());
    }
}

#[tokio::test]
async fn the_documented_metrics_are_the_programs() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    scaler.poll(&clouds.queue("orders")).await.unwrap();
    let metrics = scaler.page("/metrics").await.1;
    let types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE queue_scaler_"));
    let served: BTreeSet<_> = types
        .map(|line| line.replace(" counter", "_total").split(' ').next().unwrap().to_owned())
        .collect();
    let text = page("docs/monitoring.md");
    let section = text.split("\n## ").find(|section| section.starts_with("Metrics")).unwrap();
    assert_eq!(rows(section).into_keys().collect::<BTreeSet<_>>(), served);
}

/// Each YAML block that has a trigger, as a whole manifest.
fn manifests(page: &str) -> Vec<String> {
    let whole = yaml_blocks(page).filter(|block| block.contains("triggers:")).map(|block| {
        if block.contains("apiVersion: keda.sh") {
            return block.to_owned();
        }
        let fragment = documents(block).remove(0);
        let spec = fragment.get("spec").unwrap_or(&fragment);
        json!({ "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": { "name": "a" }, "spec": spec }).to_string()
    });
    whole.collect()
}

#[tokio::test]
async fn every_manifest_in_the_manual_and_the_examples_passes_the_offline_check() {
    let launch = Clouds::start().await.launch().folder(Path::new(ROOT));
    let launch = launch.args(&["--offline", "--json"]);
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|it| it.unwrap().path());
    let pages = pages.chain([Path::new(ROOT).join("README.md")]);
    let blocks = pages.flat_map(|path| manifests(&fs::read_to_string(path).unwrap()));
    let inputs = blocks.map(|block| ("-", block)).chain([("deploy/examples", String::new())]);
    let mut checked = 0;
    for (path, input) in inputs {
        let ended = launch.clone().args(&["-f", path]).run("check", &input).await;
        assert!(ended.code == Some(0) && ended.stderr.is_empty(), "{input}\n{ended:?}");
        let page: Value = serde_json::from_str(&ended.stdout).unwrap();
        for report in page["triggers"].as_array().unwrap() {
            assert!(report["error"].is_null(), "{input}\n{report}");
            checked += 1;
        }
    }
    assert!(checked >= 15, "only {checked} triggers were found");
}

#[test]
fn every_link_between_pages_leads_to_a_page_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        heading
            .trim()
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "")
            .replace(' ', "-")
    };
    let pages =
        fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for path in pages.chain(["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name))) {
        for found in link.captures_iter(&fs::read_to_string(&path).unwrap()) {
            let target =
                if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has_heading = |wanted: &str| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines()
                    .filter(|line| line.starts_with('#'))
                    .any(|line| anchor(line.trim_start_matches('#')) == wanted)
            };
            assert!(
                target.exists() && found.get(2).is_none_or(|wanted| has_heading(wanted.as_str())),
                "{}: {}",
                path.display(),
                &found[0]
            );
        }
    }
}
