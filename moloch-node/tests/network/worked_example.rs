//! Each value of the worked example in docs/format.md follows from those before it, and is that of the proof it names.

use std::fs;

use moloch_core::{Proof, Trust};
use moloch_mmr::{Hash, Merge, Rfc6962};

use crate::manual::{in_checkout, read_file};

/// The hash on the page's line `NAME = HEX`.
fn given(name: &str) -> Hash {
    let page = read_file("docs/format.md");
    let (_, example) = page.split_once("### A worked example").unwrap();
    let (_, rest) = example.split_once(&format!("\n    {name:6} = ")).expect(name);
    hex::decode(&rest[..64]).unwrap().try_into().unwrap()
}

fn derived(label: &str, material: &[u8]) -> Hash {
    blake3::derive_key(&format!("moloch v1 {label}"), material)
}

fn keyed(key: &Hash, input: &[u8]) -> Hash {
    blake3::keyed_hash(key, input).into()
}

#[test]
fn each_value_follows_from_those_before() {
    let chain = given("chain");
    assert_eq!(given("key"), derived("field", &[&chain[..], &[1]].concat()));

    let padded = [&b"agreed\x80"[..], &[0; 57]].concat();
    assert_eq!(given("digest"), keyed(&derived("digest", &chain), &padded));
    assert_eq!(given("slot 1"), keyed(&given("key"), &[given("salt"), given("digest")].concat()));

    let slots = Vec::from_iter((0..8).flat_map(|slot| given(&format!("slot {slot}"))));
    assert_eq!(given("id"), keyed(&derived("event", &chain), &slots));

    let entry = [&[0][..], &given("id")[..]].concat();
    assert_eq!(given("leaf"), Rfc6962::leaf(&entry));

    let right = Rfc6962.parent(&[given("leaf"), given("path 0")]);
    assert_eq!(given("root"), Rfc6962.parent(&[given("path 1"), right]));
}

#[test]
fn the_values_are_those_of_the_proof() {
    let trust = Trust::from_text(&read_file("moloch-node/tests/format-v1/trial/client/trust.toml")).unwrap();
    let bytes = fs::read(in_checkout("moloch-node/tests/format-v1/agreed.proof")).unwrap();
    let proven = Proof(bytes).verify(&trust).unwrap();
    assert_eq!(given("chain"), trust.chain().0);
    assert_eq!(given("root"), proven.checkpoint.head().root);
    assert_eq!(proven.checkpoint.size().0, 4);
    assert_eq!(proven.events.len(), 1);

    let event = &proven.events[0];
    assert_eq!(given("id"), event.id.0);
    assert_eq!(event.index.0, 2);
    assert_eq!(event.content.kind.as_deref(), Some("agreed"));
    assert_eq!(event.content.actor.as_deref(), Some("ci"));
}
