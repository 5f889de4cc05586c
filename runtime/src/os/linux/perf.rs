//! The file in which `perf` looks up the names of anonymous code. All JITs of a process share it.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Mutex;

use tiedown_mir::{Error, Result};

use crate::lock;

/// The file, with the process that it is for.
pub(crate) static MAP: Mutex<Option<(u32, File)>> = Mutex::new(None);

/// Makes sure that the file can be written.
pub(crate) fn open() -> Result<()> {
    append("")
}

pub(crate) fn add(code: Range<usize>, name: &str) -> Result<()> {
    append(&format!("{:x} {:x} {}\n", code.start, code.len(), name.replace(char::is_control, "?")))
}

fn append(line: &str) -> Result<()> {
    // perf fixes the path.
    let (process, map) = (std::process::id(), &mut *lock(&MAP));
    let path = format!("/tmp/perf-{process}.map");
    let mut write = || {
        let file = match map {
            Some((owner, file)) if *owner == process => file,
            _ => &mut map.insert((process, start(&path)?)).1,
        };
        if file.metadata()?.len() + line.len() as u64 > super::process::file_size_limit() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(line.as_bytes())
    };
    write().map_err(|error| Error::system(format!("cannot write {path}: {error}")))
}

/// Opens the file, and drops what an earlier process with this one's number left in it.
fn start(path: &str) -> io::Result<File> {
    let file =
        File::options().create(true).append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    // SAFETY: it cannot fail.
    if !found.is_file() || found.nlink() != 1 || found.uid() != unsafe { libc::geteuid() } {
        return Err(io::Error::other("it is not a plain file of this user's"));
    }
    file.set_len(0).map(|()| file)
}
