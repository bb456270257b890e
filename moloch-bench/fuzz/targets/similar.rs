//! Private search. An edit of any request is answered or refused, and one of any answer is read or refused.

use std::sync::OnceLock;

use moloch_core::{
    Error, Filter,
    similar::{
        Probe,
        private::{ActivityIndex, search},
    },
};

use crate::{input::*, world::World};

/// Three requests, each followed by its answer.
const MESSAGES: usize = 6;

/// The message, and a script of edits for it.
pub fn seeds(_: &World) -> Vec<Vec<u8>> {
    (0..MESSAGES).map(|message| chosen(message, [2, 0, 0, 0, 0])).collect()
}

pub fn run(world: &World, input: &[u8]) -> bool {
    static INDEX: OnceLock<ActivityIndex> = OnceLock::new();
    let index = INDEX.get_or_init(|| {
        let mut index = ActivityIndex::new(Filter::default());
        while !index.catch_up(&world.reader).unwrap() {}
        index
    });
    let (message, script) = choice(input);
    let mut sent = 0;
    let mut pass = |bytes: &[u8]| {
        sent += 1;
        if sent - 1 == message % MESSAGES { edited(bytes, script) } else { bytes.to_vec() }
    };
    let found = search(&Probe::text("ana").unwrap(), 10, |step, request| {
        index.answer(step, &pass(request), true).map(|answer| pass(&answer))
    });
    assert!(matches!(found, Ok(_) | Err(Error::Input(_) | Error::Check(_))));
    found.is_ok_and(|found| !found.matches.is_empty())
}
