//! The pool of bundles. Its bundles hold one small event each.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use criterion::{BatchSize, Criterion, SamplingMode};
use moloch_bench::{
    Scratch,
    suite::{BATCH, Shape, batch_of, group},
};
use moloch_chain::rules::{check_new, check_signatures};
use moloch_mempool::Queue;

moloch_bench::suite!(queue, from_events);

const THREADS: [usize; 4] = [1, 2, 4, 8];
const LIMIT_BYTES: usize = 1 << 30;
/// What each thread adds in an iteration.
const EACH: usize = 1000;

type Pool = Queue<()>;

/// Gives each input to a thread, and times them from the first one's start to the last one's end.
fn race<T: Send>(inputs: Vec<T>, work: impl Fn(T) + Sync) -> Duration {
    let ready = Barrier::new(inputs.len());
    let timed = |input| {
        ready.wait();
        let started = Instant::now();
        work(input);
        (started, Instant::now())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| timed(input))).collect();
        let (starts, ends): (Vec<_>, Vec<_>) = threads.into_iter().map(|thread| thread.join().unwrap()).unzip();
        *ends.iter().max().unwrap() - *starts.iter().min().unwrap()
    })
}

/// The queue alone, with bundles that are checked already.
fn queue(criterion: &mut Criterion) {
    let scratch = Scratch::new().unwrap();
    let author = scratch.author(&scratch.writer_key(), "default").unwrap();
    let batch = Shape::Small.batch(1);
    let checked = |stream| check_new(author.domains(), author.bundle(stream, &batch)).unwrap();
    let bundles = (0..EACH as u64).map(checked).collect::<Vec<_>>();
    let name = "mempool/queue";
    let add_all = |pool: &Pool, bundles: Vec<_>| {
        for bundle in bundles {
            pool.admit(bundle, ()).unwrap();
        }
    };

    group(criterion, name, EACH as u64).bench_function(format!("take {EACH}"), |bencher| {
        let full = || Some(Pool::new(LIMIT_BYTES)).inspect(|pool| add_all(pool, bundles.clone())).unwrap();
        bencher.iter_batched(full, |pool| Vec::from_iter(pool.take(EACH)), BatchSize::PerIteration)
    });
    for threads in THREADS {
        let once = |pool: Pool| race(vec![bundles.clone(); threads], |own| add_all(&pool, own));
        group(criterion, name, (threads * EACH) as u64).bench_function(format!("add/{threads} threads"), |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(|_| once(Pool::new(LIMIT_BYTES))).sum())
        });
    }
    for (producers, consumers) in [(1, 1), (2, 2), (4, 1), (4, 4), (8, 1)] {
        let once = |pool: Pool| {
            let roles = [vec![Some(bundles.clone()); producers], vec![None; consumers]].concat();
            let left = AtomicUsize::new(producers * EACH);
            race(roles, |role| role.map_or_else(|| consume(&pool, &left), |own| add_all(&pool, own)))
        };
        let mut group = group(criterion, name, (producers * EACH) as u64);
        group.bench_function(format!("{producers} producers, {consumers} consumers"), |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(|_| once(Pool::new(LIMIT_BYTES))).sum())
        });
    }
}

fn consume(pool: &Pool, left: &AtomicUsize) {
    while left.load(Relaxed) > 0 {
        match pool.take(64).count() {
            0 => thread::yield_now(),
            taken => _ = left.fetch_sub(taken, Relaxed),
        }
    }
}

/// All that comes before a block: each thread, with a key of its own, seals, signs, checks and adds its events, and
/// then the bundles are taken and their signatures checked.
fn from_events(criterion: &mut Criterion) {
    let scratch = Scratch::new().unwrap();
    let events = Shape::Small.events(0..BATCH);
    let authors: Vec<_> = scratch.enrol(8).unwrap().iter().map(|key| scratch.author(key, "default").unwrap()).collect();
    let governance = scratch.chain.governance().unwrap();
    for (size, each, at_once) in [("lone", 100, 1), ("batch", events.len(), events.len())] {
        let mut group = criterion.benchmark_group(format!("mempool/from events/{size}"));
        group.sampling_mode(SamplingMode::Flat);
        for threads in THREADS {
            let once = || {
                let pool = Pool::new(LIMIT_BYTES);
                race(authors[..threads].iter().collect(), |author| {
                    for (stream, some) in (0..).zip(events[..each].chunks(at_once)) {
                        let checked = check_new(author.domains(), author.bundle(stream, &batch_of(some))).unwrap();
                        pool.admit(checked, ()).unwrap();
                    }
                });
                let taken: Vec<_> = pool.take(threads * each).collect();
                let verdicts = check_signatures(&governance, &taken.iter().map(|one| &one.bundle).collect::<Vec<_>>());
                assert_eq!(verdicts, vec![Ok(()); threads * each / at_once]);
            };
            group.throughput(criterion::Throughput::Elements((threads * each) as u64));
            group.bench_function(format!("{threads} threads"), |bencher| bencher.iter(once));
        }
    }
}
