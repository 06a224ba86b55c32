//! Applying a formula to each element. Casts, broadcasts and permutations are the empty formula.

use cubecl::prelude::*;

use super::formula::{from_words, words};
use super::{Formula, Value};
use crate::element::{N, Out, Stored, Wide, convert, convert_all};
use crate::error::require;
use crate::kernel::{Argument, Call, Declare, Grid, Types, Write, lane_below};
use crate::{Buffer, Gpu, Kind, Result};

pub(crate) const FORMULA_KERNEL: &str = "apply_formula";

/// A lane takes a quad of elements only where that pays for a kernel four times as long.
const MOST_STEPS_FOR_QUADS: usize = 16;
const FEWEST_FOR_QUADS: usize = 4096;

/// A buffer read through a stride for each axis of the result.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Strided<'a> {
    pub buffer: &'a Buffer,
    pub strides: &'a [usize],
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Access {
    InOrder,
    Single,
    Strided,
}

/// The fewest axes that the inputs can be read along, innermost first: a size, and each one's stride.
fn merged(shape: &[usize], inputs: &[Strided]) -> Vec<(usize, Vec<usize>)> {
    let mut axes: Vec<(usize, Vec<usize>)> = Vec::new();
    for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] != 1) {
        let strides = inputs.iter().map(|input| input.strides[axis]);
        match axes.last_mut() {
            Some((size, inner)) if strides.clone().eq(inner.iter().map(|step| step * *size)) => {
                *size *= shape[axis];
            }
            _ => axes.push((shape[axis], strides.collect())),
        }
    }
    axes
}

impl Gpu {
    /// `formula` of the `inputs` at each element of `shape`, computed in the first of `kinds` and
    /// stored as the second.
    pub fn map(
        &'static self,
        (formula, parameters): (&Formula, &[f64]),
        inputs: &[Strided],
        shape: &[usize],
        [wide, kind]: [Kind; 2],
    ) -> Result<Buffer> {
        let out = self.allocate(shape, kind)?;
        let count = out.len();
        if count == 0 {
            return Ok(out);
        }
        for Strided { buffer, strides } in inputs {
            let steps =
                shape.iter().zip(*strides).map(|(size, step)| step.saturating_mul(size - 1));
            let fits =
                strides.len() == shape.len() && steps.fold(0, usize::saturating_add) < buffer.len();
            require(fits, "strides lead past an operand's end")?;
        }
        let mut axes = merged(shape, inputs);
        let access = |input: usize| match &axes[..] {
            [] => Access::InOrder,
            _ if axes.iter().all(|axis| axis.1[input] == 0) => Access::Single,
            _ => {
                let mut steps =
                    axes.iter().scan(1, |step, axis| Some(std::mem::replace(step, *step * axis.0)));
                let in_order = axes.iter().all(|axis| steps.next() == Some(axis.1[input]));
                if in_order { Access::InOrder } else { Access::Strided }
            }
        };
        let forms: Vec<_> =
            (0..inputs.len()).map(|n| (inputs[n].buffer.kind(), access(n))).collect();
        // Even ranks only, so that there are fewer kernels.
        let is_strided = forms.iter().any(|form| form.1 == Access::Strided);
        let rank = if is_strided { axes.len().next_multiple_of(2) } else { 0 };
        axes.resize(rank, (1, vec![0; inputs.len()]));
        let sizes: Vec<usize> = axes.iter().map(|axis| axis.0).collect();
        let strides: Vec<Vec<usize>> =
            (0..inputs.len()).map(|n| axes.iter().map(|axis| axis.1[n]).collect()).collect();
        let parameters: Vec<_> = parameters.iter().map(|&number| words(number, wide)).collect();

        let in_quads = count >= FEWEST_FOR_QUADS && formula.steps.len() <= MOST_STEPS_FOR_QUADS;
        let vector = if in_quads { 4 } else { 1 };
        let mut call =
            Call::new(self, FORMULA_KERNEL, Types { stored: kind, wide, out: kind, vector });
        call.specialize((formula, &forms, parameters.len()));
        count.bind(&mut call);
        (&sizes[..]).bind(&mut call);
        parameters.iter().flatten().for_each(|word| word.bind(&mut call));
        for (input, strides) in inputs.iter().zip(&strides) {
            input.buffer.bind(&mut call);
            (&strides[..]).bind(&mut call);
        }
        Write(&out).bind(&mut call);

        let expand = |scope: &mut Scope, builder: &mut KernelBuilder| {
            let (count, sizes) = (count.declare(builder), (&sizes[..]).declare(builder));
            let lane = lane_of::expand(scope, count.clone());
            let parameter = |[low, high]: &[usize; 2]| {
                from_words::expand(scope, low.declare(builder), high.declare(builder))
            };
            let parameters: Vec<_> = parameters.iter().map(parameter).collect();
            let mut loaded = Vec::new();
            for ((input, strides), (kind, access)) in inputs.iter().zip(&strides).zip(&forms) {
                scope.register_type::<Stored>(kind.storage());
                let strides = (&strides[..]).declare(builder);
                loaded.push(match access {
                    Access::InOrder => {
                        load::expand(scope, input.buffer.declare(builder), lane.clone())
                    }
                    _ => {
                        let (source, moves) =
                            (input.buffer.declare(builder), *access == Access::Strided);
                        pick::expand(
                            scope,
                            source,
                            lane.clone(),
                            count.clone(),
                            sizes.clone(),
                            strides,
                            moves,
                        )
                    }
                });
            }
            let mut results = Sequence::__expand_new(scope);
            for place in 0..vector {
                let elements: Vec<_> =
                    loaded.iter().map(|x| element::expand(scope, x.clone(), place)).collect();
                let result = formula.expand(scope, &elements, &parameters);
                results.__expand_push_method(scope, result);
            }
            store::expand(scope, Write(&out).declare(builder), lane, results);
        };
        // SAFETY: every input's last element was checked above, and quads end in the padding.
        unsafe { call.run(Grid::lanes(count.div_ceil(vector)), &expand)? };
        Ok(out)
    }

    pub(crate) fn zeros(&'static self, shape: &[usize], kind: Kind) -> Result<Buffer> {
        self.map((&Formula::just(Value::Constant(0)), &[]), &[], shape, [Kind::I32, kind])
    }
}

impl Buffer {
    /// The elements at each place of `shape`, found through `strides`.
    pub fn restrided(&self, shape: &[usize], strides: &[usize]) -> Result<Buffer> {
        self.copied(shape, strides, self.kind())
    }

    /// The elements as `kind`.
    pub fn converted(&self, kind: Kind) -> Result<Buffer> {
        self.copied(&[self.len()], &[1], kind)
    }

    pub(crate) fn into_kind(self, kind: Kind) -> Result<Buffer> {
        if kind == self.kind() { Ok(self) } else { self.converted(kind) }
    }

    fn copied(&self, shape: &[usize], strides: &[usize], kind: Kind) -> Result<Buffer> {
        let (input, formula) = (Strided { buffer: self, strides }, Formula::just(Value::Input(0)));
        self.gpu().map((&formula, &[]), &[input], shape, [self.kind(), kind])
    }
}

#[cube]
fn lane_of(count: usize) -> usize {
    lane_below((count - 1) / N::value() + 1)
}

#[cube]
fn load(source: &Array<Vector<Stored, N>>, lane: usize) -> Vector<Wide, N> {
    convert_all::<Stored, Wide, N>(source[lane])
}

/// Places past the end repeat the last.
#[cube]
fn pick(
    source: &Array<Stored>,
    lane: usize,
    count: usize,
    sizes: &Sequence<usize>,
    strides: &Sequence<usize>,
    #[comptime] moves: bool,
) -> Vector<Wide, N> {
    let mut picked = Vector::<Wide, N>::new(Wide::from_int(0));
    #[unroll]
    for place in 0..N::value() {
        let (mut rest, mut offset) = (min(lane * N::value() + place, count - 1), 0usize);
        if moves {
            #[unroll]
            for axis in 0..sizes.len() {
                offset += rest % sizes[axis] * strides[axis];
                rest /= sizes[axis];
            }
        }
        picked[place] = convert::<Stored, Wide>(source[offset]);
    }
    picked
}

#[cube]
fn element(all: Vector<Wide, N>, #[comptime] place: usize) -> Wide {
    all[place]
}

#[cube]
fn store(out: &mut Array<Vector<Out, N>>, lane: usize, results: &Sequence<Wide>) {
    let mut stored = Vector::<Out, N>::new(Out::from_int(0));
    #[unroll]
    for place in 0..N::value() {
        stored[place] = convert::<Wide, Out>(results[place]);
    }
    out[lane] = stored;
}
