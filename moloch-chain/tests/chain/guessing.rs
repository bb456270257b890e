//! A writer's key tests no guess at an event that was erased, that custodians guard, or that its successor wrote.

use std::sync::Arc;

use moloch_core::*;

use crate::fixture::*;

fn refund(actor: &str) -> Event<'_> {
    Event::new("refund").actor(actor).attribute("amount", 120)
}

/// Whether the writer takes this for the event that the idempotency key has recorded.
fn confirms(writer: &Writer, guess: &Event<'_>) -> bool {
    match writer.append_once(b"key", guess) {
        Ok(_) => true,
        Err(Error::Refused(Refusal::Conflict)) => false,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn an_idempotency_key_tells_nothing_of_an_erased_event_and_does_not_bring_it_back() {
    let fixture = Fixture::new();
    let writer = fixture.writer();
    let index = writer.append_once(b"key", &refund("ana")).unwrap().index();
    assert_eq!([confirms(&writer, &refund("ana")), confirms(&writer, &refund("bob"))], [true, false]);
    fixture.govern(Change::Erase(order(&[index]))).unwrap();
    for actor in ["ana", "bob"] {
        assert_eq!(writer.append_once(b"key", &refund(actor)).unwrap().index(), index);
    }
    assert!(all(&fixture.reader()).is_empty());
}

#[test]
fn a_cursor_cannot_be_computed_from_the_key_and_the_event_alone() {
    let fixture = Fixture::new();
    let cursors = [fixture.fork(), fixture.fork()].map(|twin| {
        let index = twin.writer().append_once(b"key", &event(0)).unwrap().index();
        stored_bundle(&twin.chain, index).header().cursor.clone()
    });
    assert_ne!(cursors[0], cursors[1]);
}

#[test]
fn under_custodians_only_public_fields_are_compared() {
    let fixture = Fixture::new();
    fixture.add_key("ann", Role::Custodian);
    fixture.add_key("bob", Role::Custodian);
    fixture.govern(custom_policy("{ custodians = ['ann', 'bob'], threshold = 2 }")).unwrap();
    let writer = fixture.writer_under("custom");
    let index = writer.append_once(b"key", &refund("ana")).unwrap().index();
    assert_eq!(stored_bundle(&fixture.chain, index).header().cursor, 1u32.to_be_bytes());
    assert!(confirms(&writer, &refund("ana")) && confirms(&writer, &refund("bob")));
    assert!(!confirms(&writer, &Event::new("another.type").actor("ana").attribute("amount", 120)));
    assert_eq!(indexes(&all(&fixture.reader())), [index]);
}

#[test]
fn a_rotated_key_knows_the_earlier_streams_and_shares_no_secret_of_its_own() {
    let fixture = Fixture::new();
    let mut key = fixture.key(Role::Writer);
    let mut writers = vec![fixture.writer()];
    let index = writers[0].append_once(b"key", &refund("ana")).unwrap().index();
    for _ in 0..2 {
        let text = key.successor(key.public().verifying.scheme()).unwrap().to_text();
        key = Arc::new(KeyFile::from_text(&text).unwrap().open().unwrap());
        fixture.govern(Change::RotateKey(key.public().clone())).unwrap();
        let next = Writer::new(&fixture.client, key.clone()).unwrap();
        assert_eq!(next.append_once(b"key", &refund("ana")).unwrap().index(), index);
        assert!(!confirms(&next, &refund("bob")));

        let own = next.private_hash("import cursor").hash(b"a guess");
        let earlier = writers.iter().flat_map(|writer| writer.private_hashes("import cursor"));
        assert!(earlier.into_iter().all(|hash| hash.hash(b"a guess") != own));
        writers.push(next);
    }
}
