//! `FromFile` and `filePath`: files under `--secrets-dir`, and nothing outside it.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use crate::base::{ErrorKind, Result};

/// The limit on a file, which is the same as that on a gRPC request.
const MAX_SIZE: u64 = 256 << 10;

pub(crate) async fn read(root: Option<&Path>, name: &str) -> Result<String> {
    let root = root.ok_or_else(|| {
        ErrorKind::Unresolved.error("the scaler reads no files; start it with --secrets-dir")
    })?;
    let root = root.to_owned();
    let name = PathBuf::from(name);
    let read = tokio::task::spawn_blocking(move || read_under(&root, &name)).await;
    read.unwrap_or_else(|_| {
        Err(ErrorKind::Unavailable.error("the file was not read; the scaler is stopping"))
    })
}

fn read_under(root: &Path, name: &Path) -> Result<String> {
    let outside =
        || ErrorKind::Denied.error("the path leads outside --secrets-dir; give one under it");
    let unreadable = |error: io::Error| {
        ErrorKind::Unresolved.error(format!(
            "the file cannot be read ({error}); check what is mounted under --secrets-dir"
        ))
    };
    // Check the path's text before touching the disk, so that the error does not reveal which files
    // exist outside the folder.
    let path = root.join(name);
    if !path.starts_with(root) || name.components().any(|part| part == Component::ParentDir) {
        return Err(outside());
    }
    // Kubernetes mounts each key as a symlink into a hidden folder, so links are followed.
    let path = path.canonicalize().map_err(unreadable)?;
    if !path.starts_with(root.canonicalize().map_err(unreadable)?) {
        return Err(outside());
    }
    let metadata = fs::metadata(&path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(
            ErrorKind::Unresolved.error("it is not a file; for a mounted Secret give FOLDER/KEY")
        );
    }
    if metadata.len() > MAX_SIZE {
        return Err(
            ErrorKind::Limit.error("the file is over the limit of 256 KiB; name the right file")
        );
    }
    fs::read_to_string(path).map_err(unreadable)
}
