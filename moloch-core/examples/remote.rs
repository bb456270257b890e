//! Records an event on a node's chain, with nothing but the trust file and a writer's key.
//!
//!     cargo run -p moloch-core --features client --example remote -- http://127.0.0.1:7480 trust.toml writer.key

use std::{env, error::Error, path::Path, sync::Arc};

use moloch_core::{Client, Event, KeyFile, Trust, Writer, files};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, trust, key] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: remote URL TRUST_FILE WRITER_KEY_FILE".into());
    };
    record(url, trust.as_ref(), key.as_ref())
}

/// Appends one event, and prints where it landed.
pub fn record(url: &str, trust: &Path, key: &Path) -> Result<(), Box<dyn Error>> {
    let trust = files::parse(trust, Trust::from_text)?;
    let key = Arc::new(files::parse(key, KeyFile::from_text)?.open()?);

    let client = Client::connect(url, trust, key.clone())?;
    let writer = Writer::new(&client, key)?;
    let receipt = writer.append(&Event::new("refund.issue").actor("ana").attribute("amount", 120))?;
    println!("event {} is under the checkpoint of size {}", receipt.index(), receipt.checkpoint().size());
    Ok(())
}
