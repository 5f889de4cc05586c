//! Reads either text form, and shows errors in it.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annotate_snippets::{AnnotationKind, Group, Level, Snippet};
use tiedown::Error;
use tiedown::mir::text::{SourceMap, parse_with_map};
use tiedown::mir::verify::{module_outline, native_boundaries, verify_function, verify_module};
use tiedown::mir::{Module, Target};

use crate::{Failure, renderer, tell};

/// The largest input. SQLite as one file takes a sixtieth of this.
const MAX_BYTES: u64 = 1 << 30;

/// A module, with what it takes to point into its text.
pub struct Input {
    pub module: Module,
    /// The time from text to generic MIR.
    pub read_time: Duration,
    /// The time to verify the module's outline.
    pub check_time: Duration,
    text: Text,
    /// Only machine IR has one.
    map: Option<SourceMap>,
}

pub struct Text {
    pub name: String,
    pub contents: String,
}

impl Input {
    /// Reads a file, or standard input for `-`. It must be for `target`, if one is given.
    pub fn read(path: &Path, target: Option<&str>) -> Result<Input, Failure> {
        Input::parse(Text::read(path)?, path, target)
    }

    /// The same once the file has been read.
    pub fn parse(text: Text, path: &Path, target: Option<&str>) -> Result<Input, Failure> {
        let start = Instant::now();
        let is_llvm = match path.extension().and_then(|extension| extension.to_str()) {
            Some("ll") => true,
            Some("mir") => false,
            _ => text.contents.split(['\n', '\r']).any(looks_like_llvm),
        };
        let (module, map) = parse(&text.contents, is_llvm, target).map_err(|error| text.report(&error))?;
        let mut input = Input { module, read_time: start.elapsed(), check_time: Duration::ZERO, text, map };
        if let Some(wanted) = target.filter(|&wanted| wanted != input.module.target) {
            let message = format!("the module is for {}, not for {wanted}", input.module.target);
            return Err(input.report(Error::misuse(message)));
        }
        module_outline(&input.module).map_err(|error| input.report(error))?;
        input.check_time = start.elapsed() - input.read_time;
        input.module.warnings.iter().for_each(|warning| tell(&input.text.render(Level::WARNING, warning)));
        Ok(input)
    }

    /// Shows an error about the module at its place in the text.
    pub fn report(&self, error: Error) -> Failure {
        let name = error.details().function.as_ref();
        let Some(f) = self.module.functions.iter().find(|f| Some(&f.name) == name) else {
            return self.text.report(&error);
        };
        let contents = &self.text.with_line_feeds();
        // A pass numbers blocks and instructions its own way. Only the verifier of the input speaks of the text's.
        let whole = || Error::of(error.kind(), error.details().message.clone()).in_function(f);
        self.text.report(&match &self.map {
            Some(map) => {
                let target = tiedown::target(&self.module.target).ok();
                let is_the_same = |found: &Error| {
                    (&found.details().message, &found.details().function)
                        == (&error.details().message, &error.details().function)
                };
                let in_input = verify_function(f, target.as_deref()).err().or_else(|| {
                    // Only a module whose functions are all valid may be searched.
                    verify_module(&self.module, target.as_deref()).ok()?;
                    native_boundaries(&self.module, target.as_deref()?).err().filter(is_the_same)
                });
                map.locate(contents, in_input.unwrap_or_else(whole))
            }
            // The reader gives each instruction its line as its position.
            None => match line_of(contents, error.details().pos.0).or_else(|| definition_in(contents, &f.name)) {
                Some(span) => whole().in_text(contents, span),
                None => whole(),
            },
        })
    }
}

fn parse(text: &str, is_llvm: bool, target: Option<&str>) -> tiedown::Result<(Module, Option<SourceMap>)> {
    if is_llvm {
        let module =
            target.map_or_else(|| tiedown::llvm::read(text), |target| tiedown::llvm::read_for(text, target))?;
        return Ok((module, None));
    }
    // A file that names no target gets the first.
    let names = target.iter().chain(tiedown::TARGETS);
    let targets = names.map(|name| tiedown::target(name)).collect::<tiedown::Result<Vec<Arc<dyn Target>>>>()?;
    let (module, map) = parse_with_map(text, &targets.iter().map(Arc::as_ref).collect::<Vec<_>>())?;
    Ok((module, Some(map)))
}

fn looks_like_llvm(line: &str) -> bool {
    let starts = ["define ", "declare ", "target triple", "target datalayout", "source_filename"];
    starts.iter().any(|start| line.trim_start().starts_with(start)) || line.starts_with('@') && line.contains(" = ")
}

/// The line with this number, from one, without its indentation.
fn line_of(text: &str, number: u32) -> Option<Range<usize>> {
    let line = text.lines().nth(number.checked_sub(1)? as usize)?.trim();
    let start = line.as_ptr() as usize - text.as_ptr() as usize;
    Some(start..start + line.len())
}

/// Where LLVM IR names the function that it defines.
fn definition_in(text: &str, name: &str) -> Option<Range<usize>> {
    [format!("@{name}("), format!("@\"{name}\"(")].iter().find_map(|written| {
        let defines =
            |&(at, _): &(usize, &str)| text[..at].rsplit('\n').next().is_some_and(|line| line.starts_with("define"));
        text.match_indices(written).find(defines).map(|(at, _)| at..at + written.len() - 1)
    })
}

impl Text {
    pub fn read(path: &Path) -> Result<Text, Failure> {
        let mut bytes = Vec::new();
        let (name, read) = if path == Path::new("-") {
            ("<stdin>".to_owned(), std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes))
        } else {
            (
                path.display().to_string(),
                std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)),
            )
        };
        read.map_err(|error| Failure::Input(format!("cannot read {name}: {error}")))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Failure::Input(format!("{name} is larger than the limit of {} MiB", MAX_BYTES >> 20)));
        }
        // The reader says what the bytes are, if they are not text.
        tiedown::llvm::text_of(&bytes).map_err(|error| Failure::Input(format!("{name}: {error}")))?;
        let contents = String::from_utf8(bytes).map_err(|error| Failure::Input(format!("{name}: {error}")))?;
        Ok(Text { name, contents })
    }

    /// The contents with an LF for each lone CR, so that everything keeps its offset.
    fn with_line_feeds(&self) -> Cow<'_, str> {
        if !self.contents.contains('\r') {
            return self.contents.as_str().into();
        }
        self.contents.replace("\r\n", " \n").replace('\r', "\n").into()
    }

    fn report(&self, error: &Error) -> Failure {
        Failure::Report(self.render(Level::ERROR, error))
    }

    fn render(&self, level: Level<'_>, error: &Error) -> String {
        let (details, text) = (error.details(), &self.with_line_feeds());
        let Some(span) = &details.span else {
            return renderer().render(&[Group::with_title(level.primary_title(format!("{}: {error}", self.name)))]);
        };
        // Only the span's first line is shown.
        let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let within = |offset: usize| line.floor_char_boundary(offset.max(start) - line_start);
        let title = match &details.function {
            Some(function) => format!("function @{function}: {}", details.message),
            None => details.message.clone(),
        };
        let excerpt = Snippet::source(line)
            .path(&self.name)
            .line_start(1 + text[..line_start].matches('\n').count())
            .annotation(AnnotationKind::Primary.span(within(start)..within(span.end)));
        renderer().render(&[level.primary_title(title).element(excerpt)])
    }
}
