//! Writes files whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Failure;

/// Writes each file, where `-` is standard output. None is replaced until all have been written in full.
pub fn write_all(files: &[(&Path, &[u8])]) -> Result<(), Failure> {
    let failure = |path: &Path, error: io::Error| Failure::Input(format!("cannot write {}: {error}", path.display()));
    let mut staged = Vec::new();
    for &(path, bytes) in files {
        staged.extend(stage(path, bytes).map_err(|error| failure(path, error))?);
    }
    staged
        .into_iter()
        .try_for_each(|(file, path)| file.persist(&path).map(drop).map_err(|error| failure(&path, error.error)))
}

/// Writes a temporary file beside the one that it will replace. A device or a pipe is written at once.
fn stage(path: &Path, bytes: &[u8]) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    if path == Path::new("-") {
        let mut out = io::stdout().lock();
        return match out.write_all(bytes).and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(None),
        };
    }
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) || path.starts_with("/dev") && path.is_symlink() {
        return File::options().append(true).open(path)?.write_all(bytes).map(|()| None);
    }
    // A link is followed, not replaced.
    let path = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let file =
        tempfile::Builder::new().prefix(".tiedown").permissions(permissions).tempfile_in(path.with_file_name(""));
    // Its messages name the temporary file, which the user never asked for.
    let mut file = file.map_err(|error| io::Error::from(error.kind()))?;
    file.as_file_mut().write_all(bytes)?;
    Ok(Some((file, path)))
}
