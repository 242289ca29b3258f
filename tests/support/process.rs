//! The real command as a child process, with an empty environment but for what is given.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    ops::Deref,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    task::JoinHandle,
};
use tonic::transport::Endpoint;

use super::{Keda, eventually, patiently};

/// The server's line in the log that gives its two addresses, as text or as JSON.
static LISTENING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"listening.*grpc\W+([\d.:]+).*admin\W+([\d.:]+)").unwrap());

#[derive(Clone, Default)]
pub struct Launch {
    program: Option<OsString>,
    folder: Option<PathBuf>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// Checks the exit code, and that standard output holds each of `words`.
    #[track_caller]
    pub fn assert_says(&self, code: i32, words: &[&str]) {
        let missing: Vec<_> = words.iter().filter(|words| !self.stdout.contains(**words)).collect();
        let Self { stdout, stderr, .. } = self;
        assert!(self.code == Some(code) && missing.is_empty(), "{missing:?}\n{stdout}{stderr}");
    }
}

impl Launch {
    pub fn program(self, program: impl Into<OsString>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// The working directory, in place of `/`.
    pub fn folder(self, folder: &Path) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    pub fn args(mut self, args: &[impl AsRef<str>]) -> Self {
        self.args.extend(args.iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Reuses a reading for only 10 ms.
    pub fn quick(self) -> Self {
        self.env("QUEUE_SCALER_REFRESH", "10ms").env("QUEUE_SCALER_PUBSUB_REFRESH", "10ms")
    }

    pub fn command(&self, subcommand: &str) -> Command {
        // An example is not told where the binary is, and stands in for it itself.
        let built = option_env!("CARGO_BIN_EXE_queue-scaler").map(OsString::from);
        let program = self
            .program
            .clone()
            .or(built)
            .unwrap_or_else(|| std::env::current_exe().unwrap().into());
        let mut command = Command::new(program);
        command.arg(subcommand).args(&self.args).env_clear();
        command
            .env("QUEUE_SCALER_LISTEN", "127.0.0.1:0")
            .env("QUEUE_SCALER_ADMIN_LISTEN", "127.0.0.1:0");
        command
            .envs(&self.env)
            .current_dir(self.folder.as_deref().unwrap_or(Path::new("/")))
            .kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a subcommand to its end.
    pub async fn run(&self, subcommand: &str, input: impl AsRef<[u8]>) -> Ended {
        let mut child = self.command(subcommand).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // The command may refuse its input before it has read all of it.
        let feed = async move { stdin.write_all(input.as_ref()).await.ok() };
        let (_, output) =
            patiently("the command's end", async { tokio::join!(feed, child.wait_with_output()) })
                .await;
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The same for one that may take minutes, as long as it goes on printing lines.
    pub async fn run_at_length(&self, subcommand: &str) -> Ended {
        let mut child = self.command(subcommand).spawn().unwrap();
        let (mut lines, mut stdout) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), String::new());
        while let Some(line) = patiently("the next line", lines.next_line()).await.unwrap() {
            stdout.extend([&line, "\n"]);
        }
        let output = child.wait_with_output().await.unwrap();
        Ended {
            code: output.status.code(),
            stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Starts `serve` on free ports, and waits until it listens.
    pub async fn serve(&self) -> Scaler {
        let mut child = self.command("serve").spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut log = String::new();
        let (grpc, admin) = loop {
            let line = patiently("the server's start", lines.next_line()).await.unwrap();
            let line = line.unwrap_or_else(|| panic!("the server ended: {log}"));
            log.extend([&line, "\n"]);
            if let Some(found) = LISTENING.captures(&line) {
                break (found[1].to_owned(), found[2].to_owned());
            }
        };
        let log = Arc::new(Mutex::new(log));
        let sink = log.clone();
        let logger = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                sink.lock().extend([&line, "\n"]);
            }
        });
        let keda = Keda(Endpoint::from_shared(format!("http://{grpc}")).unwrap().connect_lazy());
        Scaler {
            child,
            grpc,
            admin,
            keda,
            log,
            logger,
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        }
    }
}

pub async fn terminate(pid: u32) {
    let kill = format!("kill -TERM {pid}");
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

/// A running server, killed when dropped. It dereferences to KEDA's connection to it.
pub struct Scaler {
    child: Child,
    pub grpc: String,
    pub admin: String,
    keda: Keda,
    log: Arc<Mutex<String>>,
    logger: JoinHandle<()>,
    http: reqwest::Client,
}

impl Scaler {
    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub async fn logs(&self, words: &str) {
        eventually(&format!("{words:?} in the log"), async || self.log().contains(words)).await;
    }

    /// The status and body of a page on the admin port.
    pub async fn page(&self, path: &str) -> (u16, String) {
        let response = self.http.get(format!("http://{}{path}", self.admin)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn ready(&self) {
        eventually("readiness", async || self.page("/readyz").await.0 == 200).await;
    }

    /// The sum of the series of `queue_scaler_{series}`, which is a name and perhaps the start of its
    /// labels. There must be one.
    pub async fn gauge(&self, series: &str) -> f64 {
        self.series(series).await.unwrap_or_else(|| panic!("/metrics has no series {series}"))
    }

    /// The same for labels that appear only with their first event. The metric itself must exist.
    pub async fn series(&self, series: &str) -> Option<f64> {
        let (page, wanted) = (self.page("/metrics").await.1, format!("queue_scaler_{series}"));
        let name = wanted.split('{').next().unwrap();
        let declares = |line: &str| {
            let family = line.strip_prefix("# TYPE ").and_then(|rest| rest.split(' ').next());
            let suffix = family.and_then(|family| name.strip_prefix(family));
            suffix
                .is_some_and(|suffix| ["", "_total", "_sum", "_count", "_bucket"].contains(&suffix))
        };
        assert!(page.lines().any(declares), "/metrics has no metric {name}");
        let lines = page.lines().filter(|line| {
            line.starts_with(&wanted) && line.split(['{', ' ']).next() == Some(name)
        });
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }

    /// The entries of `/triggers`.
    pub async fn triggers(&self) -> Vec<Value> {
        entries(&self.page("/triggers").await.1)
    }

    /// What `queue-scaler status` prints about this server.
    pub async fn status(&self, args: &[&str]) -> String {
        let ended = Launch::default().args(&["--admin", &self.admin]).args(args);
        let ended = ended.run("status", "").await;
        assert_eq!((ended.code, &*ended.stderr), (Some(0), ""));
        ended.stdout
    }

    /// The object's name and the state of each trigger in `status --faults`.
    pub async fn faults(&self) -> Vec<String> {
        let faults = entries(&self.status(&["--faults", "--json"]).await);
        let text = |field: &Value| field.as_str().unwrap().to_owned();
        faults.iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["state"]))).collect()
    }

    pub async fn terminate(&self) {
        terminate(self.pid()).await;
    }

    pub async fn exit(&mut self) -> ExitStatus {
        let status = patiently("the server's exit", self.child.wait()).await.unwrap();
        (&mut self.logger).await.unwrap();
        status
    }

    /// Stops the server with SIGTERM, checks that it exits with 0, and returns its whole log.
    pub async fn stop(mut self) -> String {
        self.terminate().await;
        assert!(self.exit().await.success());
        self.log()
    }
}

fn entries(page: &str) -> Vec<Value> {
    std::mem::take(serde_json::from_str::<Value>(page).unwrap()["triggers"].as_array_mut().unwrap())
}

impl Deref for Scaler {
    type Target = Keda;

    fn deref(&self) -> &Keda {
        &self.keda
    }
}

impl Drop for Scaler {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}
