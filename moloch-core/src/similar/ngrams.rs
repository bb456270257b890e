//! The character trigrams of names, which survive misspelling, reordering and extension.

use std::cmp::Ordering;

use super::features::slot;

const CHAR_BITS: u32 = 21;
const TRIGRAM_MASK: u64 = (1 << (3 * CHAR_BITS)) - 1;
/// It stands before and after each word.
const EDGE: u64 = ' ' as u64;

/// The trigrams of the words of some names, in lower case. A word is a run of letters and digits.
///
/// Each name has the same weight, however long it is.
#[derive(Clone, Debug)]
pub struct Ngrams(Vec<(u64, f32)>);

impl Ngrams {
    /// Those of these names.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Ngrams {
        let mut all = Vec::new();
        for name in names {
            let own = trigrams(name);
            let weight = (own.len() as f32).sqrt().recip();
            all.extend(own.into_iter().map(|trigram| (trigram, weight)));
        }
        all.sort_by_key(|(trigram, _)| *trigram);
        let merge = |same: &[(u64, f32)]| (same[0].0, same.iter().map(|(_, weight)| weight).sum());
        Ngrams(all.chunk_by(|one, next| one.0 == next.0).map(merge).collect())
    }

    /// Whether the names have no letter or digit.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The exact similarity, from 0 to 1.
    pub fn cosine(&self, other: &Ngrams) -> f64 {
        let (mut own, mut others) = (&self.0[..], &other.0[..]);
        let mut dot = 0.0;
        while let ([one, own_rest @ ..], [two, others_rest @ ..]) = (own, others) {
            match one.0.cmp(&two.0) {
                Ordering::Less => own = own_rest,
                Ordering::Greater => others = others_rest,
                Ordering::Equal => {
                    dot += f64::from(one.1) * f64::from(two.1);
                    (own, others) = (own_rest, others_rest);
                }
            }
        }
        if dot == 0.0 { 0.0 } else { dot / (self.square() * other.square()).sqrt() }
    }

    /// Them hashed into a few dimensions, which keeps cosines roughly.
    pub fn hashed(&self, dimensions: usize) -> Vec<f32> {
        let mut values = vec![0.0; dimensions];
        for (trigram, weight) in &self.0 {
            let (at, sign) = slot(0, &trigram.to_le_bytes(), dimensions);
            values[at] += sign as f32 * weight;
        }
        values
    }

    fn square(&self) -> f64 {
        self.0.iter().map(|(_, weight)| f64::from(*weight) * f64::from(*weight)).sum()
    }
}

/// Each distinct one, with its characters side by side in a number.
fn trigrams(name: &str) -> Vec<u64> {
    let name = name.to_lowercase();
    let mut found = Vec::with_capacity(name.len());
    for word in name.split(|letter: char| !letter.is_alphanumeric()) {
        let mut window = EDGE;
        for (at, letter) in word.chars().map(u64::from).chain([EDGE]).enumerate() {
            window = (window << CHAR_BITS | letter) & TRIGRAM_MASK;
            if at > 0 {
                found.push(window);
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cosine(one: &str, other: &str) -> f64 {
        Ngrams::of([one]).cosine(&Ngrams::of([other]))
    }

    #[test]
    fn case_order_and_punctuation_change_nothing() {
        assert!((cosine("Payroll-ÜBER_2026", "2026/über payroll") - 1.0).abs() < 1e-9);
    }

    #[test]
    fn the_cosine_is_the_share_of_common_trigrams() {
        // " ab", "abc", "bcd", "cd " and " ab", "abc", "bce", "ce ".
        assert!((cosine("abcd", "abce") - 0.5).abs() < 1e-6);
        assert_eq!((cosine("abcd", "wxyz"), cosine("", "a"), cosine("--", "--")), (0.0, 0.0, 0.0));
        assert!(cosine("山田太郎", "山田太朗") > 0.4);
    }

    #[test]
    fn a_long_name_does_not_drown_a_short_one() {
        let long = Vec::from_iter((0..200).map(|number| number.to_string())).join("/");
        assert!(Ngrams::of(["ana"]).cosine(&Ngrams::of(["ana", &long])) > 0.7);
    }
}
