//! All that a table of version 1 says, as text. The first release wrote the stored descriptions with this code.

use tiedown::statepoint::StackMaps;
use tiedown::statepoint::maps::{Address, Location, Place};

fn address(Address { register, offset }: Address) -> String {
    format!("r{register}{offset:+}")
}

fn place(place: Place) -> String {
    match place {
        Place::Register(register) => format!("r{register}"),
        Place::Memory(at) => format!("[{}]", address(at)),
    }
}

fn location(location: Location) -> String {
    match location {
        Location::Stored(at) => place(at),
        Location::Address(at) => address(at),
        Location::Constant(bits) => bits.to_string(),
        Location::Symbol { symbol, address, offset } => format!("@{}={address}{offset:+}", symbol.index()),
        Location::Code(offset) => format!("code+{offset}"),
    }
}

pub fn describe(maps: &StackMaps) -> String {
    let table = maps.table().expect("the function makes a call");
    let (frame, saved) = (table.frame, table.frame.saved().collect::<Vec<_>>());
    let mut text = format!("cfa {} size {:?} word {} saved {saved:?}", address(frame.cfa), frame.size, frame.word);
    text += &format!(" references {} statepoints {}\n", table.has_references(), table.has_statepoints());
    for map in table.maps() {
        text += &format!("{} id {} {}", map.return_offset, map.id, map.conv());
        text.extend(map.pad.map(|pad| format!(" pad {pad}")));
        let flags =
            [(!map.is_safepoint(), " leaf"), (map.gc_transition(), " transition"), (map.deopt_live_in(), " live-in")];
        text.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| *word));
        for (base, derived) in map.roots() {
            text += &format!(" root {}", place(base));
            text.extend(derived.map(|pointer| format!(">{}", place(pointer))));
        }
        text.extend(map.deopt_values().map(|value| format!(" {} {}", value.ty, location(value.location))));
        text += "\n";
    }
    text
}
