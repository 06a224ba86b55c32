//! Every other way to combine the entries of each row: reductions, products with heads, and
//! products that take an extreme. They share SpMM's schedule.

use cubecl::prelude::*;

use super::schedule::{Cuts, Pass, finish_slot, own_slot, own_vector};
use super::{Product, Structure};
use crate::dense::{Reduction, combine_all, neutral};
use crate::element::{N, Out, Quad, Stored, Wide, convert, convert_all, is_nan};
use crate::kernel::{Grid, Types, Write, launch};
use crate::{Buffer, Kind, Result};

/// The operands and result of a product that took extremes, which say which terms won.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Winners<'a> {
    pub values: &'a Buffer,
    pub x: &'a Buffer,
    pub best: &'a Buffer,
}

impl Winners<'_> {
    pub(super) fn check(
        &self,
        nnz: usize,
        [rows, cols]: [usize; 2],
        width: usize,
        kind: Kind,
    ) -> Result<()> {
        self.values.expect(&[nnz], kind)?;
        self.x.expect(&[cols, width], kind)?;
        self.best.expect(&[rows, width], kind)
    }
}

/// What an entry contributes to its row.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
enum Term {
    /// The entry's own row of `x`.
    Own,
    /// The row of `x` that its column names.
    Gathered,
    /// That, times its value.
    Weighted,
    /// That, where it won.
    Winning,
    /// The same, in the transposed matrix.
    WinningTransposed,
}

impl Structure {
    /// Reduces each row's entries of `x`, which is `[nnz, width]`. A row with none gives 0.
    pub fn reduce_rows(&self, how: Reduction, x: &Buffer, width: usize) -> Result<Buffer> {
        x.expect(&[self.nnz, width], x.kind())?;
        let product = Product { values: x, x, heads: 1, width };
        self.reduce_terms((how, Term::Own), Types::of(x.kind()).across(width), product, None)
    }

    /// Reduces the rows of `x` that each row's columns name, and keeps the result wide.
    pub(crate) fn reduce_gathered(
        &self,
        how: Reduction,
        x: &Buffer,
        width: usize,
    ) -> Result<Buffer> {
        x.expect(&[self.cols, width], x.kind())?;
        let (types, product) =
            (Types::of(x.kind()).across(width), Product { values: x, x, heads: 1, width });
        self.reduce_terms((how, Term::Gathered), types.giving(types.wide), product, None)
    }

    /// A product whose terms are combined by `how`. A row with no entries gives 0.
    pub fn reduce_products(&self, how: Reduction, product: Product) -> Result<Buffer> {
        self.reduce_terms((how, Term::Weighted), product.types(self.nnz, self.cols)?, product, None)
    }

    /// A product of one head that sums only winning terms. If `transposed`, so are this structure
    /// and both sets of values.
    pub fn winning_spmm(
        &self,
        winners: Winners,
        product: Product,
        transposed: bool,
    ) -> Result<Buffer> {
        let (types, width) = (product.types(self.nnz, self.cols)?, product.heads * product.width);
        let (shape, term) = match transposed {
            false => ([self.rows, self.cols], Term::Winning),
            true => ([self.cols, self.rows], Term::WinningTransposed),
        };
        winners.check(self.nnz, shape, width, types.stored)?;
        self.reduce_terms(
            (Reduction::Sum, term),
            Types { vector: 1, ..types },
            product,
            Some(winners),
        )
    }

    /// The callers have checked the sizes of the operands that `term` reads.
    fn reduce_terms(
        &self,
        (how, term): (Reduction, Term),
        types: Types,
        Product { values, x, heads, width }: Product,
        winners: Option<Winners>,
    ) -> Result<Buffer> {
        let rows = if winners.is_some() { self.entry_rows()? } else { &self.columns };
        let won = winners.map_or(Vec::new(), |Winners { values, x, best }| vec![values, x, best]);
        // A sparse product scatters chunk by chunk, and must not depend on where those end.
        let cuts = (term == Term::Gathered).then_some(Cuts::ByLength);
        self.by_slots((how, types), heads * width, (1, cuts), |pass| {
            let Pass { cubes, slots, out, partials, sizes, team, .. } = pass;
            // SAFETY: as for SpMM.
            unsafe {
                launch!(
                    self.gpu(),
                    Grid::cubes(cubes),
                    types,
                    combine_terms(
                        slots,
                        &self.columns,
                        rows,
                        values,
                        x,
                        &won[..],
                        Write(out),
                        Write(partials),
                        &sizes[..],
                        heads
                    ),
                    [team, term, how]
                )
            }
        })
    }
}

/// Whether `entry` won with the element at `in_x`. `won` is the values, the operand and the result.
#[cube]
pub(super) fn has_won(
    won: &Sequence<Array<Stored>>,
    entry: usize,
    in_x: usize,
    in_best: usize,
) -> bool {
    let (value, x) = (won.index(0usize)[entry], won.index(1usize)[in_x]);
    let exact = convert::<Stored, Wide>(value) * convert::<Stored, Wide>(x);
    let term = convert::<Stored, Wide>(convert::<Wide, Stored>(exact));
    term == convert::<Stored, Wide>(won.index(2usize)[in_best]) || is_nan::<Wide>(term)
}

#[cube]
fn combine_terms(
    slots: &Array<Quad<u32>>,
    columns: &Array<u32>,
    rows: &Array<u32>,
    values: &Array<Stored>,
    x: &Array<Vector<Stored, N>>,
    won: &Sequence<Array<Stored>>,
    out: &mut Array<Vector<Out, N>>,
    partials: &mut Array<Vector<Wide, N>>,
    sizes: &Sequence<usize>,
    heads: usize,
    #[comptime] team: usize,
    #[comptime] term: Term,
    #[comptime] how: Reduction,
) {
    let (slot, vectors) = (own_slot(slots, sizes, team), sizes[3]);
    let vector = min(own_vector(sizes, team, 1usize), vectors - 1);
    let head = vector / (vectors / heads);
    let mut total = Array::<Vector<Wide, N>>::new(1usize);
    total[0] = Vector::new(neutral(how));
    for entry in slot[0] as usize..slot[1] as usize {
        let source = if comptime![term == Term::Own] { entry } else { columns[entry] as usize };
        let place = source * vectors + vector;
        let mut next = convert_all::<Stored, Wide, N>(x[place]);
        if comptime![!matches!(term, Term::Own | Term::Gathered)] {
            next *= Vector::new(convert::<Stored, Wide>(values[entry * heads + head]));
        }
        if comptime![matches!(term, Term::Winning | Term::WinningTransposed)] {
            let own = rows[entry] as usize * vectors + vector;
            let counts = if comptime![term == Term::Winning] {
                has_won(won, entry, place, own)
            } else {
                has_won(won, entry, own, place)
            };
            if !counts {
                next = Vector::new(Wide::from_int(0));
            }
        }
        total[0] = combine_all(total[0], next, how);
    }
    finish_slot(slot, &mut total, out, partials, sizes, team, 1usize, how);
}
