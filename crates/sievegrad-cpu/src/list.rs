//! A fixed-length list in recycled memory, for indices and scratch space.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::{Buffer, OutOfMemory};

/// Like a boxed slice, but allocation can fail, and a large one costs no page faults in steady use.
pub struct List<T>(Store<T>);

enum Store<T> {
    Recycled(Buffer),
    Adopted(Vec<T>),
}

impl<T: Pod> List<T> {
    /// `len` elements of no particular value.
    pub fn new(len: usize) -> Result<Self, OutOfMemory> {
        Ok(Self(Store::Recycled(Buffer::new::<T>(len)?)))
    }

    /// `len` copies of `value`.
    pub fn filled(len: usize, value: T) -> Result<Self, OutOfMemory> {
        let mut list = Self::new(len)?;
        list.fill(value);
        Ok(list)
    }

    /// What `elements` yields.
    pub fn collect(elements: impl ExactSizeIterator<Item = T>) -> Result<Self, OutOfMemory> {
        let mut list = Self::new(elements.len())?;
        list.iter_mut().zip(elements).for_each(|(slot, element)| *slot = element);
        Ok(list)
    }

    /// The `parts`, one after another.
    pub fn joined(parts: &[&[T]]) -> Result<Self, OutOfMemory> {
        let mut list = Self::new(parts.iter().map(|part| part.len()).sum())?;
        let mut rest = &mut list[..];
        for part in parts {
            crate::context::take_front(&mut rest, part.len()).copy_from_slice(part);
        }
        Ok(list)
    }

    /// Keeps the first `len` elements. The memory of the rest is not given back.
    pub fn truncate(&mut self, len: usize) {
        match &mut self.0 {
            Store::Recycled(buffer) => buffer.truncate(len * size_of::<T>()),
            Store::Adopted(elements) => elements.truncate(len),
        }
    }

    /// The elements as a buffer. Only a list that was a `Vec` is copied.
    pub fn into_buffer(self) -> Result<Buffer, OutOfMemory> {
        match self.0 {
            Store::Recycled(buffer) => Ok(buffer),
            Store::Adopted(elements) => Self::joined(&[&elements])?.into_buffer(),
        }
    }
}

impl<T> From<Vec<T>> for List<T> {
    fn from(elements: Vec<T>) -> Self {
        Self(Store::Adopted(elements))
    }
}

impl<T: Pod> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            Store::Recycled(buffer) => buffer.as_slice(),
            Store::Adopted(elements) => elements,
        }
    }
}

impl<T: Pod> DerefMut for List<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            Store::Recycled(buffer) => buffer.as_mut_slice(),
            Store::Adopted(elements) => elements,
        }
    }
}

impl<T: Pod + PartialEq> PartialEq for List<T> {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
