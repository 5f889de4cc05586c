//! Parses regions, and the marks for inlining.

use super::lexer::Cursor;
use crate::entities::EntityRef;
use crate::inlining::{Inlining, Scope};
use crate::{Inline, Region, RegionSet, Result};

/// Reads `any`, or a path such as `0:3`.
fn path(cursor: &mut Cursor<'_>) -> Result<Region> {
    if cursor.eat("any") {
        return Ok(Region::ANY);
    }
    let mut region = Region::ANY.child(cursor.integer()?);
    while cursor.eat(":") {
        region = region.child(cursor.integer()?);
    }
    Ok(region)
}

/// Reads a path, and the promises after it.
pub(super) fn region(cursor: &mut Cursor<'_>) -> Result<Region> {
    let mut region = path(cursor)?;
    while cursor.eat(",") {
        region = match cursor.word("`invariant` or `plain`")? {
            "invariant" => region.invariant(),
            "plain" => region.plain(),
            word => return Err(cursor.reject(format!("`{word}` is not a promise about a region"))),
        };
    }
    Ok(region)
}

/// Reads paths between brackets.
pub(super) fn regions(cursor: &mut Cursor<'_>) -> Result<RegionSet> {
    cursor.expect("(")?;
    let (mut first, mut set) = (true, RegionSet::EMPTY);
    while cursor.more(")", &mut first)? {
        set.insert(path(cursor)?);
    }
    Ok(set)
}

pub(super) fn inline(cursor: &mut Cursor<'_>) -> Result<Inline> {
    cursor.named(Inline::from_name).ok_or_else(|| cursor.expected("`auto`, `hint`, `always` or `never`"))
}

/// Reads the number of a call that the function's header has listed.
pub(super) fn scope(cursor: &mut Cursor<'_>, inlining: &Inlining) -> Result<Scope> {
    let index: usize = cursor.integer()?;
    let known = index < inlining.calls().len();
    known
        .then(|| Scope::new(index))
        .ok_or_else(|| cursor.reject(format!("no earlier `inlined` has the number {index}")))
}
