//! The Parquet file in a pack, as a dishonest voucher may write it. It is read or called damaged.

use moloch_core::{Error, Event, Time, archive::fuzzing};

use crate::world::World;

pub fn seeds(_: &World) -> Vec<Vec<u8>> {
    let bare = Event::new("login").time(Time::from_nanos(1));
    let full = bare.clone().actor("ana").resource("till/1").attribute("amount", 120).attribute("note", "Zürich");
    let events = [full.metadata(br#"{"a":[1,null]}"#), bare];
    vec![fuzzing::write(&events), fuzzing::write(&events[1..])]
}

pub fn run(_: &World, input: &[u8]) -> bool {
    let read = fuzzing::read(input);
    assert!(matches!(read, Ok(_) | Err(Error::Check(_))));
    read.is_ok()
}
