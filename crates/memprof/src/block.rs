//! The statistics of one allocation stack: LLVM's MemInfoBlock.

use std::ops::Index;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Sum,
    Least,
    Most,
    Latest,
    First,
}

macro_rules! fields {
    ($($name:ident $bytes:literal $rule:ident,)*) => {
        /// In the order of their tags, which count from 1.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($name),* }

        const FIELDS: [(Field, &str, usize, Rule); 27] = [$((Field::$name, stringify!($name), $bytes, Rule::$rule)),*];
    };
}

fields! {
    AllocCount 4 Sum, TotalAccessCount 8 Sum, MinAccessCount 8 Least, MaxAccessCount 8 Most, TotalSize 8 Sum,
    MinSize 4 Least, MaxSize 4 Most, AllocTimestamp 4 Latest, DeallocTimestamp 4 Latest, TotalLifetime 8 Sum,
    MinLifetime 4 Least, MaxLifetime 4 Most, AllocCpuId 4 Latest, DeallocCpuId 4 Latest, NumMigratedCpu 4 Sum,
    NumLifetimeOverlaps 4 Sum, NumSameAllocCpu 4 Sum, NumSameDeallocCpu 4 Sum, DataTypeId 8 First,
    TotalAccessDensity 8 Sum, MinAccessDensity 4 Least, MaxAccessDensity 4 Most, TotalLifetimeAccessDensity 8 Sum,
    MinLifetimeAccessDensity 4 Least, MaxLifetimeAccessDensity 4 Most, AccessHistogramSize 4 Most,
    AccessHistogram 8 First,
}

impl Field {
    pub fn all() -> impl Iterator<Item = Self> {
        FIELDS.iter().map(|field| field.0)
    }

    pub fn name(self) -> &'static str {
        FIELDS[self as usize].1
    }

    pub(crate) fn bytes(self) -> usize {
        FIELDS[self as usize].2
    }

    pub(crate) fn largest(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes())
    }

    fn rule(self) -> Rule {
        FIELDS[self as usize].3
    }
}

/// A set of fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schema(u32);

impl Schema {
    pub const FULL: Self = Self((1 << FIELDS.len()) - 1);
    /// What the compiler needs to tell cold from not cold.
    pub const USUAL: Self = Self(0)
        .with(Field::AllocCount)
        .with(Field::TotalSize)
        .with(Field::TotalLifetime)
        .with(Field::TotalLifetimeAccessDensity);

    const fn with(self, field: Field) -> Self {
        Self(self.0 | 1 << field as u32)
    }

    pub fn has(self, field: Field) -> bool {
        self.with(field) == self
    }

    pub fn fields(self) -> impl Iterator<Item = Field> {
        Field::all().filter(move |field| self.has(*field))
    }
}

/// A field that it lacks reads as 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    values: [u64; FIELDS.len()],
    schema: Schema,
}

impl Index<Field> for Block {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        &self.values[field as usize]
    }
}

impl FromIterator<(Field, u64)> for Block {
    fn from_iter<All: IntoIterator<Item = (Field, u64)>>(all: All) -> Self {
        let mut block = Self::default();
        all.into_iter().for_each(|(field, value)| block.set(field, value));
        block.fitted(block.values.map(u128::from))
    }
}

impl Block {
    pub fn schema(&self) -> Schema {
        self.schema
    }

    pub(crate) fn set(&mut self, field: Field, value: u64) {
        (self.values[field as usize], self.schema) = (value, self.schema.with(field));
    }

    /// As if the run had happened `weight` times.
    pub(crate) fn weighted(&self, weight: u64) -> Self {
        let factor = |field: Field| if field.rule() == Rule::Sum { weight.into() } else { 1 };
        self.fitted(FIELDS.map(|(field, ..)| u128::from(self[field]) * factor(field)))
    }

    pub(crate) fn add(&mut self, later: &Self) {
        let combined = FIELDS.map(|(field, ..)| {
            let (old, new) = (u128::from(self[field]), u128::from(later[field]));
            match field.rule() {
                _ if !self.schema.has(field) => new,
                _ if !later.schema.has(field) => old,
                Rule::Sum => old + new,
                Rule::Least => old.min(new),
                Rule::Most => old.max(new),
                Rule::Latest => new,
                Rule::First => old,
            }
        });
        self.schema.0 |= later.schema.0;
        *self = self.fitted(combined);
    }

    /// Whether a sum has come near its field's limit, where [`Self::fitted`] scales.
    pub(crate) fn is_at_limit(&self) -> bool {
        Schema::USUAL.fields().any(|field| self[field] > field.largest() / 2)
    }

    /// Sums that overflow are all halved together, which keeps the means that the compiler looks at.
    fn fitted(&self, values: [u128; FIELDS.len()]) -> Self {
        let excess = |field: Field| (values[field as usize] >> (8 * field.bytes())).checked_ilog2().map(|log| log + 1);
        let shift = Field::all().filter(|field| field.rule() == Rule::Sum).filter_map(excess).max().unwrap_or(0);
        let fit = |(field, ..): (Field, _, _, _)| {
            (values[field as usize] >> if field.rule() == Rule::Sum { shift } else { 0 }).min(field.largest().into())
        };
        Self { values: FIELDS.map(fit).map(|value| value as u64), schema: self.schema }
    }
}
