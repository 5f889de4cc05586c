//! A code cache: compiled functions and modules as bytes, which load with no IR.
//!
//! Bytes belong to one build of the program, one target with its extensions, and one `key` of yours, which stands for
//! all else that the code depends on: its source and the pipeline's options. Anything else gives an error, and so does
//! damage. Symbols bind by name.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tiedown_codegen::stored::{StoredFunction, StoredModule};
use tiedown_codegen::{Compiled, CompiledModule};
use tiedown_mir::{Error, FastMap, Result, Target};

use crate::{Jit, os};

/// Bytes start with this and a version. The digest of the rest follows, then a [`Header`] and the code, in postcard.
const MAGIC: &[u8] = b"tiedown code";
const VERSION: u8 = 1;

type Digest = [u8; 16];

/// A 128-bit hash, to make a short key of a long source. It tells apart accidents, not forgeries.
pub fn digest(bytes: &[u8]) -> [u8; 16] {
    twox_hash::XxHash3_128::oneshot(bytes).to_le_bytes()
}

#[derive(Serialize, Deserialize)]
struct Header {
    build: Digest,
    target: String,
    extensions: String,
    key: Digest,
    is_module: bool,
}

impl Header {
    fn new(key: &[u8], target: Option<&dyn Target>, is_module: bool) -> Header {
        static BUILD: LazyLock<Digest> = LazyLock::new(|| os::build::with_identity(digest));
        let (name, extensions) = target.map(|target| (target.name().into(), target.extensions())).unwrap_or_default();
        Header { build: *BUILD, target: name, extensions, key: digest(key), is_module }
    }

    fn write(&self, code: &impl Serialize) -> Result<Vec<u8>> {
        let start = [MAGIC, &[VERSION], &Digest::default()].concat();
        let mut bytes =
            postcard::to_extend(&(self, code), start).map_err(|error| Error::internal(error.to_string()))?;
        let (sum, rest) = bytes[MAGIC.len() + 1..].split_at_mut(size_of::<Digest>());
        sum.copy_from_slice(&digest(rest));
        Ok(bytes)
    }

    fn read<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let damaged = || Error::syntax("the cached code is damaged or cut short");
        let (&version, rest) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first).ok_or_else(damaged)?;
        if version != VERSION {
            return Err(Error::unsupported(format!("the cached code has version {version}, not {VERSION}")));
        }
        let (_, rest) = rest.split_first_chunk().filter(|(sum, rest)| **sum == digest(rest)).ok_or_else(damaged)?;
        let (found, code): (Header, _) = postcard::take_from_bytes(rest).map_err(|_| damaged())?;
        let why = match found {
            _ if found.build != self.build => "is from another build of this program".into(),
            _ if found.is_module != self.is_module => {
                format!("is of a {}", if found.is_module { "module" } else { "function" })
            }
            // A module with no functions has no target.
            _ if !found.target.is_empty() && found.target != self.target => format!("is for {}", found.target),
            _ if !found.target.is_empty() && found.extensions != self.extensions => "is for another processor".into(),
            _ if found.key != self.key => "has another key".into(),
            _ => return postcard::from_bytes(code).map_err(|_| damaged()),
        };
        Err(Error::unsupported(format!("the cached code {why}")))
    }
}

fn target_of(f: &Compiled) -> Option<&dyn Target> {
    f.interface().map(|interface| &**interface.target())
}

/// The bytes of a module.
pub fn save_module(module: &CompiledModule, key: &[u8]) -> Result<Vec<u8>> {
    let mut targets = module.functions().iter().filter_map(target_of);
    let first = targets.next();
    if first.is_some_and(|first| {
        targets.any(|other| !std::ptr::addr_eq(first, other) && first.extensions() != other.extensions())
    }) {
        return Err(Error::misuse("the module's functions are for different processors"));
    }
    Header::new(key, first, true).write(&StoredModule::of(module)?)
}

/// The module that [`save_module`] was given, for [`Jit::load_compiled`].
///
/// # Safety
/// Nobody has forged the bytes. They are machine code, so keep them where only those who may change the program can write.
pub unsafe fn restore_module(bytes: &[u8], key: &[u8], target: &Arc<dyn Target>) -> Result<CompiledModule> {
    Header::new(key, Some(&**target), true).read::<StoredModule<'_>>(bytes)?.restore(target)
}

/// The bytes of a function whose symbols are `jit`'s. It fails if no name leads to one of those.
pub fn save_function(jit: &Jit, function: &Compiled, key: &[u8]) -> Result<Vec<u8>> {
    let (mut stored, mut names) = (StoredFunction::of(function)?, std::collections::BTreeMap::new());
    stored.rename(|symbol| {
        if symbol.stamp() != 0 && !names.contains_key(&symbol.index()) {
            names.insert(symbol.index(), jit.public_name(symbol)?);
        }
        Ok(symbol.stamped(0))
    })?;
    Header::new(key, target_of(function), false).write(&(names, stored))
}

/// The function that [`save_function`] was given, for [`Jit::install`]. Each symbol that it names, its own included, is
/// now the one that has that name in `jit`.
///
/// # Safety
/// As for [`restore_module`].
pub unsafe fn restore_function(jit: &Jit, bytes: &[u8], key: &[u8], target: &Arc<dyn Target>) -> Result<Compiled> {
    let (names, mut stored): (FastMap<usize, String>, StoredFunction<'_>) =
        Header::new(key, Some(&**target), false).read(bytes)?;
    stored.rename(|symbol| match names.get(&symbol.index()) {
        Some(name) => {
            jit.find(name).ok_or_else(|| Error::link(format!("the cached code needs @{name} to be declared")))
        }
        None => Ok(symbol),
    })?;
    Ok(stored.restore(target))
}

/// A folder with a file for each key, which any number of threads and processes may share. Nothing is ever evicted.
#[derive(Clone, Debug)]
pub struct Directory(PathBuf);

impl Directory {
    /// The folder at `path`, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Directory {
        Directory(path.into())
    }

    fn file(&self, key: &[u8]) -> PathBuf {
        self.0.join(format!("{:032x}.tiedown", u128::from_be_bytes(digest(key))))
    }

    /// What was last written for `key`, if it can be read.
    pub fn read(&self, key: &[u8]) -> Option<Vec<u8>> {
        Some(self.file(key)).filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok())
    }

    /// Replaces what there is for `key` in one step. After a failure that is as it was.
    pub fn write(&self, key: &[u8], bytes: &[u8]) -> Result<()> {
        let write = || {
            std::fs::create_dir_all(&self.0)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.as_file_mut().write_all(bytes)?;
            file.persist(self.file(key)).map(drop).map_err(std::io::Error::from)
        };
        write()
            .map_err(|error| Error::system(format!("cannot write to the cache {}: {}", self.0.display(), error.kind())))
    }
}
