//! How two patterns of one shape overlap.

use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Context, List, Structure, union};

use super::build::arranged_pattern;
use super::cache::{Plan, for_pair};
use super::coordinates::{Keys, borrowed, end_to_end, picked};
use super::pattern::Kind;
use super::{Format, Pattern, cached};
use crate::ops::IndexMap;
use crate::{Device, Result};

/// A row-major pattern, and two maps between its entries and each operand's.
pub(crate) struct Overlap {
    pub pattern: Pattern,
    pub maps: [Arc<IndexMap>; 2],
}

pub(crate) struct Merge {
    /// The maps give the place here of each operand's entries.
    pub union: Overlap,
    intersection: OnceLock<Overlap>,
}

impl Overlap {
    fn bytes_held(&self) -> usize {
        let tags = self.maps[0].marks.as_ref().map_or(0, |(tags, _)| tags.len());
        tags + (self.pattern.held() + self.maps[0].held() + self.maps[1].held()).total()
    }
}

impl Plan for Merge {
    fn bytes_held(&self) -> usize {
        self.union.bytes_held() + self.intersection.get().map_or(0, Overlap::bytes_held)
    }
}

impl Merge {
    /// For two row-major patterns of one shape, whose values are on `device`.
    pub fn of(both: [&Pattern; 2], device: Device) -> Result<Arc<Self>> {
        for_pair(both.map(Pattern::identity), || {
            Ok(Self { union: unite(both, device)?, intersection: OnceLock::new() })
        })
    }

    /// The entries that both have. The maps give the number of each in either operand.
    pub fn intersection(&self) -> Result<&Overlap> {
        cached(&self.intersection, || {
            let Overlap { pattern, maps } = &self.union;
            let (lens, [ours, theirs]) =
                (maps.each_ref().map(|map| map.len()), [maps[0].rows()?, maps[1].rows()?]);
            let count = lens[0] + lens[1] - pattern.nnz();
            let mut lists = [List::new(count)?, List::new(count)?, List::new(count)?];
            let ([in_ours, in_theirs, in_union], mut at, mut len) =
                (lists.each_mut().map(|list| &mut list[..]), [0, 0], 0);
            while len < count {
                let places = [ours.get(at[0]), theirs.get(at[1])];
                (in_ours[len], in_theirs[len], in_union[len]) =
                    (at[0] as u32, at[1] as u32, places[0] as u32);
                len += usize::from(places[0] == places[1]);
                at = [
                    at[0] + usize::from(places[0] <= places[1]),
                    at[1] + usize::from(places[1] <= places[0]),
                ];
            }
            let [in_ours, in_theirs, in_union] = lists;
            let coordinates =
                pattern.coordinates()?.into_iter().map(|list| picked(list, &in_union));
            let (pattern, _) = arranged_pattern(
                pattern.shape(),
                coordinates.collect::<Result<_>>()?,
                Format::Coo,
            )?;
            Ok(Overlap {
                pattern,
                maps: [
                    IndexMap::ascending(in_ours, lens[0]),
                    IndexMap::ascending(in_theirs, lens[1]),
                ],
            })
        })
    }
}

fn unite([a, b]: [&Pattern; 2], device: Device) -> Result<Overlap> {
    if let (Kind::Listed(ours), Kind::Listed(theirs), Some(gpu)) =
        (&a.kind, &b.kind, device.resident()?)
    {
        let (layout, maps) = gpu.union([ours.layout(), theirs.layout()])?;
        return Ok(Overlap { pattern: Pattern::listing(layout, Format::Csr), maps });
    }
    let len = a.nnz() + b.nnz();
    if let (Kind::Listed(ours), Kind::Listed(theirs)) = (&a.kind, &b.kind)
        && !Structure::dwarfs(a.shape()[0], len)
    {
        let merged = union(&Context::default(), [ours.structure()?, theirs.structure()?])?;
        let (tags, [ours, theirs]) = (Arc::new(merged.tags), merged.places);
        let maps = [IndexMap::marked(ours, &tags, 1), IndexMap::marked(theirs, &tags, 2)];
        return Ok(Overlap { pattern: Pattern::listing(merged.structure, Format::Csr), maps });
    }
    let lists = end_to_end(&a.coordinates()?, &b.coordinates()?)?;
    let ranks = Keys::ranks(a.shape(), &borrowed(&lists), len)?;
    let unique = lists.iter().map(|list| ranks.representatives(list)).collect::<Result<_>>()?;
    let (ours, theirs) = ranks.keys.split_at(a.nnz());
    let maps = [List::joined(&[ours])?, List::joined(&[theirs])?]
        .map(|places| IndexMap::ascending(places, ranks.bound));
    Ok(Overlap { pattern: arranged_pattern(a.shape(), unique, Format::Coo)?.0, maps })
}
