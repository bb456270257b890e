//! The older entries of a map that would otherwise fill the memory, as sorted runs in unnamed temporary files.

use std::{
    collections::HashMap,
    io::{self, Write},
    marker::PhantomData,
};

use bytes::Bytes;
use moloch_protocol::codec::Wire;

use crate::mapping::map_file;

/// Entries whose keys and values each encode to a fixed length. They are not encrypted.
pub struct Spill<K, V> {
    /// From the oldest, each with its number of entries.
    runs: Vec<(Bytes, usize)>,
    entries: PhantomData<(K, V)>,
}

impl<K: Wire, V: Wire> Spill<K, V> {
    /// Moves every entry out of a map. They then take the place of older ones with their keys.
    pub fn take<S>(&mut self, map: &mut HashMap<K, V, S>) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (key, value) in map.iter() {
            key.put(&mut bytes);
            value.put(&mut bytes);
        }
        let Some(width) = bytes.len().checked_div(map.len()) else { return Ok(()) };
        let mut entries = Vec::from_iter(bytes.chunks(width));
        entries.sort_unstable();
        let mut file = tempfile::tempfile()?;
        file.write_all(&entries.concat())?;
        self.runs.push((map_file(&file, bytes.len())?, map.len()));
        map.clear();
        Ok(())
    }

    /// The value that was taken last for a key.
    pub fn get(&self, key: &K) -> Option<V> {
        self.runs.iter().rev().find_map(|(run, count)| find(run, *count, &key.encode()))
    }
}

impl<K, V> Default for Spill<K, V> {
    fn default() -> Spill<K, V> {
        Spill { runs: Vec::new(), entries: PhantomData }
    }
}

fn find<V: Wire>(run: &[u8], count: usize, key: &[u8]) -> Option<V> {
    let width = run.len() / count;
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        let (own, value) = run[middle * width..][..width].split_at(key.len());
        match own.cmp(key) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => return V::decode(value).ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_its_latest_value() {
        let mut spill = Spill::<u32, u64>::default();
        let mut model = HashMap::new();
        for round in 0..20 {
            let mut map: HashMap<u32, u64> = (0..round).map(|at| (at * 7 % 23 + round, round.into())).collect();
            model.extend(map.clone());
            spill.take(&mut map).unwrap();
            assert!(map.is_empty());
            assert!((0..50).all(|key| spill.get(&key) == model.get(&key).copied()), "{round}");
        }
    }
}
