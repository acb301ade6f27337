//! A map whose keys come in runs, as correlation numbers do. What does not fit in memory goes to a temporary file.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

const PAGE_BITS: u32 = 6;
const CACHED_PAGES: usize = 2048;

struct Page<T> {
    /// Sorted by key.
    entries: Vec<(u8, T)>,
    is_changed: bool,
}

pub(super) struct Paged<T> {
    cache: HashMap<u64, Page<T>>,
    store: Option<Connection>,
}

impl<T: Copy + Serialize + DeserializeOwned> Paged<T> {
    pub fn new() -> Self {
        Self { cache: HashMap::default(), store: None }
    }

    pub fn get(&mut self, key: u64) -> Result<Option<T>> {
        let (page, found) = self.find(key)?;
        Ok(found.ok().map(|position| page.entries[position].1))
    }

    /// The first value of a key stays.
    pub fn insert(&mut self, key: u64, value: T) -> Result<()> {
        if let (page, Err(position)) = self.find(key)? {
            page.entries.insert(position, (slot(key), value));
            page.is_changed = true;
        }
        Ok(())
    }

    fn find(&mut self, key: u64) -> Result<(&mut Page<T>, Result<usize, usize>)> {
        let number = key >> PAGE_BITS;
        if !self.cache.contains_key(&number) {
            self.load(number)?;
        }
        let page = self.cache.get_mut(&number).expect("it was just loaded");
        let found = page.entries.binary_search_by_key(&slot(key), |(slot, _)| *slot);
        Ok((page, found))
    }

    fn load(&mut self, number: u64) -> Result<()> {
        if self.cache.len() == CACHED_PAGES {
            self.evict()?;
        }
        let mut entries = Vec::new();
        if let Some(store) = &self.store {
            let mut select = store.prepare_cached("SELECT entries FROM pages WHERE number = ?")?;
            if let Some(bytes) = select.query_row([number as i64], |row| row.get::<_, Vec<u8>>(0)).optional()? {
                entries = postcard::from_bytes(&bytes).expect("a page reads as it was written");
            }
        }
        self.cache.insert(number, Page { entries, is_changed: false });
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        if self.store.is_none() {
            let schema = "PRAGMA journal_mode = OFF; CREATE TABLE pages (number INTEGER PRIMARY KEY, entries); BEGIN";
            self.store.insert(Connection::open("")?).execute_batch(schema)?;
        }
        let mut insert = self.store.as_ref().expect("it is open").prepare_cached("REPLACE INTO pages VALUES (?, ?)")?;
        let mut changed: Vec<_> = self.cache.drain().filter(|(_, page)| page.is_changed).collect();
        changed.sort_unstable_by_key(|(number, _)| *number);
        for (number, page) in changed {
            let bytes = postcard::to_extend(&page.entries, Vec::new()).expect("a page always serialises");
            insert.execute((number as i64, bytes))?;
        }
        Ok(())
    }
}

fn slot(key: u64) -> u8 {
    (key % (1 << PAGE_BITS)) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_outlive_the_cache_and_the_first_stays() {
        let (mut map, keys) = (Paged::new(), (0..20_000u64).map(|index| index.wrapping_mul(41) ^ index << 50));
        keys.clone().for_each(|key| map.insert(key, key).unwrap());
        keys.clone().rev().for_each(|key| map.insert(key, 0).and(map.insert(key ^ 1, 7)).unwrap());
        assert!(map.store.is_some() && map.cache.len() <= CACHED_PAGES);
        assert!(keys.into_iter().all(|key| [key, key ^ 1].map(|key| map.get(key).unwrap()) == [Some(key), Some(7)]));
        assert_eq!(map.get(5).unwrap(), None);
    }
}
