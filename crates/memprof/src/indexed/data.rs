//! The data access profile of version 4.

use std::io::Read;

use flate2::read::ZlibDecoder;

use super::Put;
use crate::Result;
use crate::bytes::Bytes;
use crate::profile::{Accesses, DataAccess, Datum, Set};

/// Names seldom compress ten times. A file must not stand for far more memory than its size.
const EXPANSION_LIMIT: usize = 200;

fn leb128(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// With zlib itself, as in LLVM: other implementations give other bytes.
#[allow(unsafe_code, reason = "flate2 has one implementation for a whole build")]
fn compress(text: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: both buffers have the lengths given.
    unsafe {
        let mut length = libz_sys::compressBound(text.len() as _);
        let mut packed = vec![0; length as usize];
        let status = libz_sys::compress2(packed.as_mut_ptr(), &mut length, text.as_ptr(), text.len() as _, 9);
        packed.truncate(length as usize);
        if status == libz_sys::Z_OK {
            Ok(packed)
        } else {
            Err(std::io::Error::other(format!("zlib failed with {status}")).into())
        }
    }
}

pub fn write(out: &mut Vec<u8>, data: &DataAccess) -> Result<()> {
    let mut strings = Set::<&str>::default();
    for (datum, accesses) in &data.sampled {
        if let Datum::Symbol(name) = datum {
            strings.insert(name);
        }
        strings.extend(accesses.locations.iter().map(|(file, _)| file.as_str()));
    }
    let cold = data.cold_symbols.iter().map(String::as_str);
    strings.extend(cold.clone());
    let (text, mut block) = (Vec::from_iter(strings.iter().copied().chain(cold)).join("\x01"), Vec::new());
    if !strings.is_empty() {
        let packed = compress(text.as_bytes())?;
        [text.len(), packed.len()].into_iter().for_each(|length| leb128(&mut block, length));
        block.extend(packed);
    }
    [strings.len(), data.cold_symbols.len(), block.len()].into_iter().for_each(|count| out.put(count as u64));
    block.resize(block.len().next_multiple_of(8), 0);
    out.extend(block);
    out.put(data.cold_literals.len() as u64);
    data.cold_literals.iter().for_each(|hash| out.put(*hash));
    out.put(data.sampled.len() as u64);
    let index = |text: &str| strings.get_index_of(text).unwrap_or_default() as u64;
    for (datum, accesses) in &data.sampled {
        let (word, is_literal) = match datum {
            Datum::Symbol(name) => (index(name), 0),
            Datum::Literal(hash) => (*hash, 1),
        };
        out.put(word);
        out.push(is_literal);
        out.put(accesses.count);
        out.put(accesses.locations.len() as u64);
        for (file, line) in &accesses.locations {
            out.put(index(file));
            out.extend(line.to_le_bytes());
        }
    }
    Ok(())
}

fn text(mut block: Bytes<'_>, limit: usize) -> Result<Option<String>> {
    if block.left() == 0 {
        return Ok(None);
    }
    let (plain, packed, mut text) = (block.leb128()?, block.leb128()?, Vec::new());
    if plain > limit as u64 {
        return block.fault(format!("the names would take over {EXPANSION_LIMIT} times the file's size"));
    } else if packed == 0 {
        text.extend(block.take(plain)?);
    } else if ZlibDecoder::new({ block }.take(packed)?).take(plain + 1).read_to_end(&mut text).is_err() {
        text.clear();
    }
    match text.len() as u64 == plain {
        true => Ok(Some(String::from_utf8_lossy(&text).into())),
        false => block.fault("the compressed names are damaged"),
    }
}

pub fn read(mut bytes: Bytes<'_>) -> Result<DataAccess> {
    let (start, mut room) = (bytes, EXPANSION_LIMIT * (bytes.at + bytes.left()));
    let (listed, cold, length) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    let text = text(bytes.part(length)?, room)?;
    bytes.take(length.wrapping_neg() % 8)?;
    let all = || text.iter().flat_map(|text| text.split('\x01'));
    // Each name of the table is used, and so takes room in the file.
    if Some(all().count() as u64) != listed.checked_add(cold) || listed.saturating_sub(cold) > bytes.left() as u64 {
        return start.fault("the data access profile has another number of names than it says");
    }
    let strings: Vec<_> = all().take(listed as usize).collect();
    let mut string = |place: Bytes<'_>, index: u64| {
        let Some(found) = strings.get(index as usize) else { return place.fault(format!("there is no name {index}")) };
        room = room.saturating_sub(found.len());
        if room > 0 { Ok(found.to_string()) } else { place.fault("long names are used too often") }
    };
    let mut data = DataAccess {
        cold_symbols: all().skip(listed as usize).map(String::from).collect(),
        cold_literals: bytes.list(8, "cold literals", Bytes::u64)?.into_iter().collect(),
        ..DataAccess::default()
    };
    for _ in 0..bytes.count(25, "sampled records")? {
        let (place, word) = (bytes, bytes.u64()?);
        let datum = if bytes.number(1)? == 0 { Datum::Symbol(string(place, word)?) } else { Datum::Literal(word) };
        let count = bytes.u64()?;
        let locations = bytes.list(12, "locations", |bytes| Ok((string(*bytes, bytes.u64()?)?, bytes.u32()?)))?;
        data.add(datum, Accesses { count, locations });
    }
    Ok(data)
}
