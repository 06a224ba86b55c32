//! Elementwise functions with broadcasting.
//!
//! Operands that are broadcast, or stored as another type, are spelled out a block at a time. So
//! each function is compiled only as one flat loop per [`Number`], and narrow rows vectorize as
//! well as wide ones.

use std::any::TypeId;

use bytemuck::cast_slice_mut;

use super::Strided;
use crate::context::lines;
use crate::{Context, Isa, Number, Scalar};

/// Elements per block: a few of these stay in L1.
const BLOCK: usize = 1024;

/// An operand of [`map`], of any stored type, read as `N`.
pub struct Input<'a, N> {
    period: Option<usize>,
    source: Source<'a, N>,
}

type ReadFn<'a, N> = dyn Fn(Isa, usize, &mut [N]) + Sync + 'a;

enum Source<'a, N> {
    Same(Strided<'a, N>),
    Converted(Box<ReadFn<'a, N>>),
}

impl<'a, N: Number> Input<'a, N> {
    /// The elements of `view`.
    pub fn new<T: Scalar>(view: Strided<'a, T>) -> Self {
        let period = view.period().filter(|&period| period <= BLOCK);
        if TypeId::of::<T>() == TypeId::of::<N>() {
            return Self { period, source: Source::Same(view.cast()) };
        }
        let read = move |isa, start, out: &mut [N]| match view.as_contiguous() {
            Some(data) => convert_run(isa, &data[start..][..out.len()], out),
            None => {
                let mut stored = [T::zeroed(); BLOCK];
                for (start, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
                    view.read(start, &mut stored[..out.len()]);
                    convert_run(isa, &stored[..out.len()], out);
                }
            }
        };
        Self { period, source: Source::Converted(Box::new(read)) }
    }

    fn in_place(&self) -> Option<&'a [N]> {
        match &self.source {
            Source::Same(view) => view.as_contiguous(),
            Source::Converted(_) => None,
        }
    }

    fn read(&self, isa: Isa, start: usize, out: &mut [N]) {
        match &self.source {
            Source::Same(view) => view.read(start, out),
            Source::Converted(read) => read(isa, start, out),
        }
    }
}

type WriteFn<N> = fn(Isa, &[N], &mut [u8]);

/// The destination of [`map`], of any stored type, written from `N`.
pub struct Output<'a, N> {
    bytes: &'a mut [u8],
    element_size: usize,
    convert: Option<WriteFn<N>>,
}

impl<'a, N: Number> Output<'a, N> {
    /// Results go to `out`.
    pub fn new<T: Scalar>(out: &'a mut [T]) -> Self {
        let convert: WriteFn<N> =
            |isa, wide, out| convert_run::<N, T>(isa, wide, cast_slice_mut(out));
        let convert = (TypeId::of::<T>() != TypeId::of::<N>()).then_some(convert);
        Self { bytes: cast_slice_mut(out), element_size: size_of::<T>(), convert }
    }
}

/// Converts each element as [`Scalar::convert`] does.
pub fn convert<T: Scalar, U: Scalar>(cx: &Context, input: &[T], out: &mut [U]) {
    assert_eq!(input.len(), out.len());
    cx.split(out, 64, lines::<T::Wide>(input.len()), &|start, out| {
        convert_run(cx.isa, &input[start..][..out.len()], out);
    });
}

#[inline(never)]
fn convert_run<T: Scalar, U: Scalar>(isa: Isa, input: &[T], out: &mut [U]) {
    isa.vectorize(
        #[inline(always)]
        move || out.iter_mut().zip(input).for_each(|(out, &value)| *out = U::convert(value)),
    );
}

/// `out[i] = f(each input's element i)`. `f` should be `#[inline(always)]`.
///
/// `cost` is how many times dearer `f` is than an addition. Where `f` gives NaN, `exact` is asked
/// instead, so `f` need only cover the usual arguments.
pub fn map<N: Number, const INPUTS: usize>(
    cx: &Context,
    inputs: [Input<N>; INPUTS],
    out: Output<N>,
    cost: usize,
    f: impl Fn([N; INPUTS]) -> N + Sync + Copy,
    exact: Option<fn([N; INPUTS]) -> N>,
) {
    in_blocks(cx, inputs, out, cost, &|inputs, out| {
        assert!(inputs.iter().all(|input| input.len() == out.len()));
        // SAFETY: every input is as long as `out`, and this is called with places in that.
        let arguments =
            move |index: usize| unsafe { inputs.map(|input| *input.get_unchecked(index)) };
        let has_nan = cx.isa.vectorize(
            #[inline(always)]
            || {
                fill(
                    out,
                    #[inline(always)]
                    move |index| f(arguments(index)),
                );
                exact.is_some() && out.iter().fold(false, |found, value| found | value.is_nan())
            },
        );
        if let Some(exact) = exact.filter(|_| has_nan) {
            let missed = out.iter_mut().enumerate().filter(|(_, out)| out.is_nan());
            missed.for_each(|(index, out)| *out = exact(arguments(index)));
        }
    });
}

/// A function of its own, so that the compiler knows that nothing else points into `out`.
#[inline(always)]
fn fill<N>(out: &mut [N], element: impl Fn(usize) -> N) {
    for (index, out) in out.iter_mut().enumerate() {
        *out = element(index);
    }
}

type BlockFn<'a, N, const INPUTS: usize> = dyn Fn([&[N]; INPUTS], &mut [N]) + Sync + 'a;

fn in_blocks<N: Number, const INPUTS: usize>(
    cx: &Context,
    inputs: [Input<N>; INPUTS],
    Output { bytes, element_size, convert }: Output<N>,
    cost: usize,
    apply: &BlockFn<N, INPUTS>,
) {
    // An operand with a short period, such as a bias, is the same in every block of a multiple of
    // that period. Periods are sizes of trailing axes, so the longest is a multiple of the others.
    let period = inputs.iter().filter_map(|input| input.period).max().unwrap_or(1);
    let len = bytes.len() / element_size;
    let (block, unit) = match convert.is_none() && inputs.iter().all(|x| x.in_place().is_some()) {
        true => (len, 64),
        false => [(BLOCK / 16).div_ceil(period) * period * 16; 2].into(),
    };
    cx.split(bytes, unit * element_size, cost * lines::<N>(len), &|first, out| {
        let scratch = |needed: bool| vec![N::ZERO; if needed { block.min(len) } else { 0 }];
        let mut spelled = inputs.each_ref().map(|input| scratch(input.in_place().is_none()));
        let (mut results, first) = (scratch(convert.is_some()), first / element_size);
        for (start, out) in (first..).step_by(block).zip(out.chunks_mut(block * element_size)) {
            let count = out.len() / element_size;
            for (input, spelled) in inputs.iter().zip(&mut spelled) {
                if !spelled.is_empty() && (start == first || input.period.is_none()) {
                    input.read(cx.isa, start, &mut spelled[..count]);
                }
            }
            let slices = std::array::from_fn(|n| match inputs[n].in_place() {
                Some(data) => &data[start..][..count],
                None => &spelled[n][..count],
            });
            match convert {
                None => apply(slices, cast_slice_mut(out)),
                Some(convert) => {
                    apply(slices, &mut results[..count]);
                    convert(cx.isa, &results[..count], out);
                }
            }
        }
    });
}
