//! A value for each of a check's two sides.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

named_enum! {
    pub enum SideName { Source = "source", Target = "target" }
}

impl SideName {
    pub const BOTH: [Self; 2] = [Self::Source, Self::Target];

    pub fn other(self) -> Self {
        match self {
            Self::Source => Self::Target,
            Self::Target => Self::Source,
        }
    }
}

/// It is stored as an array of two, with the source first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PerSide<T> {
    pub source: T,
    pub target: T,
}

impl<T> PerSide<T> {
    pub fn new(source: T, target: T) -> Self {
        Self { source, target }
    }

    pub fn from_fn(mut make: impl FnMut(SideName) -> T) -> Self {
        Self { source: make(SideName::Source), target: make(SideName::Target) }
    }

    /// The target's value is not made if the source's cannot be.
    pub fn try_from_fn<E>(mut make: impl FnMut(SideName) -> Result<T, E>) -> Result<Self, E> {
        Ok(Self { source: make(SideName::Source)?, target: make(SideName::Target)? })
    }

    pub fn as_ref(&self) -> PerSide<&T> {
        PerSide { source: &self.source, target: &self.target }
    }

    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> PerSide<U> {
        PerSide { source: change(self.source), target: change(self.target) }
    }

    /// Gives the source's value, and then the target's.
    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        [&self.source, &self.target].into_iter()
    }
}

impl<T> Index<SideName> for PerSide<T> {
    type Output = T;

    #[inline]
    fn index(&self, side: SideName) -> &T {
        match side {
            SideName::Source => &self.source,
            SideName::Target => &self.target,
        }
    }
}

impl<T> IndexMut<SideName> for PerSide<T> {
    #[inline]
    fn index_mut(&mut self, side: SideName) -> &mut T {
        match side {
            SideName::Source => &mut self.source,
            SideName::Target => &mut self.target,
        }
    }
}

impl<T> From<[T; 2]> for PerSide<T> {
    fn from([source, target]: [T; 2]) -> Self {
        Self { source, target }
    }
}

impl<T: Serialize> Serialize for PerSide<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        [&self.source, &self.target].serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PerSide<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <[T; 2]>::deserialize(deserializer).map(Self::from)
    }
}
