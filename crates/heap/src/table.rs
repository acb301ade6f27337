//! A hash table in pages of its own. Zeros are an empty one, and no key is 0.

use crate::{scatter, system};

const FIRST_SLOTS: usize = 128;

pub struct Table<Value> {
    slots: *mut (u64, Value),
    /// The number of slots less one.
    mask: usize,
    used: usize,
}

impl<Value: Copy> Table<Value> {
    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (scatter(key) >> 32) as usize & self.mask
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> *mut (u64, Value) {
        self.slots.wrapping_add(index & self.mask)
    }

    /// The key's index or else a free one, and whether it is the key's. There must be slots.
    #[inline(always)]
    fn find(&self, key: u64) -> (usize, bool) {
        let mut index = self.home(key);
        loop {
            // SAFETY: the index is masked, and some slot is always free.
            match unsafe { (*self.slot(index)).0 } {
                found if found == key => return (index, true),
                0 => return (index, false),
                _ => index += 1,
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<Value> {
        if self.used == 0 {
            return None;
        }
        let (index, is_there) = self.find(key);
        // SAFETY: a slot with a key has a value.
        is_there.then(|| unsafe { (*self.slot(index)).1 })
    }

    /// Gives the value that the key had. The outer `None` is for no memory.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: Value) -> Option<Option<Value>> {
        if 2 * self.used >= self.mask {
            self.grow()?;
        }
        let (index, is_there) = self.find(key);
        self.used += usize::from(!is_there);
        // SAFETY: as above.
        unsafe {
            let old = is_there.then(|| (*self.slot(index)).1);
            self.slot(index).write((key, value));
            Some(old)
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<Value> {
        let (mut hole, true) = (if self.used == 0 { (0, false) } else { self.find(key) }) else { return None };
        self.used -= 1;
        // SAFETY: as above. Later entries move back, so that no search stops early.
        unsafe {
            let (value, mut index) = ((*self.slot(hole)).1, hole + 1);
            while let key @ 1.. = (*self.slot(index)).0 {
                if index.wrapping_sub(self.home(key)) & self.mask >= index - hole {
                    *self.slot(hole) = *self.slot(index);
                    hole = index;
                }
                index += 1;
            }
            (*self.slot(hole)).0 = 0;
            Some(value)
        }
    }

    pub fn clear(&mut self) {
        if core::mem::take(&mut self.used) > 0 {
            // SAFETY: there are that many slots.
            unsafe { self.slots.write_bytes(0, self.mask + 1) };
        }
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let count = FIRST_SLOTS.max(2 * (self.mask + 1));
        let old = core::mem::replace(self, Self { slots: system::pages(count)?, mask: count - 1, used: self.used });
        if !old.slots.is_null() {
            // SAFETY: the old slots are read before they are unmapped, and the new ones have room.
            unsafe {
                for slot in (0..=old.mask).map(|index| old.slot(index)).filter(|slot| (**slot).0 != 0) {
                    *self.slot(self.find((*slot).0).0) = *slot;
                }
                let _ = rustix::mm::munmap(old.slots.cast(), (old.mask + 1) * size_of::<(u64, Value)>());
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_map_through_growth_and_removal() {
        let (mut table, mut map) =
            (Table { slots: core::ptr::null_mut(), mask: 0, used: 0 }, std::collections::HashMap::new());
        for step in 0..200_000 {
            let random = crate::mix(1, step);
            let key = 16 + random % (1 + step / 40) * 16;
            match random >> 62 {
                0 => assert_eq!(table.get(key), map.get(&key).copied()),
                1 => assert_eq!(table.remove(key), map.remove(&key)),
                _ => assert_eq!(table.insert(key, step), Some(map.insert(key, step))),
            }
        }
    }
}
