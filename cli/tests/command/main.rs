//! The `tiedown` command, run as a user runs it.

mod cache;
mod errors;
mod objects;
mod tools;
mod usage;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const TIERS: [&str; 2] = ["-O0", "-O2"];

/// A folder to work in. Commands are shell lines, in which `tiedown` is the one under test and `$FILES` is `files`.
struct Desk(TempDir);

#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Desk {
        Desk(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn run_with(&self, line: &str, input: &str) -> Outcome {
        let folder = PathBuf::from(env!("CARGO_BIN_EXE_tiedown")).with_file_name("");
        let mut child = Command::new("sh")
            .args(["-c", line])
            .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
            .env("FILES", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/files"))
            .current_dir(&self.0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Outcome { status: output.status.code(), out, err }
    }

    /// What a line prints. It must succeed, with no warning.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let outcome = self.run_with(line, "");
        assert!(outcome.status == Some(0) && outcome.err.is_empty(), "{line}: {outcome:#?}");
        outcome.out
    }

    /// The diagnostic of a line that must fail with `status` and mention `cause`.
    #[track_caller]
    fn fails(&self, line: &str, status: i32, cause: &str) -> String {
        let outcome = self.run_with(line, "");
        assert!(outcome.status == Some(status) && outcome.err.contains(cause), "{line}: {outcome:#?}");
        outcome.err
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}
