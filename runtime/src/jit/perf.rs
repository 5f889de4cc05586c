//! The file in which `perf` looks up the names of anonymous code.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use tiedown_mir::{Error, Result};

use super::Function;

pub(super) struct PerfMap {
    file: File,
    path: String,
}

impl PerfMap {
    pub(super) fn open() -> Result<PerfMap> {
        // perf fixes the path. Other JITs in the process append to the same file.
        let path = format!("/tmp/perf-{}.map", std::process::id());
        match File::options().create(true).append(true).custom_flags(libc::O_NOFOLLOW).open(&path) {
            Ok(file) => Ok(PerfMap { file, path }),
            Err(error) => Err(Error::new(format!("cannot open {path}: {error}"))),
        }
    }

    pub(super) fn add(&self, f: &Function) -> Result<()> {
        let line = format!("{:x} {:x} {}\n", f.start(), f.size(), f.name().replace(char::is_control, "?"));
        let written = (&self.file).write_all(line.as_bytes());
        written.map_err(|error| Error::new(format!("cannot write {}: {error}", self.path)))
    }
}
