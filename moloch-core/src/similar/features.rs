//! What an event holds beside its names, hashed into counts that add up in any order.

use moloch_protocol::{content::Content, event::Value, json};
use twox_hash::XxHash64;

use super::RECORD_DIMENSIONS;

/// Each level scans its text again. A deeper object is one feature.
const MAX_DEPTH: usize = 8;

/// The features of one event or of many: the outcome, each attribute, and each value of a JSON record under its
/// member's name. Those of any other record are its words.
#[derive(Clone, Debug)]
pub(super) struct Features([i32; RECORD_DIMENSIONS]);

impl Features {
    pub const NONE: Features = Features([0; RECORD_DIMENSIONS]);

    pub fn of(event: &Content) -> Features {
        let mut features = Features::NONE;
        if let Some(outcome) = event.outcome {
            features.count(hash("outcome"), outcome.name().as_bytes());
        }
        for (name, value) in event.attributes.iter().flatten() {
            match value {
                Some(Value::Text(text)) => features.count(hash(name), text.as_bytes()),
                Some(Value::Integer(integer)) => features.count(hash(name), integer.to_string().as_bytes()),
                None => {}
            }
        }
        let record = String::from_utf8_lossy(event.metadata.as_deref().unwrap_or_default());
        let mut members = Features::NONE;
        if members.count_members(&record, 0).is_some() {
            features.add(&members);
        } else {
            let is_gap = |letter: char| letter.is_whitespace() || "\"'=,;()[]{}<>".contains(letter);
            for word in record.split(is_gap).filter(|word| !word.is_empty()) {
                features.count(0, word.as_bytes());
            }
        }
        features
    }

    pub fn add(&mut self, more: &Features) {
        for (own, more) in self.0.iter_mut().zip(&more.0) {
            *own = own.saturating_add(*more);
        }
    }

    pub fn values(&self) -> [f32; RECORD_DIMENSIONS] {
        self.0.map(|count| count as f32)
    }

    fn count_members(&mut self, object: &str, depth: usize) -> Option<()> {
        json::members(object, |name, value| self.count_value(hash(name), value, depth + 1))
    }

    fn count_value(&mut self, name: u64, value: &str, depth: usize) -> Option<()> {
        match value.as_bytes() {
            [b'{', ..] if depth < MAX_DEPTH => return self.count_members(value, depth),
            [b'[', ..] if depth < MAX_DEPTH => {
                return json::elements(value, |element| self.count_value(name, element, depth + 1));
            }
            string @ [b'"', ..] => self.count(name, &json::string_text(string)),
            b"null" => {}
            other => self.count(name, other),
        }
        Some(())
    }

    fn count(&mut self, name: u64, value: &[u8]) {
        let (at, sign) = slot(name, value, RECORD_DIMENSIONS);
        self.0[at] += sign;
    }
}

/// The dimension that a feature falls in, and its sign there. With signs, collisions cancel on average.
pub(super) fn slot(seed: u64, feature: &[u8], dimensions: usize) -> (usize, i32) {
    let hash = XxHash64::oneshot(seed, feature);
    ((((hash >> 32) * dimensions as u64) >> 32) as usize, (hash & 1) as i32 * 2 - 1)
}

fn hash(name: &str) -> u64 {
    XxHash64::oneshot(0, name.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(record: &str) -> [i32; RECORD_DIMENSIONS] {
        Features::of(&Content { metadata: Some(record.into()), ..Content::default() }).0
    }

    #[test]
    fn the_spelling_of_json_changes_nothing_and_its_values_do() {
        let plain = of(r#"{"ip":"10.0.0.1","request":{"keys":["a/b",2]}}"#);
        assert_eq!(of("{\r\n \"request\": {\"keys\": [2, \"a\\/b\"]},\r\n \"ip\": \"10.0.0.1\"\r\n}\r\n"), plain);
        assert_ne!(of(r#"{"ip":"10.0.0.2","request":{"keys":["a/b",2]}}"#), plain);
        assert_eq!(plain.iter().map(|count| count.abs()).sum::<i32>(), 3);
    }

    #[test]
    fn any_other_record_is_its_words() {
        assert_eq!(of("from 10.0.0.1 port=22"), of("port 22 from [10.0.0.1]"));
        assert_eq!(of(r#"{"cut":"short","#), of("cut : short"));
    }
}
