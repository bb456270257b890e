//! Changed bytes, and files that are cut short or gone: never a panic, a wrong answer or a silent loss.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use moloch_chain::{
    Chain, Options,
    audit::{Report, audit_files, audit_ledger},
};
use moloch_core::*;

use crate::fixture::{forgery::Forgery, *};

/// Every this many bytes are changed, unless `MOLOCH_DAMAGE_STEP` gives another number.
const STEP: usize = 97;

/// Two closed segments and an open one, with every built-in policy and an erased event.
struct Sample {
    fixture: Fixture,
    options: Options,
    key: std::sync::Arc<Key>,
    answers: Vec<Vec<(EventIndex, Content)>>,
}

impl Sample {
    fn new() -> Sample {
        let fixture = Fixture::tiny();
        let writers = Policy::BUILT_IN.map(|policy| fixture.writer_under(policy));
        let written: Vec<_> = (0..3).flat_map(|at| write(&writers[at], &events(3 * at..3 * at + 3))).collect();
        fixture.govern(Change::Erase(order(&written[1..2]))).unwrap();
        write(&writers[0], &events(9..12));
        let answers = ask(&fixture.reader()).into_iter().map(Result::unwrap).collect();
        Sample { options: options(&fixture.home, TINY), key: fixture.key(Role::Reader), fixture, answers }
    }

    /// Damages one file of a copy. Each answer must then be right or a failed check, and the audit must tell.
    fn check(&self, file: &Path, what: &str, damage: impl Fn(&Path)) {
        let (copy, name) = (self.fixture.copy(), file.strip_prefix(self.fixture.home.path()).unwrap());
        let (home, is_truth) = (Home::new(copy.path()), name.extension().is_some_and(|kind| kind == "segment"));
        let place = format!("{}, {what}", name.display());
        damage(&copy.path().join(name));
        let answers = Chain::open_with(&home, self.options.clone())
            .and_then(|chain| chain.client())
            .map_or_else(|error| vec![Err(error)], |client| ask(&Reader::new(&client, vec![self.key.clone()])));
        for (answer, expected) in answers.into_iter().zip(&self.answers) {
            match answer {
                Ok(answer) => assert_eq!(answer, *expected, "{place}"),
                Err(error) => assert!(is_truth && names_a_place(&error), "{place}: {error:?}"),
            }
        }
        let report = audit_files(&home, self.fixture.trust(), None, |_, _| ()).expect(&place);
        assert_eq!(report.faults.is_empty(), !is_truth, "{place}: {:?}", report.faults);
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.fixture.home.data());
        assert!(
            ["segment", "index", "catalog"]
                .iter()
                .all(|kind| !files_of_kind(&self.fixture.home.data(), kind).is_empty())
        );
        files.push(self.fixture.home.path().join("last-signed"));
        files
    }

    /// Changes a share of the bytes, so that the shares can run side by side.
    fn change_bytes(&self, share: usize) {
        let step = std::env::var("MOLOCH_DAMAGE_STEP").map_or(STEP, |step| step.parse().unwrap());
        let places = self.files().into_iter().flat_map(|file| (0..length(&file)).map(move |at| (file.clone(), at)));
        for (file, at) in places.skip(share * step).step_by(2 * step) {
            self.check(&file, &format!("byte {at}"), |path| edit(path, |bytes| bytes[at] ^= 1 << (at % 8)));
        }
    }
}

fn ask(reader: &Reader) -> Vec<Result<Vec<(EventIndex, Content)>>> {
    let by_resource = Filter { resource: Some("resource-7-name".into()), ..Filter::default() };
    let answer =
        |filter| Ok(try_find(reader, filter)?.into_iter().map(|record| (record.index, record.content)).collect());
    [Filter::default(), by_actor("actor-0-name"), by_resource].iter().map(answer).collect()
}

fn names_a_place(error: &Error) -> bool {
    matches!(error, Error::Check(why) if why.contains(".segment") || why.contains("moloch audit"))
}

fn length(path: &Path) -> usize {
    path.metadata().unwrap().len() as usize
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Changes stored bytes, wherever they are.
fn replace(home: &Home, old: &[u8], new: &[u8]) {
    let holds = |path: &PathBuf| Some((path.clone(), memchr::memmem::find(&fs::read(path).unwrap(), old)?));
    let (path, at) = files_of_kind(&home.data(), "segment").iter().find_map(holds).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, new, at as u64).unwrap();
}

#[test]
fn a_changed_byte_gives_no_wrong_answer_first_half() {
    Sample::new().change_bytes(0);
}

#[test]
fn a_changed_byte_gives_no_wrong_answer_second_half() {
    Sample::new().change_bytes(1);
}

#[test]
fn a_file_that_is_cut_short_or_gone_gives_no_wrong_answer() {
    let sample = Sample::new();
    for file in sample.files() {
        sample.check(&file, "deleted", |path| fs::remove_file(path).unwrap());
        let whole = length(&file);
        for kept in [0, whole / 2, whole.saturating_sub(1)].into_iter().filter(|kept| *kept < whole) {
            sample.check(&file, &format!("cut to {kept}"), |path| edit(path, |bytes| bytes.truncate(kept)));
        }
    }
}

#[test]
fn derived_files_are_built_again_as_they_were() {
    let sample = Sample::new();
    let (data, copy) = (sample.fixture.home.data(), sample.fixture.copy());
    for kind in ["index", "catalog"] {
        files_of_kind(copy.path(), kind).iter().for_each(|path| fs::remove_file(path).unwrap());
    }
    let rebuilt = Fixture::open(copy, TINY).unwrap();
    assert_eq!(ask(&rebuilt.reader()).into_iter().map(Result::unwrap).collect::<Vec<_>>(), sample.answers);
    let indexes =
        |data: &Path| files_of_kind(data, "index").iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
    assert_eq!(indexes(&rebuilt.home.data()), indexes(&data));
    assert!(!files_of_kind(&rebuilt.home.data(), "catalog").is_empty());
}

#[test]
fn an_audit_names_each_damaged_event_and_the_others_can_still_be_read() {
    let fixture = Fixture::tiny();
    let writer = fixture.writer_under("all_public");
    let written: Vec<_> = (0..7).flat_map(|at| write(&writer, &events(4 * at..4 * at + 4))).collect();
    let damaged = [2, 13, 26];
    damaged.iter().for_each(|number| replace(&fixture.home, format!("metadata-{number}-bytes").as_bytes(), b"M"));
    for faults in [fixture.audit().faults, audit_ledger(&fixture.client, None, |_, _| ()).unwrap().faults] {
        let named: Vec<&str> = faults.iter().map(|fault| fault.split(':').next().unwrap()).collect();
        assert_eq!(named, damaged.map(|number| format!("event {}", written[number])));
    }
    let reader = fixture.reader();
    for (number, index) in written.into_iter().enumerate() {
        match damaged.contains(&number) {
            true => drop(assert_fails(reader.show(index), &format!("event {index}"))),
            false => assert_eq!(record(&reader, index).content, content(&event(number))),
        }
    }
}

#[test]
fn an_audit_names_an_event_that_was_rewritten_with_its_checksums() {
    let fixture = Fixture::new();
    let index = write(&fixture.writer(), &events(0..3))[2];
    let bundle = stored_bundle(&fixture.chain, index);
    let mut forgery = Forgery::of(&bundle);
    *forgery.column(Column::Dictionary).last_mut().unwrap() ^= 1;
    let (old, new) = (bundle.bytes().to_vec(), forgery.bundle());
    replace(&fixture.home, &old, new.bytes());
    let faults = fixture.audit().faults;
    assert!(faults.len() == 1 && faults[0].starts_with(&format!("event {index}:")), "{faults:?}");
    assert_fails(try_find(&fixture.reopen().reader(), &Filter::default()), "not what the writer signed");
}

#[test]
fn an_audit_finds_damage_to_a_segment_that_has_no_block_yet() {
    let fixture = Fixture::new();
    fixture.govern(Change::Erase(order(&write(&fixture.writer(), &events(0..1))))).unwrap();
    let empty = files_of_kind(&fixture.home.data(), "segment").pop().unwrap();
    edit(&empty, |bytes| bytes[60] ^= 1);
    assert_eq!(fixture.audit().faults, [format!("{}, byte 0: its preamble fails its checksum", empty.display())]);
}

#[test]
fn an_audit_lists_each_missing_segment() {
    let fixture = Fixture::tiny();
    let written: Vec<_> = (0..15).map(|number| fixture.writer().append(&event(number)).unwrap().index()).collect();
    let segments = files_of_kind(&fixture.home.data(), "segment");
    [1, 3].into_iter().for_each(|at| fs::remove_file(&segments[at]).unwrap());
    let faults = fixture.audit().faults;
    let named: Vec<&str> = faults.iter().map(|fault| fault.split(':').next().unwrap()).collect();
    assert_eq!(named, [2, 8].map(|first| format!("events {} to {}", written[first], written[first + 2])));
}

#[test]
fn damage_to_a_closed_segment_never_reaches_a_signed_root() {
    let fixture = Fixture::tiny();
    let writer = fixture.writer();
    // The first segment closes at eight entries, and so holds the whole of the largest peak.
    let written = [0..3, 3..4, 4..5].map(|numbers| write(&writer, &events(numbers)));
    assert_eq!(written[2], [EventIndex(8)]);
    let header = record(&fixture.reader(), written[1][0]).source.block;
    replace(&fixture.home, &header.bundles, &[0; 32]);
    let next = writer.append(&event(5)).unwrap();
    replace(&fixture.home, &[&[0; 32][..], &header.acts.to_be_bytes(), &header.newest_act].concat(), &header.bundles);
    fixture.client.extends(next.checkpoint()).unwrap();
    assert_eq!(fixture.assert_sound().events, 6);
}

#[test]
fn an_audit_accepts_an_erasure_that_overtakes_it() {
    let fixture = Fixture::tiny();
    type Progress<'a> = &'a dyn Fn(u64, u64);
    let erase_ahead = |audit: &dyn Fn(Progress) -> Result<Report>| {
        let written: Vec<_> = (0..4).flat_map(|_| write(&fixture.writer(), &events(0..2))).collect();
        let once = std::sync::Once::new();
        let erase = || drop(fixture.govern(Change::Erase(order(&written[7..]))).unwrap());
        let report = audit(&|_, _| once.call_once(erase)).unwrap();
        (report.faults, report.erased)
    };
    assert_eq!(erase_ahead(&|progress| audit_files(&fixture.home, fixture.trust(), None, progress)), (Vec::new(), 1));
    assert_eq!(erase_ahead(&|progress| audit_ledger(&fixture.client, None, progress)), (Vec::new(), 2));
}

#[test]
fn an_audit_raises_no_false_alarm_beside_writes_and_erasures() {
    let (fixture, done) = (Fixture::tiny(), AtomicBool::new(false));
    let (writer, other) = (fixture.writer(), fixture.second_chain().client().unwrap());
    thread::scope(|scope| {
        let auditor = scope.spawn(|| {
            while !done.load(Relaxed) {
                let served = [&fixture.client, &other].map(|client| audit_ledger(client, None, |_, _| ()).unwrap());
                for report in served.into_iter().chain([fixture.audit()]) {
                    assert_eq!((report.faults, report.rebuilt), (Vec::new(), 0));
                }
            }
        });
        let work = scope.spawn(|| {
            for _ in (0..12).take_while(|_| !auditor.is_finished()) {
                let written: Vec<_> = (0..4).flat_map(|_| write(&writer, &events(0..2))).collect();
                fixture.govern(Change::Erase(order(&written[1..7]))).unwrap();
            }
            auditor
        });
        let auditor = work.join();
        done.store(true, Relaxed);
        auditor.unwrap().join().unwrap();
    });
    assert_eq!(fixture.assert_sound().erased, 72);
}
