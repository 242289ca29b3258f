//! Secrets that are kept outside the cluster.

pub(crate) mod file;
