use moloch_crypto::bfv::FRESH_BYTES;
use moloch_protocol::error::Error;

use super::*;
use crate::similar::{Vector, features::slot};

fn vector(number: usize, dimensions: usize) -> Vector {
    let value = |at: usize| slot(number as u64, &at.to_le_bytes(), 201).0 as f32 - 100.0;
    Vector::new(&Vec::from_iter((0..dimensions).map(value))).unwrap()
}

fn scores(index: &VectorIndex, shape: Shape, query: &Vector) -> Vec<i32> {
    let (request, key) = shape.encrypt(query).unwrap();
    key.decrypt(&index.score(&request).unwrap()).unwrap()
}

fn row(number: usize) -> Vec<u8> {
    let length = if number % 1000 == 7 { 700 } else { 9 };
    [0x00, 0x80, 0xff, 0x7f].into_iter().chain(number.to_le_bytes()).cycle().take(length).collect()
}

fn fetched(table: &RowTable, layout: &RowLayout, wanted: &[usize]) -> (usize, Vec<Option<Vec<u8>>>) {
    let (request, key) = layout.encrypt(wanted);
    (request.len(), key.decrypt(&table.fetch(&request).unwrap()).unwrap())
}

#[test]
fn scores_are_exact_while_an_index_grows_and_changes() {
    for dimensions in [1, 5, 33] {
        let mut index = VectorIndex::new(dimensions).unwrap();
        let mut all = Vec::new();
        let query = vector(usize::MAX, dimensions);
        for count in [0, 1, 64, 65, 700, 2048, 2049, 9000] {
            let earlier = index.shape();
            for number in all.len()..count {
                index.push(all.push_mut(vector(number, dimensions))).unwrap();
            }
            if let Some(first) = all.first_mut() {
                *first = vector(count, dimensions);
                index.set(0, first).unwrap();
            }
            let expected = Vec::from_iter(all.iter().map(|own| own.dot(&query)));
            assert_eq!(scores(&index, index.shape(), &query), expected, "{dimensions} by {count}");
            if index.answers(earlier) {
                assert_eq!(scores(&index, earlier, &query), expected[..earlier.vectors as usize]);
            }
        }
    }
}

#[test]
fn the_longest_and_heaviest_vectors_neither_wrap_nor_drown() {
    // Rounding lengthens these the most.
    let values = Vec::from_iter((0..Vector::MAX_DIMENSIONS).map(|at| if at < 2580 { 1.0 } else { 0.0 }));
    let long = Vector::new(&values).unwrap();
    let opposite = Vector::new(&Vec::from_iter(values.iter().map(|value| -value))).unwrap();
    let mut index = VectorIndex::new(Vector::MAX_DIMENSIONS).unwrap();
    for own in [&long, &opposite].repeat(32) {
        index.push(own).unwrap();
    }
    assert_eq!(scores(&index, index.shape(), &long), [23_220, -23_220].repeat(32));
}

#[test]
fn a_vector_that_does_not_fit_is_refused() {
    assert!(Vector::new(&[]).is_err() && Vector::new(&[1.0, f32::NAN]).is_err());
    assert!(Vector::new(&[1.0; Vector::MAX_DIMENSIONS + 1]).is_err() && VectorIndex::new(0).is_err());
    assert_eq!(Vector::new(&[f32::MAX, -f32::MAX, 0.0]).unwrap().values(), [90, -90, 0]);
    let mut index = VectorIndex::new(3).unwrap();
    assert!(index.push(&vector(0, 4)).is_err() && index.set(0, &vector(0, 3)).is_err());
    assert!(index.shape().encrypt(&vector(0, 2)).is_err());
}

#[test]
fn malformed_requests_and_answers_are_refused() {
    let mut index = VectorIndex::new(3).unwrap();
    index.push(&vector(0, 3)).unwrap();
    let mut table = RowTable::default();
    table.push(b"row").unwrap();
    let for_scores = index.shape().encrypt(&vector(1, 3)).unwrap().0;
    let for_rows = table.layout().encrypt(&[0]).0;
    let answer = |request: &[u8]| index.score(request).or_else(|_| table.fetch(request));
    for honest in [for_scores, for_rows] {
        let end = honest.len();
        let unreduced = [&honest[..end - 6], &[0xff; 6]].concat();
        let larger = [&[0xff; 4], &honest[4..]].concat();
        let longer = [&honest[..], &[0; FRESH_BYTES]].concat();
        for bent in [&[][..], &honest[..end - 1], &honest[..end - FRESH_BYTES], &unreduced, &larger, &longer] {
            assert!(matches!(answer(bent), Err(Error::Input(_))));
        }
        assert!(answer(&honest).is_ok());
    }
    let key = index.shape().encrypt(&vector(1, 3)).unwrap().1;
    assert!(matches!(key.decrypt(&[0; 100]), Err(Error::Check(_))));
}

#[test]
fn any_rows_come_whole_for_requests_of_one_size_unless_four_share_a_lane() {
    let mut table = RowTable::default();
    for number in 0..100 {
        table.push(&row(number)).unwrap();
    }
    let earlier = table.layout().clone();
    assert!(fetched(&table, &earlier, &[99]).1[0].as_ref().unwrap().starts_with(&row(99)));
    for number in 100..8200 {
        table.push(&row(number)).unwrap();
    }
    table.set(99, &row(5));
    assert!(fetched(&table, &earlier, &[99]).1[0].as_ref().unwrap().starts_with(&row(5)));

    let layout = RowLayout::of_widths(&table.layout().widths()).unwrap();
    let wanted = Vec::from_iter([7, 8199, 0, 4007].into_iter().chain((100..8200).step_by(64)));
    let (bytes, rows) = fetched(&table, &layout, &wanted);
    assert!(wanted.iter().zip(rows).all(|(number, own)| own.unwrap().starts_with(&row(*number))));
    // Each long row before a row moves it by two cells.
    let (same_bytes, crowded) = fetched(&table, &layout, &[0, 2033, 4068, 6103, 8200]);
    assert_eq!(Vec::from_iter(crowded.iter().map(Option::is_some)), [true, true, true, false, false]);
    assert_eq!(bytes, same_bytes);
}
