//! `migrate` on files: to standard output, or in place.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

use super::{
    authentications::FileId,
    conversion::{Direction, Route},
    convert::Converter,
    overlays::{InputFile, Overlays},
    rewrite::Rewriter,
};
use crate::{
    base::{Error, ErrorKind, Result, Terminal, output},
    manifest::{
        ParsedText,
        files::{self, ManifestFile},
        yaml,
    },
};

/// Nothing is written or printed until every file's edit is known to be right.
pub(super) fn run(paths: &[PathBuf], route: Route<'_>, in_place: bool) -> Result<()> {
    if in_place && paths.iter().any(|path| files::is_standard_input(path)) {
        return Err(ErrorKind::Invalid.error("--in-place cannot edit standard input; give a path"));
    }
    let files = files::read(paths)?;
    let ids = number(&files);
    let input = files.iter().zip(&ids).filter_map(|(file, id)| {
        let text = ParsedText::new(&file.name, &file.text, file.parsed.as_ref().ok()?);
        Some(InputFile { id: *id, path: file.path.as_deref(), text })
    });
    let input: Vec<_> = input.collect();
    let unreadable = files.iter().zip(&ids).filter(|(file, _)| {
        file.parsed.is_err() && file.path.as_deref().is_some_and(files::is_kustomization)
    });
    let unreadable: Vec<_> = unreadable.map(|(file, id)| (*id, &*file.name)).collect();
    let overlays = Overlays::read(&input, &unreadable);
    let converter = Converter { route, authentications: overlays.authentications(&input) };
    drop(input);

    let mut rewriter = Rewriter::new(&converter, &overlays)?;
    let mut stream = String::new();
    let mut staged = Vec::new();
    let progress = output::progress("Editing files", files.len());
    for (file, id) in progress.wrap_iter(files.into_iter().zip(ids)) {
        let ManifestFile { name, path, text, has_bom, is_utf8, parsed: Ok(parsed) } = file else {
            let has_trigger = rewriter.notice(&file.name, &file.text, &[]);
            rewriter.summary.skipped.add(&file, has_trigger);
            continue;
        };
        let is_json = parsed.is_json;
        let edited = rewriter.rewrite(id, &name, &text, parsed)?;
        match path.filter(|_| in_place) {
            None if is_json => {
                for document in yaml::read_back(&edited.text)? {
                    append(&mut stream, &yaml::write(&document));
                }
            }
            None => append(&mut stream, &edited.text.replace("\n\u{feff}", "\n")),
            Some(_) if !edited.has_moved_triggers => {}
            Some(_) if !is_utf8 => {
                return Err(ErrorKind::Invalid.error(format!(
                    "{name} is not UTF-8, so it cannot be edited in place; save it as that"
                )));
            }
            Some(path) => {
                let bom = if has_bom { "\u{feff}" } else { "" };
                let copy = stage(&path, [bom, &edited.text]);
                staged.push((copy.map_err(|error| unwritable(&name, &error))?, path, name));
            }
        }
    }
    drop(progress);
    for (copy, path, name) in staged {
        copy.persist(path).map_err(|error| unwritable(&name, &error.error))?;
    }
    let verdict = if route.direction == Direction::Back { "reverted" } else { "migrated" };
    output::note(rewriter.summary.text(verdict, Terminal::stderr()).trim_end());
    output::print(&stream)
}

fn number(files: &[ManifestFile]) -> Vec<FileId> {
    let mut folders = HashMap::new();
    let ids = files.iter().enumerate().map(|(file, ManifestFile { path, .. })| {
        let folder = *folders.entry(path.as_deref().and_then(Path::parent)).or_insert(file);
        FileId { file, folder }
    });
    ids.collect()
}

fn append(stream: &mut String, documents: &str) {
    if !stream.is_empty() {
        if !stream.ends_with('\n') {
            stream.push('\n');
        }
        if !documents.starts_with("---") {
            stream.push_str("---\n");
        }
        // kubectl reads a stream that starts with a bracket as JSON, and would fail at the next `---`.
        if stream.trim_start().starts_with(['{', '[']) {
            stream.insert_str(0, "---\n");
        }
    }
    stream.push_str(documents);
}

/// A copy beside the file, which one rename puts in its place. It is removed if it is dropped.
fn stage(path: &Path, parts: [&str; 2]) -> io::Result<TempPath> {
    let original = fs::metadata(path)?;
    if !original.is_file() || original.permissions().readonly() {
        return Err(io::Error::other("it is read-only, or not a plain file"));
    }
    let mut copy = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    parts.iter().try_for_each(|part| copy.write_all(part.as_bytes()))?;
    // Keeping another user's ownership needs root, so a failure is ignored.
    fchown(copy.as_file(), Some(original.uid()), Some(original.gid())).ok();
    copy.as_file().set_permissions(original.permissions())?;
    Ok(copy.into_temp_path())
}

fn unwritable(name: &str, error: &io::Error) -> Error {
    ErrorKind::Invalid.error(format!("{name} cannot be written: {error}"))
}
