//! Queries against a plain scan of what was written.

use std::{fs, ops::Range};

use moloch_core::*;
use moloch_storage::Limits;
use rand::prelude::*;

use crate::fixture::*;

const SEED: u64 = 7;

/// An event as it was written, and the fields that its policy seals.
struct Written {
    index: EventIndex,
    event: Event<'static>,
    sealed: &'static [Field],
}

fn word(random: &mut StdRng, prefix: &str) -> String {
    format!("{prefix}{}", random.random_range(0..3))
}

fn random_attribute(random: &mut StdRng, name: &str) -> (String, Value<'static>) {
    let number = random.random_range(-1..2i64);
    (name.to_owned(), if random.random() { number.into() } else { number.to_string().into() })
}

fn random_time(random: &mut StdRng) -> Time {
    Time::from_nanos(random.random_range(-20..20))
}

fn random_event(random: &mut StdRng) -> Event<'static> {
    let mut event =
        Event::new(word(random, "type")).time(random_time(random)).metadata(word(random, "text").into_bytes());
    event.actor = random.random_bool(0.8).then(|| word(random, "actor").into());
    event.resource = random.random_bool(0.8).then(|| word(random, "resource").into());
    event.outcome = *Outcome::ALL.choose(random).unwrap();
    for name in ["b", "a"] {
        let attribute = random.random_bool(0.7).then(|| random_attribute(random, name));
        event.attributes.extend(attribute.map(|(name, value)| (name.into(), value)));
    }
    event
}

fn random_filter(random: &mut StdRng, size: u64) -> Filter {
    let mut filter = Filter::default();
    for _ in 0..random.random_range(0..4) {
        match random.random_range(0..11) {
            0 => filter.kind = Some(word(random, "type")),
            1 => filter.actor = Some(word(random, "actor")),
            2 => filter.resource = Some(word(random, "resource")),
            3 => filter.outcome = Outcome::ALL.choose(random).copied(),
            4 => filter.attributes.push(random_attribute(random, "a")),
            5 => filter.attributes.push(random_attribute(random, "b")),
            6 => filter.since = Some(random_time(random)),
            7 => filter.until = Some(random_time(random)),
            8 => filter.after = Some(EventIndex(random.random_range(0..size + 5))),
            9 => filter.before = Some(EventIndex(random.random_range(0..size + 5))),
            _ => filter.grep = Some(word(random, "text")),
        }
    }
    filter
}

/// Whether an event matches, or `None` if that depends on a field in `hidden`.
fn verdict(filter: &Filter, Written { index, event, .. }: &Written, hidden: &[Field]) -> Option<bool> {
    let test = |field, holds: bool| (!hidden.contains(&field)).then_some(holds);
    let mut tests = vec![
        Some(filter.after.is_none_or(|after| *index > after)),
        Some(filter.before.is_none_or(|before| *index < before)),
    ];
    tests.extend(filter.kind.as_ref().map(|kind| test(Field::Type, event.kind == *kind)));
    tests.extend(filter.actor.as_deref().map(|actor| test(Field::Actor, event.actor.as_deref() == Some(actor))));
    tests.extend(filter.resource.as_deref().map(|name| test(Field::Resource, event.resource.as_deref() == Some(name))));
    tests.extend(filter.outcome.map(|outcome| test(Field::Outcome, event.outcome == outcome)));
    tests.extend(filter.since.map(|since| test(Field::Time, event.time >= Some(since))));
    tests.extend(filter.until.map(|until| test(Field::Time, event.time < Some(until))));
    tests.extend(filter.grep.as_ref().map(|text| test(Field::Metadata, contains(&event.metadata, text))));
    tests.extend(filter.attributes.iter().map(|(name, wanted)| {
        let own = event.attributes.iter().find(|(own, _)| own == name);
        own.map_or(Some(false), |(_, value)| test(Field::Attributes, value == wanted))
    }));
    if tests.contains(&Some(false)) { Some(false) } else { tests.into_iter().try_fold(true, |_, test| test) }
}

fn random_chain(random: &mut StdRng) -> (Fixture, Vec<Written>) {
    let fixture = Fixture::with(&Default::default(), Limits { entries: 40, bundles: 6 });
    let sealed: [&[Field]; 3] = [&[Field::Actor, Field::Metadata, Field::Attributes], &Field::ALL, &[]];
    let (writers, mut written) = (Policy::BUILT_IN.map(|policy| fixture.writer_under(policy)), Vec::new());
    for _ in 0..30 {
        let policy = random.random_range(0..3);
        let events: Vec<Event> = (0..random.random_range(1..8)).map(|_| random_event(random)).collect();
        let placed = write(&writers[policy], &events).into_iter().zip(events);
        written.extend(placed.map(|(index, event)| Written { index, event, sealed: sealed[policy] }));
    }
    (fixture, written)
}

#[test]
fn every_filter_finds_what_a_plain_scan_does() {
    let random = &mut StdRng::seed_from_u64(SEED);
    let (fixture, written) = random_chain(random);
    let readers = [(fixture.reader(), true), (fixture.keyless_reader(), false)];
    for round in 0..200 {
        let (filter, (reader, has_key)) = (random_filter(random, fixture.checkpoint().size().0), &readers[round % 2]);
        let verdict = |written: &Written| verdict(&filter, written, if *has_key { &[] } else { written.sealed });
        let mut expected: Vec<EventIndex> =
            written.iter().filter(|written| verdict(written) == Some(true)).map(|written| written.index).collect();
        let mut query = reader.query(&filter).unwrap();
        if random.random() {
            query = query.newest_first();
            expected.reverse();
        }
        let limit = random.random_bool(0.4).then(|| random.random_range(0..12));
        expected.truncate(limit.unwrap_or(usize::MAX));
        let mut query = query.limit(limit.map_or(u64::MAX, |limit| limit as u64));
        let found: Vec<EventIndex> = query.by_ref().map(|record| record.unwrap().index).collect();
        assert_eq!(found, expected, "seed {SEED}, round {round}: {filter}");
        if limit.is_none() {
            let untested = written.iter().filter(|written| verdict(written).is_none()).count();
            assert_eq!(query.untested(), untested as u64, "seed {SEED}, round {round}: {filter}");
        }
    }
}

#[test]
fn pages_join_up_in_both_directions() {
    let fixture = Fixture::new();
    let (writer, reader) = (fixture.writer(), fixture.reader());
    let large = |number| event(number).metadata(vec![1; 3 << 20]);
    let bundles = [events(0..700), vec![large(700)], vec![large(701)], vec![large(702)], events(703..1400)];
    let mut written: Vec<EventIndex> = bundles.iter().flat_map(|events| write(&writer, events)).collect();
    assert_eq!(indexes(&all(&reader)), written);
    written.reverse();
    let newest = reader.query(&Filter::default()).unwrap().newest_first();
    assert_eq!(newest.map(|record| record.unwrap().index).collect::<Vec<_>>(), written);
}

#[test]
fn a_user_s_event_cannot_pass_for_a_system_event() {
    let fixture = Fixture::new();
    let index = fixture.writer_under("all_public").append(&Event::new("moloch.genesis")).unwrap().index();
    let filter = |system| Filter { kind: Some("moloch.genesis".into()), system, ..Filter::default() };
    assert_eq!(indexes(&find(&fixture.reader(), &filter(true))), [EventIndex(0)]);
    assert_eq!(indexes(&find(&fixture.reader(), &filter(false))), [index]);
}

#[test]
fn the_ledger_refuses_requests_outside_its_log() {
    let fixture = Fixture::new();
    write(&fixture.writer(), &events(0..3));
    let (ledger, size) = (&fixture.chain, fixture.checkpoint().size());
    let backwards = Range { start: 3, end: 2 };
    let refusals = [
        ledger.entries(0..size.0 + 1).err(),
        ledger.entries(backwards.clone()).err(),
        ledger.inclusion(&[], size).err(),
        ledger.inclusion(&[backwards], size).err(),
        ledger.inclusion(&[2..3, 0..1], size).err(),
        ledger.inclusion(&[0..1, 2..3], LogSize(u64::MAX)).err(),
        ledger.consistency(LogSize(0), size).err(),
        ledger.consistency(size, LogSize(1)).err(),
        ledger.blocks(EventIndex(3)).err(),
        ledger.session(SessionId::default()).err(),
    ];
    assert!(refusals.iter().all(|refusal| matches!(refusal, Some(Error::Input(_)))), "{refusals:#?}");
}

#[test]
fn the_session_cache_is_written_sealed_and_passed_over_when_damaged() {
    let fixture = Fixture::new();
    let (key, keys) = (fixture.key(Role::Writer), fixture.home.key_directory());
    (0..33).for_each(|number| drop(Writer::new(&fixture.client, key.clone()).unwrap().append(&event(number)).unwrap()));
    let search = |chain: &moloch_chain::Chain| find(&chain.reader().unwrap(), &by_actor("actor-0-name"));
    let expected = events((0..33).step_by(3));
    assert_contents(&search(&fixture.chain), &expected);
    let [cache] = &files_of_kind(&keys, "cache")[..] else { panic!("there is one cache") };
    let mut saved = fs::read(cache).unwrap();
    assert!(!contains(&saved, all(&fixture.reader())[0].source.header.origin.session.0));

    assert_contents(&search(&fixture.chain), &expected);
    assert_eq!(fs::read(cache).unwrap(), saved, "nothing was unwrapped again");

    *saved.last_mut().unwrap() ^= 1;
    fs::write(cache, &saved).unwrap();
    assert_contents(&search(&fixture.chain), &expected);
    assert_ne!(fs::read(cache).unwrap(), saved);

    let stranger = Reader::with_cache(&fixture.client, vec![fixture.add_key("late", Role::Reader)], &keys);
    assert!(all(&stranger).iter().all(|record| record.actor.is_none()));
}
