//! Refuses or reports what is asked for and not done.

use std::fmt::{self, Display};

use tiedown_mir::{Error, Result};

use super::{FunctionAttributes, Note, Request, table};
use crate::Reader;

/// Each warning searches the text for its line.
const MAX_WARNINGS: usize = 64;

impl Display for Note<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [name, value] = [self.name, self.value].map(String::from_utf8_lossy);
        if value.is_empty() { write!(out, "`{name}`") } else { write!(out, "`{name}={value:.60}`") }
    }
}

impl<'a> Reader<'a> {
    /// Adds a warning, unless there has been one about the same `subject`.
    #[cold]
    pub(crate) fn warn(&mut self, subject: &'a [u8], position: usize, message: impl Display) {
        if self.warned.len() < MAX_WARNINGS && !self.warned.contains(&subject) {
            self.warned.push(subject);
            self.module.warnings.push(self.lex.token_at(position).error(message));
        }
    }

    /// No LLVM that the tables cover has this keyword, so it can only be a later one's.
    #[cold]
    pub(super) fn warn_of_unknown(&mut self, position: usize) {
        let token = self.lex.token_at(position);
        self.warn(
            token.name,
            position,
            format_args!("the attribute `{}` is unknown, and has no effect", token.spelling()),
        );
    }

    /// Answers the requests on a definition, or on the module.
    pub(crate) fn check_requests(&mut self, attributes: FunctionAttributes) -> Result<()> {
        for index in 0..self.groups.notes(attributes).len() {
            let note = self.groups.notes(attributes)[index];
            let (subject, what) = match note.request {
                Request::Refused | Request::RefusedInBody => return Err(self.refuse(note)),
                Request::Unapplied(what) => (what, what),
                Request::Sanitizer(prefix) if !self.is_instrumented(prefix) => (prefix, "a sanitizer's checks"),
                _ => continue,
            };
            self.warn(
                subject.as_bytes(),
                note.position,
                format_args!("{note} asks for {what}, which Tiedown does not add"),
            );
        }
        Ok(())
    }

    /// For a function with no invoke, LLVM keeps the personality routine at `position` only if it does not know it.
    pub(crate) fn check_idle_personality(&mut self, position: usize) {
        let token = self.lex.token_at(position);
        if !table::is_known_personality(token.name) {
            self.warn(
                token.name,
                position,
                format_args!("`{}` is not asked about a function with no invoke", token.spelling()),
            );
        }
    }

    fn is_instrumented(&mut self, prefix: &'static str) -> bool {
        let names = &self.globals.all;
        let search = || names.iter().any(|global| global.name.starts_with(prefix.as_bytes()));
        *self.instrumented.entry(prefix).or_insert_with(search)
    }

    /// Answers the requests on a call, or on the declaration of its callee. `is_certain` says that LLVM would not find
    /// the call to be dead.
    #[inline]
    pub(crate) fn check_call_requests(&mut self, attributes: FunctionAttributes, is_certain: bool) -> Result<()> {
        for index in 0..self.groups.notes(attributes).len() {
            let note = self.groups.notes(attributes)[index];
            let message = format_args!("this call's function is marked {note}");
            match note.request {
                Request::Refused => return Err(self.refuse(note)),
                Request::CallIsError if is_certain => return Err(self.error(message)),
                Request::CallIsError | Request::CallIsWarning => {
                    self.warn(note.value, self.lex.on_same_line().start, message);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn refuse(&self, note: Note<'_>) -> Error {
        self.lex.token_at(note.position).unsupported(note)
    }
}
