//! What a kernel is known to do.

/// Where an access finds its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    L1,
    L2,
    L3,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Multiply,
    Divide,
    Root,
    Fma,
}

/// A kind of floating-point instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Float {
    pub operation: Operation,
    /// Of an element.
    pub bits: u32,
    /// Of the vector, or 0 for a scalar.
    pub width: u32,
}

impl Float {
    pub fn elements(self) -> f64 {
        (self.width / self.bits).max(1).into()
    }

    pub fn flops(self) -> f64 {
        self.elements() * if self.operation == Operation::Fma { 2.0 } else { 1.0 }
    }
}

/// The smallest things that can be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom {
    Instruction,
    Taken,
    NotTaken,
    Jump,
    Indirect,
    /// With its return.
    Call,
    Mispredicted,
    /// An instruction or a branch that runs after a wrong prediction, and is thrown away.
    WrongPath,
    /// One that has to look at least this far. So each is `L1`, and a miss of L1 is `L2` too.
    Load(Level),
    Store(Level),
    CodeMiss,
    Fault,
    Float(Float),
}

/// The least and the most.
pub type Range = (f64, f64);

/// How often each atom happens in one turn. One that is not listed never does.
#[derive(Clone, Debug, Default)]
pub struct Truth(pub Vec<(Atom, Range)>);

impl Truth {
    pub fn exactly(self, atom: Atom, count: f64) -> Self {
        self.between(atom, count, count)
    }

    pub fn between(mut self, atom: Atom, least: f64, most: f64) -> Self {
        self.0.push((atom, (least, most)));
        self
    }

    /// What an event would count that counts each atom so many times.
    pub fn weighed(&self, weight: impl Fn(Atom) -> f64) -> Range {
        self.0.iter().fold((0.0, 0.0), |(low, high), &(atom, (least, most))| {
            let (one, other) = (weight(atom) * least, weight(atom) * most);
            (low + one.min(other), high + one.max(other))
        })
    }

    pub fn instructions(&self) -> f64 {
        self.weighed(|atom| (atom == Atom::Instruction).into()).0
    }
}
