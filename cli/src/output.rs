//! Writes files whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tiedown::elf::Sparse;

use crate::Failure;

/// What makes two paths one file.
#[derive(PartialEq)]
enum Identity {
    /// A device and an inode.
    Existing(u64, u64),
    New(PathBuf),
}

impl Identity {
    /// A device or a pipe has none, since writing to it destroys nothing. `-` is `stream`.
    fn of(path: &Path, stream: impl AsFd) -> Option<Identity> {
        let of_stream = || File::from(stream.as_fd().try_clone_to_owned()?).metadata();
        let Ok(file) = (if path == Path::new("-") { of_stream() } else { fs::metadata(path) }) else {
            let path = std::path::absolute(path).ok()?;
            return Some(Identity::New(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?)));
        };
        file.is_file().then(|| Identity::Existing(file.dev(), file.ino()))
    }
}

/// Refuses an output that is an input or another output, under any name.
pub fn check_distinct(inputs: &[&Path], outputs: &[&Path]) -> Result<(), Failure> {
    let exists = |identity: &Identity| matches!(identity, Identity::Existing(..));
    let mut taken: Vec<_> =
        inputs.iter().map(|&path| ("input", path, Identity::of(path, io::stdin()).filter(exists))).collect();
    for &path in outputs {
        let Some(identity) = Identity::of(path, io::stdout()) else { continue };
        if let Some((role, other, _)) = taken.iter().find(|other| other.2.as_ref() == Some(&identity)) {
            let message = format!("the output {} is the same file as the {role} {}", path.display(), other.display());
            return Err(Failure::Usage(message));
        }
        // Standard output takes one text after another.
        taken.extend((path != Path::new("-")).then_some(("output", path, Some(identity))));
    }
    Ok(())
}

/// Writes each file, where `-` is standard output. None is replaced until all have been written in full.
pub fn write_all(files: &[(&Path, &[u8])]) -> Result<(), Failure> {
    write_sparse(files.iter().map(|&(path, bytes)| (path, bytes.to_vec().into())))
}

/// The same for contents that may have holes.
pub fn write_sparse<'a>(files: impl IntoIterator<Item = (&'a Path, Sparse)>) -> Result<(), Failure> {
    let failure = |path: &Path, error: io::Error| Failure::Input(format!("cannot write {}: {error}", path.display()));
    let mut staged = Vec::new();
    for (path, bytes) in files {
        staged.extend(without_size_signal(|| stage(path, &bytes)).map_err(|error| failure(path, error))?);
    }
    staged
        .into_iter()
        .try_for_each(|(file, path)| file.persist(&path).map(drop).map_err(|error| failure(&path, error.error)))
}

/// Makes a write past the limit on file sizes an error, not the end of the process.
#[allow(unsafe_code)]
pub fn without_size_signal<T>(write: impl FnOnce() -> T) -> T {
    // SAFETY: this installs no handler, and puts back the action that the process started with.
    let before = unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let result = write();
    // SAFETY: as above.
    unsafe { libc::signal(libc::SIGXFSZ, before) };
    result
}

/// Writes a temporary file beside the one that it will replace. A device or a pipe is written at once.
fn stage(path: &Path, bytes: &Sparse) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    if path == Path::new("-") {
        let mut out = io::stdout().lock();
        return match bytes.write_to(&mut out).and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(None),
        };
    }
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) || path.starts_with("/dev") && path.is_symlink() {
        return bytes.write_to(File::options().append(true).open(path)?).map(|()| None);
    }
    // A link is followed, not replaced.
    let path = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let file =
        tempfile::Builder::new().prefix(".tiedown").permissions(permissions).tempfile_in(path.with_file_name(""));
    // Its messages name the temporary file, which the user never asked for.
    let file = file.map_err(|error| io::Error::from(error.kind()))?;
    bytes.write_file(file.as_file())?;
    Ok(Some((file, path)))
}
