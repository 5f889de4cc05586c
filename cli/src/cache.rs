//! `tiedown run --cache`: keeps a program's code between runs.

use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{Group, Level};
use tiedown::cache::{self, Directory};
use tiedown::mir::{Module, Target};
use tiedown::{Compiled, CompiledModule};

use crate::args::{Build, Run};
use crate::output::without_size_signal;
use crate::{Failure, job, renderer, tell};

/// The place in a cache for one text, compiled in one way.
pub struct Entry {
    directory: Directory,
    key: Vec<u8>,
    target: Arc<dyn Target>,
}

impl Entry {
    pub fn new(directory: &Path, text: &str, args: &Run) -> Result<Entry, Failure> {
        let Build { level, disable, place_polls, jobs: _, stats: _ } = &args.build;
        let (target, options) = (job::target(std::env::consts::ARCH, args.cpu)?, job::options(&args.source, *level));
        let way = format!("{:?}", (args.source.file.extension(), target.extensions(), options, disable, place_polls));
        let key = [&cache::digest(text.as_bytes()), way.as_bytes()].concat();
        Ok(Entry { directory: Directory::new(directory), key, target })
    }

    /// The program, if it is there and is whole.
    #[allow(unsafe_code)]
    pub fn find(&self) -> Option<CompiledModule> {
        // SAFETY: the user asked to run what this folder holds.
        unsafe { cache::restore_module(&self.directory.read(&self.key)?, &self.key, &self.target) }.ok()
    }

    /// Stores the program, or warns that it could not.
    pub fn keep(&self, module: &Module, functions: Vec<Compiled>) {
        let bytes = CompiledModule::new(module, functions).and_then(|module| cache::save_module(&module, &self.key));
        if let Err(error) = bytes.and_then(|bytes| without_size_signal(|| self.directory.write(&self.key, &bytes))) {
            warn(error.to_string());
        }
    }
}

pub fn warn(message: String) {
    tell(&renderer().render(&[Group::with_title(Level::WARNING.primary_title(message))]));
}
