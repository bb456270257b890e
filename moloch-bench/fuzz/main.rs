//! The one libFuzzer binary. `TARGET` names what it fuzzes.

#![no_main]

mod input;
mod targets;
mod world;

use std::{env, fs, panic, path::Path, sync::OnceLock};

use peak_alloc::PeakAlloc;

use targets::{TARGETS, Target};
use world::World;

/// What one input may have allocated at once, and how much more for each of its bytes.
const BASE_BYTES: usize = 16 << 20;
const BYTES_PER_BYTE: usize = 256;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;
static CHOSEN: OnceLock<(&Target, World)> = OnceLock::new();

/// Opens the corpus's chain, and puts the target's seeds in the corpus before libFuzzer reads it.
fn start() -> (&'static Target, World) {
    let name = env::var("TARGET").unwrap_or_default();
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let target = TARGETS.iter().find(|target| target.name == name);
    let target = target.unwrap_or_else(|| panic!("set TARGET to one of {:?}", TARGETS.map(|target| target.name)));
    let world = World::open(&corpus.join("chain"));
    fs::create_dir_all(corpus.join(&name)).unwrap();
    for (number, seed) in (target.seeds)(&world).iter().enumerate() {
        fs::write(corpus.join(&name).join(format!("seed-{number}")), seed).unwrap();
    }
    allow_contained_panics();
    (target, world)
}

/// libFuzzer ends at any panic. Those of the Parquet reader are caught, and end it only if they get out.
fn allow_contained_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let is_own = info.location().is_some_and(|place| place.file().contains("moloch-"));
        if is_own || env::var("TARGET").as_deref() != Ok("pack") {
            abort(info);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: CHOSEN.get_or_init(start), |input: &[u8]| {
    let (target, world) = CHOSEN.get_or_init(start);
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    (target.run)(world, input);
    let taken = HEAP.peak_usage().saturating_sub(before);
    assert!(taken <= BASE_BYTES + BYTES_PER_BYTE * input.len(), "{} bytes took {taken}", input.len());
});
