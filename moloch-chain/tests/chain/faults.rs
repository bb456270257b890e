//! Every disk operation of commit, roll-over, index flush, erasure and recovery, failed in turn.

use std::{fs, sync::Arc, time::Duration};

use moloch_chain::{Chain, Options};
use moloch_core::*;
use moloch_storage::Limits;
use rand::prelude::*;
use tempfile::TempDir;

use crate::fixture::{
    faulty_disk::{Fault, FaultyDisk},
    forgery::Author,
    *,
};

const LIMITS: Limits = Limits { entries: 100, bundles: 3 };

/// A home, and the bundles to be submitted to copies of it.
struct Scenario {
    fixture: Fixture,
    /// Those that are receipted in the home already come first.
    bundles: Vec<Bundle>,
    receipted: usize,
    /// The numbers of the events that are there once every bundle is.
    survivors: Vec<usize>,
    erased: Vec<Vec<u8>>,
}

impl Scenario {
    /// A stream of `count` bundles of two events, of which `receipted` have landed.
    fn stream(count: usize, receipted: usize) -> Scenario {
        let fixture = Fixture::with(&Default::default(), LIMITS);
        let (key, mut bundles) = (fixture.key(Role::Writer), Vec::new());
        let author = Author::new(&fixture, &key, "default");
        (0..count).for_each(|at| bundles.push(author.bundle(bundles.last(), &events(2 * at..2 * at + 2))));
        bundles[..receipted].iter().for_each(|bundle| drop(fixture.client.submit(bundle).unwrap()));
        Scenario { fixture, bundles, receipted, survivors: (0..2 * count).collect(), erased: Vec::new() }
    }

    /// The next bundle fits, the one after it starts a segment, and two catalogs are merged.
    fn roll_over() -> Scenario {
        Scenario::stream(6, 4)
    }

    /// An order for an event of a closed segment and one of the open segment, and a bundle after it.
    fn erasure() -> Scenario {
        let mut scenario = Scenario::stream(4, 3);
        let (fixture, admin) = (&scenario.fixture, scenario.fixture.key(Role::Admin));
        let (records, governance) = (all(&fixture.reader()), fixture.chain.governance().unwrap());
        let mut proposal = governance.propose(Change::Erase(order(&[records[1].index, records[4].index]))).unwrap();
        proposal.sign(&admin).unwrap();
        let act = Statement::Act(proposal.act).bundle(fixture.trust().domains(), &governance, &admin).unwrap();
        scenario.bundles.insert(3, act);
        scenario.survivors.retain(|number| ![1, 4].contains(number));
        scenario.erased = vec![b"resource-1-name".into(), b"resource-4-name".into()];
        scenario
    }

    /// A crash has left one block that was never signed, and half of another.
    fn recovery() -> Scenario {
        let scenario = Scenario::stream(4, 2);
        let (ahead, data) = (scenario.fixture.fork(), scenario.fixture.home.data());
        scenario.bundles[2..].iter().for_each(|bundle| drop(ahead.client.submit(bundle).unwrap()));
        let last = files_of_kind(&ahead.home.data(), "segment").pop().unwrap();
        let bytes = fs::read(&last).unwrap();
        fs::write(data.join(last.file_name().unwrap()), &bytes[..bytes.len() - 300]).unwrap();
        scenario
    }

    /// Starts a process and submits what has no receipt yet, until something fails. Adds the receipts.
    fn run(&self, home: &Home, options: &Options, receipts: &mut Vec<Arc<BundleReceipt>>) -> Result<()> {
        let client = Chain::open_with(home, options.clone())?.client()?.with_patience(Duration::ZERO);
        for bundle in &self.bundles[self.receipted + receipts.len()..] {
            receipts.push(client.submit(bundle).or_else(|_| client.submit(bundle))?.into());
        }
        Ok(())
    }

    /// Checks what a power cut has left: the receipts hold, and the rest can still be written.
    fn check(&self, left: TempDir, receipts: &[Arc<BundleReceipt>]) -> Result<()> {
        let fixture = Fixture::open(left, LIMITS)?;
        for receipt in receipts {
            fixture.client.extends(receipt.clone().event(0).checkpoint())?;
        }
        check!(!fixture.chain.status()?.owes_erasure, "the erasure did not resume");
        for (at, bundle) in self.bundles[self.receipted..].iter().enumerate() {
            let first = fixture.client.submit(bundle)?.first();
            check!(receipts.get(at).is_none_or(|receipt| receipt.first() == first), "a receipted bundle has moved");
        }
        let found = try_find(&fixture.reader(), &Filter::default())?.into_iter().map(|record| record.content);
        check!(found.eq(self.survivors.iter().map(|number| content(&event(*number)))), "events are lost or doubled");
        let stored = bytes_under(fixture.home.path());
        check!(!self.erased.iter().any(|erased| contains(&stored, erased)), "erased bytes are left");
        let report = fixture.audit();
        check!(report.faults.is_empty() && report.rebuilt == 0, "{report:?}");
        Ok(())
    }

    fn fail_each_operation(&self, fault: Fault, at_least: usize) {
        let options = options(&self.fixture.home, LIMITS);
        for operations in 0.. {
            let directory = self.fixture.copy();
            let (home, disk) = (Home::new(directory.path()), FaultyDisk::new(directory.path()));
            let (options, mut receipts) = (Options { disk: disk.clone(), ..options.clone() }, Vec::new());
            disk.fail_after(operations, fault);
            let outcome = self.run(&home, &options, &mut receipts);
            let Some(struck) = disk.mend() else {
                outcome.unwrap();
                return assert!(operations >= at_least, "there were only {operations} operations");
            };
            let place = format!("{fault:?} at operation {operations}, {struck}");
            if fault != Fault::PowerCut {
                self.run(&home, &options, &mut receipts).unwrap_or_else(|error| panic!("{place}: restart: {error}"));
            }
            let dropped = TempDir::new().unwrap();
            disk.drop_unsynced(home.path(), dropped.path());
            self.check(dropped, &receipts).unwrap_or_else(|error| panic!("{place}, unsynced writes dropped: {error}"));
            if fault == Fault::PowerCut {
                let torn = TempDir::new().unwrap();
                disk.tear_unsynced(home.path(), torn.path(), &mut StdRng::seed_from_u64(operations as u64));
                self.check(torn, &receipts).unwrap_or_else(|error| panic!("{place}, unsynced writes torn: {error}"));
            }
        }
    }
}

macro_rules! each_fault {
    ($($module:ident: $scenario:ident, $operations:literal;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn survives_an_error_that_loses_the_write() {
                Scenario::$scenario().fail_each_operation(Fault::Lost, $operations);
            }

            #[test]
            fn survives_an_error_that_keeps_the_write() {
                Scenario::$scenario().fail_each_operation(Fault::Kept, $operations);
            }

            #[test]
            fn survives_a_power_cut() {
                Scenario::$scenario().fail_each_operation(Fault::PowerCut, $operations);
            }
        }
    )*};
}

each_fault! {
    commit_and_roll_over: roll_over, 25;
    erasure: erasure, 50;
    recovery: recovery, 15;
}

fn on_faulty_disk(fixture: &Fixture) -> (Arc<FaultyDisk>, Chain, Writer) {
    let disk = FaultyDisk::new(fixture.home.path());
    let chain =
        Chain::open_with(&fixture.home, Options { disk: disk.clone(), ..options(&fixture.home, TINY) }).unwrap();
    let writer =
        Writer::new(&chain.client().unwrap().with_patience(Duration::ZERO), fixture.key(Role::Writer)).unwrap();
    (disk, chain, writer)
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_resumes() {
    let fixture = Fixture::tiny();
    let (disk, chain, writer) = on_faulty_disk(&fixture);
    for number in 0..4 {
        disk.fail_after(0, Fault::Full);
        let refused = assert_fails(writer.append(&event(99)), "nothing was written");
        assert!(matches!(refused, Error::Unavailable(_)));
        assert_contents(&all(&chain.reader().unwrap()), &events(0..number));
        disk.mend();
        writer.append(&event(number)).unwrap();
    }
    assert_eq!(fixture.assert_sound().events, 4);
}

#[test]
fn a_failed_sync_stops_all_writes_until_a_restart() {
    let fixture = Fixture::tiny();
    let (disk, chain, writer) = on_faulty_disk(&fixture);
    writer.append(&event(0)).unwrap();
    disk.fail_after(1, Fault::Lost);
    assert!(matches!(writer.append(&event(1)), Err(Error::Uncertain(_))));
    assert!(disk.mend().unwrap().starts_with("Sync"));
    assert!(matches!(writer.append(&event(2)), Err(Error::Halted(_))));
    assert!(chain.status().unwrap().halted.is_some());
    assert_contents(&all(&chain.reader().unwrap()), &events(0..1));
    assert_contents(&all(&fixture.reopen().reader()), &events(0..2));
}

#[test]
fn a_chain_opens_after_a_power_cut_that_follows_an_erasure_and_tears_both_checkpoints() {
    let fixture = Fixture::tiny();
    let (disk, chain, writer) = on_faulty_disk(&fixture);
    let erased = order(&write(&writer, &events(0..2)));
    chain.client().unwrap().govern(Change::Erase(erased), &[fixture.key(Role::Admin)]).unwrap();
    (2..4).for_each(|number| drop(writer.append(&event(number)).unwrap()));
    let left = TempDir::new().unwrap();
    disk.drop_unsynced(fixture.home.path(), left.path());
    ["data/checkpoint-a", "data/checkpoint-b"]
        .iter()
        .for_each(|name| fs::write(left.path().join(name), "torn").unwrap());
    assert_contents(&all(&Fixture::open(left, TINY).unwrap().reader()), &events(2..4));
}
