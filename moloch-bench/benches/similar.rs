//! How much of the exact ranking by n-grams survives hashing, at several dimensions.
//!
//! Its input is what `moloch query --count-by type,actor,resource --json` prints for a chain of real logs.

use std::{fs, path::PathBuf};

use moloch_bench::{
    Result,
    run::{self, Run},
};
use moloch_core::similar::{Ngrams, SHORTLIST, Vector};
use rand::prelude::*;
use rayon::prelude::*;
use serde_json::Value;

const TOP: usize = 10;
const NAMES_TRIED: usize = 300;
/// Closer scores are a tie.
const TIE: f64 = 1e-6;

#[derive(clap::Parser)]
struct Arguments {
    /// The file of activities
    #[arg(long)]
    activities: Option<PathBuf>,
    /// Add activities up to this many, each with the type, actor and resource of three real ones
    #[arg(long, default_value_t = 0)]
    grow: usize,
    #[command(flatten)]
    run: Run,
}

fn main() -> Result<()> {
    let arguments: Arguments = run::parse(env!("CARGO_TARGET_TMPDIR"));
    let Some(path) = arguments.activities else {
        println!("Give --activities to measure recall.");
        return Ok(());
    };
    let mut random = StdRng::seed_from_u64(1);
    let mut activities = Vec::new();
    for line in fs::read_to_string(path)?.lines() {
        let group: Value = serde_json::from_str(line)?;
        activities.push([0, 1, 2].map(|at| group["values"][at].as_str().unwrap_or_default().to_owned()));
    }
    let mut names = Vec::from_iter(activities.iter().flatten().filter(|name| name.len() >= 6).cloned());
    names.sort();
    names.dedup();
    let real = activities.len();
    while activities.len() < arguments.grow {
        activities.push([0, 1, 2].map(|at| activities[random.random_range(..real)][at].clone()));
    }
    let all = Vec::from_iter(activities.iter().map(|names| Ngrams::of(names.iter().map(String::as_str))));
    let tried = Vec::from_iter(names.sample(&mut random, NAMES_TRIED));

    println!("{} activities. The share of the exact top ten: by vectors alone, and after the shortlist", all.len());
    for (kind, change) in [
        ("misspelt", misspelt as fn(&str, &mut StdRng) -> String),
        ("reordered", reordered),
        ("extended", extended),
        ("one word", one_word),
    ] {
        let probes = Vec::from_iter(tried.iter().map(|name| Ngrams::of([&*change(name, &mut random)])));
        let exact: Vec<Vec<f64>> =
            probes.par_iter().map(|probe| all.iter().map(|own| own.cosine(probe)).collect()).collect();
        for dimensions in [64, 128, 256, 512, 1024] {
            let (alone, shortlisted) = recall(&all, &probes, &exact, dimensions);
            println!("{kind:<10}{dimensions:>6}{alone:>8.3}{shortlisted:>8.3}");
        }
    }
    Ok(())
}

fn recall(all: &[Ngrams], probes: &[Ngrams], exact: &[Vec<f64>], dimensions: usize) -> (f64, f64) {
    // The last value takes the half of the length that records do, so that the rest is rounded as coarsely.
    let vector = |ngrams: &Ngrams, is_stored: bool| {
        let mut values = ngrams.hashed(dimensions);
        let length = values.iter().map(|value| value * value).sum::<f32>().sqrt();
        values.extend(if is_stored { [length, 0.0] } else { [0.0, length] });
        Vector::new(&values).expect("the values are finite")
    };
    let vectors: Vec<Vector> = all.par_iter().map(|own| vector(own, true)).collect();
    let of_one = |(probe, exact): (&Ngrams, &Vec<f64>)| {
        let query = vector(probe, false);
        let mut places = Vec::from_iter(0..all.len());
        places.sort_by_cached_key(|at| -vectors[*at].dot(&query));
        let tenth = *exact.clone().select_nth_unstable_by(TOP - 1, |one, other| other.total_cmp(one)).1;
        let found = |among: usize| places.iter().take(among).filter(|at| exact[**at] > tenth - TIE).count().min(TOP);
        (found(TOP), found(SHORTLIST))
    };
    let (alone, shortlisted) =
        probes.par_iter().zip(exact).map(of_one).reduce(|| (0, 0), |one, two| (one.0 + two.0, one.1 + two.1));
    let possible = (probes.len() * TOP) as f64;
    (alone as f64 / possible, shortlisted as f64 / possible)
}

fn misspelt(name: &str, random: &mut StdRng) -> String {
    let mut letters = Vec::from_iter(name.chars());
    let at = random.random_range(1..letters.len());
    if random.random() {
        letters.swap(at - 1, at);
    } else {
        letters[at] = 'x';
    }
    letters.into_iter().collect()
}

fn reordered(name: &str, random: &mut StdRng) -> String {
    let mut words = Vec::from_iter(name.split(|letter: char| !letter.is_alphanumeric()));
    words.shuffle(random);
    words.join("-")
}

fn extended(name: &str, random: &mut StdRng) -> String {
    format!("{name}{}", ["-backup", "2", "-old-copy", "_tmp"][random.random_range(..4usize)])
}

fn one_word(name: &str, random: &mut StdRng) -> String {
    let words = name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.choose(random).unwrap_or(name).into()
}
