//! Checks a serialised table, so that reading it never stops short or yields a place twice.

use tiedown_mir::{Error, FastSet, Result};

use super::read::{StackMap, Table};
use super::{Place, VERSION, VERSION_WITH_COMPRESSED};

pub(super) fn validate(bytes: &[u8]) -> Result<()> {
    let Some(&version) = bytes.first() else { return Ok(()) };
    if !(VERSION..=VERSION_WITH_COMPRESSED).contains(&version) {
        let known = format_args!("{VERSION} to {VERSION_WITH_COMPRESSED}");
        return Err(Error::unsupported(format!(
            "the stack maps have version {version}, but only {known} are supported"
        )));
    }
    let table = Table::parse(bytes).ok_or_else(|| Error::syntax("the stack maps' header is damaged or cut short"))?;
    let (mut previous, mut seen) = (None, FastSet::default());
    for row in 0..table.len() {
        let map = table.row(row).filter(|map| Some(map.return_offset) > previous && is_whole(map, &mut seen));
        previous =
            Some(map.ok_or_else(|| Error::syntax(format!("stack map {row} is damaged or cut short")))?.return_offset);
    }
    Ok(())
}

fn is_whole(map: &StackMap<'_>, seen: &mut FastSet<Place>) -> bool {
    seen.clear();
    let mut roots = map.roots();
    let distinct = roots.all(|(base, mut derived)| {
        while derived.bytes_left() != 0 {
            if !derived.next().is_some_and(|place| seen.insert(place)) {
                return false;
            }
        }
        seen.insert(base)
    });
    distinct && roots.is_finished() && map.has_whole_state()
}
