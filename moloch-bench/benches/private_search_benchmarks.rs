//! Private scoring and retrieval, in the rows that Opaque publishes. Client and server share the cores.
//!
//! With Go at hand and `LATTIGO=1`, Lattigo's BFV runs after it.

use std::{path::Path, process::Command};

use criterion::{BatchSize, Criterion, SamplingMode};
use moloch_bench::{suite, suite::group, usage::Resources};
use moloch_core::similar::{
    SHORTLIST, Vector,
    private::{RowTable, VectorIndex},
};
use moloch_crypto::bfv::SecretKey;
use rand::prelude::*;

const DIMENSIONS: [usize; 2] = [128, 256];
const SIZES: [usize; 3] = [1000, 100_000, 1_000_000];
/// About that of an activity of CloudTrail's.
const ROW_BYTES: usize = 200;

suite!(key_generation, searches, lattigo);

fn key_generation(criterion: &mut Criterion) {
    criterion.bench_function("key generation", |bencher| bencher.iter(SecretKey::random));
}

fn searches(criterion: &mut Criterion) {
    for dimensions in DIMENSIONS {
        for size in SIZES {
            search(criterion, dimensions, size);
        }
    }
}

fn search(criterion: &mut Criterion, dimensions: usize, size: usize) {
    let mut random = SmallRng::seed_from_u64(1);
    let mut vector = || Vector::new(&Vec::from_iter((0..dimensions).map(|_| random.random::<f32>() - 0.5))).unwrap();
    let query = vector();
    let mut index = VectorIndex::new(dimensions).unwrap();
    let mut expected = Vec::new();
    for stored in (0..size).map(|_| vector()) {
        expected.push(stored.dot(&query));
        index.push(&stored).unwrap();
    }
    let encrypt = || index.shape().encrypt(&query).unwrap();
    let asked = || {
        let (request, key) = encrypt();
        (index.score(&request).unwrap(), key)
    };
    let scores = || {
        let (answer, key) = asked();
        key.decrypt(&answer).unwrap()
    };
    assert!(scores() == expected);
    let name = format!("{size} vectors of {dimensions}");
    let (request, answer) = (encrypt().0, asked().0);
    let memory = Resources::by(std::process::id()).map_or(0, |own| own.memory_bytes);
    println!("{name}: {} bytes up, {} down, {} MB of memory", request.len(), answer.len(), memory / 1_000_000);

    let mut group = group(criterion, &name, 1);
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function("encrypt", |bencher| bencher.iter(encrypt));
    group.bench_function("score all", |bencher| bencher.iter(|| index.score(&request).unwrap()));
    group.bench_function("decrypt all", |bencher| {
        bencher.iter_batched(asked, |(answer, key)| key.decrypt(&answer).unwrap(), BatchSize::PerIteration)
    });
    group.bench_function("encrypt, score and decrypt", |bencher| bencher.iter(scores));

    let mut table = RowTable::default();
    for number in 0..size {
        table.push(&number.to_le_bytes().repeat(ROW_BYTES / 8)).unwrap();
    }
    let with_rows = || {
        let dots = scores();
        let mut best = Vec::from_iter(0..size);
        best.select_nth_unstable_by_key(SHORTLIST, |at| -dots[*at]);
        let (request, key) = table.layout().encrypt(&best[..SHORTLIST]);
        let answer = table.fetch(&request).unwrap();
        assert!(key.decrypt(&answer).unwrap()[0].as_ref().unwrap().starts_with(&best[0].to_le_bytes()));
        (request.len(), answer.len())
    };
    println!("{name}: the rows take {:?} bytes up and down", with_rows());
    group.bench_function("with the best rows fetched", |bencher| bencher.iter(with_rows));
}

fn lattigo(_: &mut Criterion) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/lattigo");
    for dimensions in DIMENSIONS.into_iter().filter(|_| std::env::var_os("LATTIGO").is_some()) {
        println!("Lattigo, {dimensions} dimensions:");
        let status = Command::new("go").current_dir(&source).args(["run", ".", &dimensions.to_string()]).status();
        assert!(status.expect("Go is installed").success());
    }
}
