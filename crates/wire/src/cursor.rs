//! Writes postcard's encodings with no checks of room.

use crate::record::Value;

#[cold]
fn cold() {}

pub struct Cursor(pub *mut u8);

impl Cursor {
    /// # Safety
    /// There must be room for them.
    #[inline(always)]
    pub unsafe fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        // SAFETY: by the contract.
        unsafe { self.0.cast::<[u8; N]>().write(bytes) };
        self.0 = self.0.wrapping_add(N);
    }

    /// A varint of at least two bytes, which postcard allows. Short gaps then take no branch that could be mispredicted.
    ///
    /// # Safety
    /// As for [`Self::varint`], and there must be room for two bytes.
    #[inline(always)]
    pub unsafe fn ticks(&mut self, value: u64) {
        // SAFETY: by the contract.
        unsafe {
            self.bytes([value as u8 | 0x80]);
            self.varint(value >> 7);
        }
    }

    /// # Safety
    /// There must be room for a byte for every seven bits of `value`.
    #[inline(always)]
    pub unsafe fn varint(&mut self, mut value: u64) {
        // SAFETY: by the contract.
        unsafe {
            while value >= 0x80 {
                cold();
                self.bytes([value as u8 | 0x80]);
                value >>= 7;
            }
            self.bytes([value as u8]);
        }
    }

    /// A varint with no loop, for a number that is often large. It takes eight bytes, or up to ten.
    ///
    /// # Safety
    /// There must be room for them.
    #[inline(always)]
    pub unsafe fn wide(&mut self, value: u64) {
        let spread = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
        let spread = spread & 0x0000_3fff_0000_3fff | (spread & 0x0fff_c000_0fff_c000) << 2;
        let spread = spread & 0x007f_007f_007f_007f | (spread & 0x3f80_3f80_3f80_3f80) << 1;
        // SAFETY: by the contract.
        unsafe {
            match value >> 56 {
                0 => self.bytes((spread | 0x0080_8080_8080_8080).to_le_bytes()),
                _ => self.varint(value),
            }
        }
    }

    /// # Safety
    /// There must be room for eleven bytes.
    #[inline(always)]
    pub unsafe fn tagged(&mut self, variant: u8, value: u64) {
        // SAFETY: by the contract.
        unsafe {
            self.bytes([variant]);
            self.wide(value);
        }
    }

    /// # Safety
    /// There must be room for sixteen bytes.
    #[inline(always)]
    pub unsafe fn value(&mut self, value: Value) {
        // SAFETY: by the contract.
        unsafe {
            let (variant, sizes) = match value {
                Value::Integer(number) => return self.tagged(0, (number << 1 ^ number >> 63).cast_unsigned()),
                Value::Size(number) => return self.tagged(1, number),
                Value::Pointer(address) => return self.tagged(2, address),
                Value::From(address) => return self.tagged(3, address),
                Value::To(address) => return self.tagged(4, address),
                Value::Workgroups(sizes) => (5, sizes),
                Value::Grid(sizes) => (6, sizes),
                Value::Workgroup(sizes) => (7, sizes),
            };
            self.bytes([variant]);
            sizes.into_iter().for_each(|size| self.varint(size.into()));
        }
    }
}
