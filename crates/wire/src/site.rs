//! A place in a program's code, spelled as a name so that the builder can look it up.

/// The size and time of change tell whether the file is still the one that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site<'a> {
    pub path: &'a str,
    pub size: u64,
    pub modified_ns: i64,
    /// As the file has it.
    pub address: u64,
}

impl<'a> Site<'a> {
    pub fn spell(&self) -> String {
        let Self { path, size, modified_ns, address } = self;
        format!("{address:x} {size:x} {modified_ns:x} {path}")
    }

    pub fn read(text: &'a str) -> Option<Self> {
        let mut parts = text.splitn(4, ' ');
        let mut number = || u64::from_str_radix(parts.next()?, 16).ok();
        let (address, size, modified_ns) = (number()?, number()?, number()?.cast_signed());
        Some(Self { path: parts.next()?, size, modified_ns, address })
    }
}
