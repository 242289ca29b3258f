//! The kubelet's part, under podman: it pulls a pod's image and runs it as the pod's spec says.

use std::{env, fs};

use serde_json::Value;
use tokio::process::Command;

use super::run;
use crate::{
    chart::{items, text},
    support::{Clouds, ControlPlane, Scaler, pki},
};

/// What podman itself needs of the user's environment.
const PODMANS_OWN: [&str; 4] = ["PATH", "HOME", "XDG_RUNTIME_DIR", "CONTAINERS_CONF"];

pub(super) struct Pod {
    pub(super) scaler: Scaler,
    container: Container,
}

/// Removes the container and its image when dropped. Killing podman would leave both.
struct Container {
    name: String,
    image: String,
}

impl Drop for Container {
    fn drop(&mut self) {
        std::process::Command::new("podman").args(["rmi", "--force", &self.image]).output().ok();
    }
}

async fn podman(args: &[&str]) -> String {
    run(Command::new("podman").args(args)).await.unwrap_or_else(|error| panic!("{error}"))
}

/// podman's options for a container's `securityContext` and its memory limit.
fn confinement(container: &Value) -> Vec<String> {
    let context = &container["securityContext"];
    let memory = text(&container["resources"]["limits"]["memory"]).replace("Mi", "m");
    let escalates = context["allowPrivilegeEscalation"] != false;
    let mut options = vec![
        format!("--memory={memory}"),
        format!("--read-only={}", context["readOnlyRootFilesystem"] == true),
        // podman would add a writable /tmp and /run, which a kubelet does not.
        "--read-only-tmpfs=false".to_owned(),
        format!("--security-opt=no-new-privileges={}", !escalates),
    ];
    let dropped = items(&context["capabilities"]["drop"]).iter();
    options.extend(dropped.map(|name| format!("--cap-drop={}", text(name))));
    options
}

/// It shares the host's network, where the clouds and the API server listen on loopback. So it
/// listens on free ports there, in place of the pod's.
pub(super) async fn start(spec: &Value, plane: &ControlPlane, clouds: &Clouds) -> Pod {
    let container = &spec["containers"][0];
    let (name, image) = (format!("queue-scaler-{}", fastrand::u32(..)), text(&container["image"]));
    podman(&["pull", "--tls-verify=false", image]).await;
    let guard = Container { name: name.clone(), image: image.to_owned() };

    let token = ["create", "token", "--namespace=keda", text(&spec["serviceAccountName"])];
    clouds.file("account/token", plane.kubectl(&token, "").await);
    clouds.file("account/ca.crt", pki::CLOUD_CA.certificate());
    clouds.file("account/namespace", "keda");
    let server = ["config", "view", "--output=jsonpath={.clusters[0].cluster.server}"];
    let server = plane.kubectl(&server, "").await;
    let mut launch = clouds
        .launch()
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", server.rsplit(':').next().unwrap());
    for variable in items(&container["env"]) {
        launch = launch.env(text(&variable["name"]), text(&variable["value"]));
    }

    let folder = clouds.folder.path().display();
    let mut options = confinement(container);
    options.extend([
        format!("--name={name} --network=host"),
        format!("--volume={folder}/account:/var/run/secrets/kubernetes.io/serviceaccount:ro"),
        format!("--volume={folder}/ca.pem:{folder}/ca.pem:ro"),
    ]);
    let command = launch.command("serve");
    let variables = command.as_std().get_envs();
    options.extend(variables.map(|(name, _)| format!("--env={}", name.display())));
    for name in PODMANS_OWN {
        launch = env::var(name).into_iter().fold(launch, |launch, value| launch.env(name, value));
    }
    // A launch runs `PROGRAM serve ARGS`, so a shell finds this script by that name.
    clouds.file("serve", format!(r#"exec podman run {} {image} "$@""#, options.join(" ")));
    let args = items(&container["args"]).iter().map(|arg| match text(arg).split_once("listen=") {
        Some((flag, _)) => format!("{flag}listen=127.0.0.1:0"),
        None => text(arg).to_owned(),
    });
    let launch = launch.program("/bin/sh").folder(clouds.folder.path());
    let scaler = launch.args(&args.collect::<Vec<_>>()).serve().await;
    scaler.ready().await;
    Pod { scaler, container: guard }
}

impl Pod {
    /// Asks the kernel, since podman passes over an option that it cannot apply.
    pub(super) async fn assert_confined(&self) {
        let pid = podman(&["inspect", "--format={{.State.Pid}}", &self.container.name]).await;
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", pid.trim())).unwrap();
        let status = read("status");
        for line in ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert!(status.contains(line), "{line} is not in {status}");
        }
        assert!(read("mounts").lines().any(|line| {
            let fields: Vec<_> = line.split([' ', ',']).collect();
            (fields[1], fields[3]) == ("/", "ro")
        }));
        let user = podman(&["top", &self.container.name, "user"]).await;
        assert!(matches!(user.split_whitespace().last(), Some("65532" | "nonroot")), "{user}");
    }

    pub(super) async fn exec(&self, command: &[&str]) -> String {
        podman(&[&["exec", &self.container.name], command].concat()).await
    }

    /// Checks that it leaves with 0 on SIGTERM, which podman passes on.
    pub(super) async fn stop(self) {
        self.scaler.stop().await;
    }
}
