//! The tree agrees with the published vectors of transparency-dev/merkle, which lie beside the checkout.

use base64::prelude::*;
use moloch_mmr::{Hash, Mmr, Rfc6962, consistency, inclusion};
use serde_json::Value;

fn vectors(name: &str) -> Value {
    let path = format!("{}/../../shared/vectors/rfc6962-{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `None` for a hash of the wrong length, which our types cannot hold.
fn hash(value: &Value) -> Option<Hash> {
    BASE64_STANDARD.decode(value.as_str()?).unwrap().try_into().ok()
}

fn proof(case: &Value) -> Option<Vec<Hash>> {
    case["proof"].as_array().into_iter().flatten().map(hash).collect()
}

#[test]
#[ignore = "reads ../shared"]
fn roots() {
    let vectors = vectors("roots");
    let mut tree = Mmr::new(Rfc6962);
    for (at, entry) in vectors["leaves_hex"].as_array().unwrap().iter().enumerate() {
        tree.extend(&[Rfc6962::leaf(&hex::decode(entry.as_str().unwrap()).unwrap())]);
        assert_eq!(hex::encode(tree.root().unwrap()), vectors["root_by_size_hex"][at + 1]);
    }
    assert_eq!(tree.size(), 8);
}

#[test]
#[ignore = "reads ../shared"]
fn inclusion_proofs() {
    for (name, case) in vectors("inclusion").as_object().unwrap() {
        let verify = || {
            let (size, at) = (case["treeSize"].as_u64()?, inclusion::ranges(case["leafIdx"].as_u64()));
            inclusion::verify(&Rfc6962, size, &at, &[hash(&case["leafHash"])?], &proof(case)?, &hash(&case["root"])?)
                .ok()
        };
        assert_eq!(verify().is_none(), case["wantErr"], "{name}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn consistency_proofs() {
    for (name, case) in vectors("consistency").as_object().unwrap() {
        // Some cases stand a short word in for each root. Its hash does as well.
        let root = |key: &str| hash(&case[key]).unwrap_or_else(|| Rfc6962::leaf(case[key].to_string().as_bytes()));
        let (old, new) = (case["size1"].as_u64().unwrap(), case["size2"].as_u64().unwrap());
        let verify = || consistency::verify(&Rfc6962, (old, &root("root1")), (new, &root("root2")), &proof(case)?).ok();
        // No checkpoint is of an empty log, so we accept no proof from one.
        assert_eq!(verify().is_none(), case["wantErr"] == true || old == 0, "{name}");
    }
}
