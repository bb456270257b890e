//! A reader gives another the past.

use moloch_core::*;

use crate::fixture::*;

fn opened(reader: &Reader) -> Vec<bool> {
    all(reader).iter().map(|record| record.actor.is_some()).collect()
}

#[test]
fn a_new_reader_opens_and_searches_the_past_once_it_is_granted() {
    let fixture = Fixture::new();
    for (number, policy) in ["default", "all_encrypted"].into_iter().enumerate() {
        fixture.writer_under(policy).append(&event(number)).unwrap();
    }
    let [newcomer, bystander] = ["new", "other"].map(|name| fixture.reader_with(&fixture.add_key(name, Role::Reader)));
    fixture.writer().append(&event(2)).unwrap();
    assert_eq!(opened(&newcomer), [false, false, true]);

    assert_eq!(fixture.reader().grant("new", Some("default"), None).unwrap(), Granted { sessions: 1, held_back: 0 });
    assert_eq!(opened(&newcomer), [true, false, true]);
    fixture.reader().grant("new", None, None).unwrap();
    assert_contents(&all(&newcomer), &events(0..3));
    assert_contents(&find(&newcomer, &by_actor("actor-1-name")), &events(1..2));
    assert_eq!(opened(&bystander), [false, false, true]);
    fixture.assert_sound();
}

#[test]
fn a_grant_since_a_time_opens_nothing_earlier() {
    let fixture = Fixture::new();
    [0..2, 2..5, 5..6].into_iter().for_each(|numbers| drop(write(&fixture.writer(), &events(numbers))));
    let newcomer = fixture.reader_with(&fixture.add_key("new", Role::Reader));
    assert_eq!(fixture.reader().grant("new", None, event(3).time).unwrap(), Granted { sessions: 1, held_back: 2 });
    assert_eq!(opened(&newcomer), [false, false, false, false, false, true]);
}

#[test]
fn only_a_reader_in_force_is_granted_anything() {
    let fixture = Fixture::new();
    fixture.add_key("gone", Role::Reader);
    fixture.govern(Change::RevokeKey("gone".into())).unwrap();
    for name in ["gone", "writer", "nobody"] {
        assert_fails(fixture.reader().grant(name, None, None), "no reader or custodian named");
    }
}
