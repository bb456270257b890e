//! How a cluster's nodes stand, for `moloch status`. Heights are one node's word; evidence is checked here.

use moloch_core::{Client, NodeHealth, Result, View, quorum_of};
use serde_json::{Value, json};

use crate::cluster::Equivocation;

/// A node that is at most this many blocks behind is taking part.
const CURRENT_WITHIN_BLOCKS: u64 = 8;

#[derive(Default)]
pub struct Health {
    pub json: Vec<Value>,
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn of(client: &Client, view: &View) -> Result<Health> {
    let (governance, nodes, mut health) = (&view.governance, client.ledger().health()?, Health::default());
    for NodeHealth { key, height, evidence } in &nodes {
        let Some(listed) = governance.key(*key).filter(|listed| listed.ended_by.is_none() || evidence.is_some()) else {
            continue;
        };
        let (name, votes) = (&listed.key.name, governance.is_validator(*key));
        let evidence =
            evidence.as_ref().map(|evidence| Equivocation::verify(evidence, *key, governance)).transpose()?;
        let state = match height {
            None => "unreachable",
            Some(height) if height.0.saturating_add(CURRENT_WITHIN_BLOCKS) < view.header.height.0 => "behind",
            Some(_) => "up",
        };
        let at = height.map_or(String::new(), |height| format!(", at height {height}"));
        health.lines.push(format!("node      {name}: {}, {state}{at}", if votes { "votes" } else { "does not vote" }));
        health.warnings.extend(evidence.iter().map(|evidence| {
            format!(
                "{name} signed two things at height {}, so it is faulty or its key is stolen: `moloch status --json` has the evidence",
                evidence["height"]
            )
        }));
        health.json.push(json!({
            "name": name, "key": key.0, "votes": votes, "health": state, "height": height.map(|height| height.0), "equivocation": evidence,
        }));
    }
    let all = governance.validators().len();
    let present = nodes.iter().filter(|node| node.height.is_some() && governance.is_validator(node.key)).count();
    if nodes.is_empty() && all > 1 {
        health.warnings.push("this home's node is not running, so it knows nothing of the other validators".into());
    } else if !nodes.is_empty() && present < quorum_of(all) {
        health.warnings.push(format!(
            "there is no quorum: {present} of the {all} validators are in reach, and a write takes {}",
            quorum_of(all)
        ));
    }
    Ok(health)
}
