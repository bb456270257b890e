//! The fuzzer's way to a pack's plaintext, which is otherwise behind a voucher's encryption.

use bytes::Bytes;
use moloch_crypto::Secret;
use moloch_protocol::{archive::Object, error::Result, event::Event, ids::PackId, time::Time};

use super::{
    ChunkCache, ObjectReader,
    columns::RowContext,
    pack::{PackFile, Tail},
    writing::{ParquetWriter, padded},
};

/// The Parquet file of a pack of these events.
pub fn write(events: &[Event<'_>]) -> Vec<u8> {
    let mut file = ParquetWriter::new(Vec::new());
    for (index, event) in (0..).zip(events) {
        let context = RowContext { index, committed: Time::from_nanos(0), writer: "writer", nonce: [0; 16] };
        file.push(context, event).expect("writing to memory cannot fail");
    }
    file.finish().expect("writing to memory cannot fail")
}

/// The events of a pack with this Parquet file.
pub fn read(file: &[u8]) -> Result<Vec<Event<'static>>> {
    let key = Secret::random();
    let (object, bytes) = Object::seal(&key, &key, &padded(file));
    let bytes = Bytes::from(bytes);
    let object = ObjectReader::new(object, &key, ChunkCache::default(), move |object, chunks| {
        let span = object.bytes_of(chunks);
        Ok(bytes.slice(span.start as usize..span.end as usize))
    });
    let pack = PackFile::open(PackId::default(), object, Tail::Columns)?;
    let mut events = Vec::new();
    for row in 0..pack.indexes().len() {
        let (page, rows) = pack.page_of(row);
        let page = pack.page(page)?;
        page.context(row - rows.start);
        events.push(page.event(row - rows.start).map_err(|why| pack.malformed(why))?.into_owned());
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use moloch_protocol::error::Error;

    use super::*;

    #[test]
    fn a_pack_with_any_byte_changed_is_read_or_called_damaged() {
        let events = [Event::new("login").time(Time::from_nanos(1)).actor("ana").attribute("n", 1).metadata(b"{}")];
        let honest = write(&events);
        assert_eq!(read(&honest).unwrap(), events);
        for at in 0..honest.len() {
            let mut bent = honest.clone();
            bent[at] ^= [0x01, 0x10, 0x7e][at % 3];
            assert!(matches!(read(&bent), Ok(_) | Err(Error::Check(_))), "byte {at}");
        }
    }
}
