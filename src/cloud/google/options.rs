//! The flags that say where Google's tokens come from.

use std::str::FromStr;

use super::project::check_project;
use crate::base::text;

// These are flags and not trigger keys, so that no trigger can change where a token goes.
#[derive(clap::Args, Clone)]
#[group(id = "google")]
#[command(next_help_heading = "Google Cloud")]
pub(crate) struct GoogleOptions {
    /// For `identityOwner: workload` on GKE: projects/ID/locations/LOCATION/clusters/NAME
    #[arg(long, value_name = "CLUSTER", conflicts_with = "gcp_identity_provider")]
    pub(super) gke_cluster: Option<GkeCluster>,

    /// For `identityOwner: workload` outside GKE:
    /// projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME
    #[arg(long, value_name = "PROVIDER", value_parser = provider)]
    pub(super) gcp_identity_provider: Option<String>,

    /// The Security Token Service's URL
    #[arg(long, value_name = "URL", value_parser = text::url_flag, default_value = "https://sts.googleapis.com")]
    pub(super) sts_endpoint: String,

    /// The Service Account Credentials API's URL
    #[arg(long, value_name = "URL", value_parser = text::url_flag, default_value = "https://iamcredentials.googleapis.com")]
    pub(super) iam_credentials_endpoint: String,
}

fn provider(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_start_matches("https:").trim_start_matches("//iam.googleapis.com/");
    match name.split('/').collect::<Vec<_>>()[..] {
        ["projects", number, "locations", "global", "workloadIdentityPools", _, "providers", _]
            if number.parse::<u64>().is_ok() =>
        {
            Ok(name.into())
        }
        _ => Err("give projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME"),
    }
}

#[derive(Clone)]
pub(super) struct GkeCluster {
    pub(super) project: String,
    pub(super) name: String,
}

impl FromStr for GkeCluster {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split('/').collect::<Vec<_>>()[..] {
            ["projects", project, "locations", _, "clusters", _]
                if check_project(project).is_ok() =>
            {
                Ok(Self { project: project.into(), name: text.trim().into() })
            }
            _ => Err(
                "give projects/ID/locations/LOCATION/clusters/NAME, with the project's ID and not its number",
            ),
        }
    }
}
