//! Files, folders and standard input, as kubectl takes them.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_8};
use walkdir::{DirEntry, WalkDir};

use super::{
    outline::InputBudget,
    yaml::{self, MAX_FILE, Parsed},
};
use crate::base::{Error, ErrorKind, Result, text::visible};

const MAX_INPUT: usize = 4 * MAX_FILE;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(crate) struct ManifestFile {
    pub(crate) name: String,
    /// With links resolved. `None` for standard input.
    pub(crate) path: Option<PathBuf>,
    /// Without a leading byte order mark.
    pub(crate) text: String,
    pub(crate) has_bom: bool,
    /// Whether writing `text` back would keep every byte.
    pub(crate) is_utf8: bool,
    /// An error says why the file is skipped. Only a file that was found in a folder can be: one that
    /// was named fails the command.
    pub(crate) parsed: Result<Parsed>,
}

impl ManifestFile {
    /// Whether it may be a Helm template, which is not meant to be YAML yet.
    pub(crate) fn is_template(&self) -> bool {
        self.text.contains("{{")
    }
}

/// `-` is standard input. A file that is named twice is read once.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<ManifestFile>> {
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    let mut size = 0;
    let mut budget = InputBudget::default();
    for given in paths {
        let is_folder = !is_standard_input(given) && given.is_dir();
        for path in if is_folder { walk(given)? } else { vec![given.clone()] } {
            // A pipe from the shell, such as /dev/fd/63, cannot be resolved.
            let resolved = (!is_standard_input(&path))
                .then(|| path.canonicalize().unwrap_or_else(|_| path.clone()));
            if !seen.insert(resolved.clone()) {
                continue;
            }
            let mut file = load(&path, resolved, &mut budget)?;
            if let Err(error) = &mut file.parsed {
                if !is_folder || error.kind() == ErrorKind::Limit {
                    return Err(error.clone().context(&file.name));
                }
                *error = error.clone().context(format_args!("{} is skipped", file.name));
            }
            size += file.text.len();
            if size > MAX_INPUT {
                let problem = "it takes the input over the limit of 64 MiB; give fewer files";
                return Err(ErrorKind::Limit.error(problem).context(&file.name));
            }
            files.push(file);
        }
    }
    Ok(files)
}

pub(crate) fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Whether the file has a name that kustomize looks for.
pub(crate) fn is_kustomization(path: &Path) -> bool {
    let names = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
    names.iter().any(|name| path.ends_with(name))
}

/// Links are not followed, because they could lead out of the repository.
fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_dot_folder = |entry: &DirEntry| {
        entry.depth() > 0
            && entry.file_type().is_dir()
            && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut paths = Vec::new();
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| !is_dot_folder(entry)) {
        let entry = entry.map_err(|error| unreadable(&folder.display().to_string(), &error))?;
        let is_manifest = has_manifest_extension(entry.path());
        if entry.file_type().is_file() && (is_manifest || is_kustomization(entry.path())) {
            paths.push(entry.into_path());
        }
    }
    Ok(paths)
}

fn load(path: &Path, resolved: Option<PathBuf>, budget: &mut InputBudget) -> Result<ManifestFile> {
    let name = match resolved {
        Some(_) => visible(&path.to_string_lossy()).into_owned(),
        None => "standard input".into(),
    };
    let bytes = bytes_of(path).map_err(|error| unreadable(&name, &error))?;
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    let parsed = match bytes.len() > MAX_FILE {
        true => Err(ErrorKind::Invalid.error("it is over the limit of 16 MiB; split it")),
        false => yaml::parse(&text, budget),
    };
    Ok(ManifestFile {
        name,
        path: resolved,
        text: text.into_owned(),
        has_bom: Encoding::for_bom(&bytes).is_some(),
        is_utf8: encoding == UTF_8 && !is_malformed,
        parsed,
    })
}

/// Stops one byte past the limit, which is enough to tell that a file is too large.
fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if is_standard_input(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unreadable(name: &str, error: &dyn std::error::Error) -> Error {
    ErrorKind::Invalid.error(format!("{name} cannot be read: {error}"))
}
