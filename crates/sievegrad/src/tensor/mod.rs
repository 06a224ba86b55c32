//! Dense tensors: making them and reading them. Their operations are in `ops`.

mod array;
mod display;
mod foreign;
pub(crate) mod shape;

use std::sync::Arc;

pub(crate) use array::{Array, Memory};
use sievegrad_cpu::{Buffer, Context, List, zeroed_vec};

use crate::autograd::{Node, note_reading};
use crate::error::ensure;
use crate::{DType, Device, Element, Result};

/// An immutable n-dimensional array that remembers how it was computed. Cloning is cheap.
///
/// ```
/// use sievegrad::Tensor;
///
/// let x = Tensor::new(&[1.0, 2.0, 3.0], [3])?.requires_grad_()?;
/// x.mul(&x)?.sum(None)?.backward()?;
/// assert_eq!(x.grad().unwrap().to_vec::<f64>()?, [2.0, 4.0, 6.0]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) array: Array,
    pub(crate) node: Option<Arc<Node>>,
}

impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        Self { array, node: None }
    }
}

impl Tensor {
    /// A copy of `elements`, which are in row-major order.
    pub fn new<T: Element>(elements: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice(elements), shape, T::DTYPE)
    }

    /// A copy of row-major elements of `dtype`, in this machine's byte order.
    pub fn from_bytes(bytes: &[u8], shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        let (shape, len) = (shape.as_ref(), bytes.len() / dtype.size());
        let fits = bytes.len().is_multiple_of(dtype.size()) && len == shape::element_count(shape)?;
        ensure!(fits, Shape, "tensor: {len} elements do not fill shape {shape:?}");
        Ok(Array::new(Device::Cpu.backend()?.upload(bytes, dtype)?, shape, dtype, Device::Cpu)
            .into())
    }

    /// The tensor whose element number `i`, in row-major order, is `element(i)`.
    pub fn from_fn<T: Element>(
        shape: impl AsRef<[usize]>,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        let shape = shape.as_ref();
        let mut buffer = Buffer::new::<T::As>(shape::element_count(shape)?)?;
        for (index, slot) in buffer.as_mut_slice::<T::As>().iter_mut().enumerate() {
            *slot = bytemuck::cast(element(index));
        }
        Ok(Array::new(Memory::Host(buffer), shape, T::DTYPE, Device::Cpu).into())
    }

    /// Takes over `elements`, whose bytes are `shape` of `dtype`.
    pub(crate) fn adopting<T: bytemuck::Pod>(
        elements: List<T>,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Self> {
        Ok(Array::new(Memory::Host(elements.into_buffer()?), shape, dtype, Device::Cpu).into())
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(value: T) -> Result<Self> {
        Self::new(&[value], [])
    }

    /// `value` in every element.
    pub fn full(shape: impl AsRef<[usize]>, value: f64, dtype: DType) -> Result<Self> {
        Self::scalar(value)?.to_dtype(dtype)?.broadcast_to(shape)
    }

    /// All zeros.
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        Self::full(shape, 0.0, dtype)
    }

    /// All ones.
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        Self::full(shape, 1.0, dtype)
    }

    /// `value` in this tensor's shape and dtype, on its device.
    pub fn full_like(&self, value: f64) -> Result<Self> {
        Self::scalar(value)?.to_dtype(self.dtype())?.to(self.device())?.broadcast_to(self.shape())
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.array.shape
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.array.len()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.array.dtype
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        self.array.device()
    }

    /// The bytes that the elements take.
    pub fn nbytes(&self) -> usize {
        self.size() * self.dtype().size()
    }

    /// The elements in row-major order, converted to `T` as by [`to_dtype`](Self::to_dtype).
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut elements = zeroed_vec(self.size())?;
        self.copy_to(&mut elements)?;
        Ok(elements)
    }

    /// [`to_vec`](Self::to_vec) into memory of your own, which must be as long.
    pub fn copy_to<T: Element>(&self, elements: &mut [T]) -> Result<()> {
        let (shape, len) = (self.shape(), elements.len());
        ensure!(len == self.size(), Shape, "copy_to: shape {shape:?} does not fill {len} elements");
        if self.dtype().is_float() {
            note_reading();
        }
        let on_host = self.detach().to(Device::Cpu)?.to_dtype(T::DTYPE)?;
        let stored = on_host.array.host::<T::As>();
        Context::default().split(elements, 64, size_of_val(stored) / 64, &|start, elements| {
            elements
                .iter_mut()
                .zip(&stored[start..])
                .for_each(|(element, &own)| *element = T::from_stored(own));
        });
        Ok(())
    }

    /// The only element, converted to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.size() == 1, Shape, "item: shape {:?} is not one element", self.shape());
        Ok(self.to_vec()?[0])
    }
}
