//! Reads little-endian numbers, and knows where it is.

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    /// From the file's start, up to where reading must stop.
    all: &'a [u8],
    pub at: usize,
}

impl<'a> Bytes<'a> {
    pub fn new(all: &'a [u8]) -> Self {
        Self { all, at: 0 }
    }

    pub fn fault<T>(&self, cause: impl Into<String>) -> Result<T> {
        Err(Error::At(self.at, cause.into()))
    }

    pub fn left(&self) -> usize {
        self.all.len() - self.at
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        if length > self.left() as u64 {
            return self.fault(format!("it is cut short or damaged: {length} bytes are due, and {} left", self.left()));
        }
        self.at += length as usize;
        Ok(&self.all[self.at - length as usize..self.at])
    }

    /// The next bytes, to be read on their own.
    pub fn part(&mut self, length: u64) -> Result<Self> {
        let at = self.at;
        self.take(length).map(|_| Self { all: &self.all[..self.at], at })
    }

    pub fn number(&mut self, bytes: usize) -> Result<u64> {
        let mut whole = [0; 8];
        whole[..bytes].copy_from_slice(self.take(bytes as u64)?);
        Ok(u64::from_le_bytes(whole))
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.number(8)
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.number(4)? as u32)
    }

    pub fn leb128(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.number(1)?;
            number |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        self.fault("a length is too long")
    }

    /// Reads an offset from `base`, and gives the place that it leads to.
    pub fn offset(&mut self, base: usize, what: &str) -> Result<Self> {
        let (here, offset) = (*self, self.u64()?);
        match offset.checked_add(base as u64).filter(|at| *at <= self.all.len() as u64) {
            Some(at) => Ok(Self { all: self.all, at: at as usize }),
            None => here.fault(format!("it is cut short or damaged: the offset of {what}, {offset}, is past the end")),
        }
    }

    /// Reads a count of things that each take at least `bytes`, so that it cannot be more than the file holds.
    pub fn count(&mut self, bytes: usize, what: &str) -> Result<usize> {
        let (here, count) = (*self, self.u64()?);
        match count <= (self.left() / bytes) as u64 {
            true => Ok(count as usize),
            false => here.fault(format!("it is cut short or damaged: there is no room for {count} {what}")),
        }
    }

    pub fn list<T>(
        &mut self,
        bytes: usize,
        what: &str,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.count(bytes, what)?).map(|_| read(self)).collect()
    }
}
