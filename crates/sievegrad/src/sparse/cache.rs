//! Analysis of two patterns together, such as their union or their product's pattern. It is kept
//! until either is dropped, or until newer results need the room.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use crate::Result;

const MOST_PLANS: usize = 256;

static LIMIT: AtomicUsize = AtomicUsize::new(1 << 30);

/// Least recently used first.
static PLANS: Mutex<Plans> = Mutex::new(Vec::new());

/// A result that is worth keeping. It must not own either pattern, or they would never go.
pub(crate) trait Plan: Any + Send + Sync {
    fn bytes_held(&self) -> usize;
}

/// Names one list of entries for as long as that lives.
pub(crate) struct Identity {
    id: u64,
    has_plans: AtomicBool,
}

impl Identity {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), has_plans: AtomicBool::new(false) }
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        if *self.has_plans.get_mut() {
            evict(|plans| plans.extract_if(.., |(ids, _)| ids.contains(&self.id)).collect());
        }
    }
}

type Plans = Vec<([u64; 2], Arc<dyn Plan>)>;

/// It gives up in the end, because a lock that is held at a fork stays held.
fn locked() -> Option<MutexGuard<'static, Plans>> {
    (0..1000).find_map(|_| match PLANS.try_lock() {
        Ok(plans) => Some(plans),
        Err(TryLockError::Poisoned(plans)) => Some(plans.into_inner()),
        Err(TryLockError::WouldBlock) => {
            std::thread::yield_now();
            None
        }
    })
}

/// Drops what `choose` takes out, after unlocking: a plan's own patterns may have plans.
fn evict(choose: impl FnOnce(&mut Plans) -> Plans) {
    let evicted = locked().map(|mut plans| choose(&mut plans));
    drop(evicted);
}

fn over_the_limit(plans: &mut Plans) -> Plans {
    let (mut room, mut count) = (LIMIT.load(Relaxed), 0);
    plans.reverse();
    let mut fits = |plan: &dyn Plan| {
        let bytes = plan.bytes_held().max(1);
        let fits = bytes <= room && count < MOST_PLANS;
        (room, count) = if fits { (room - bytes, count + 1) } else { (room, count) };
        fits
    };
    let evicted = plans.extract_if(.., |(_, plan)| !fits(&**plan)).collect();
    plans.reverse();
    evicted
}

/// The plan of this type for the two, which `build` makes if it is not kept.
pub(crate) fn for_pair<P: Plan>(
    pair: [&Identity; 2],
    build: impl FnOnce() -> Result<P>,
) -> Result<Arc<P>> {
    let ids = pair.map(|identity| identity.id);
    if let Some(mut plans) = locked()
        && let Some(at) =
            plans.iter().rposition(|(own, plan)| *own == ids && (&**plan as &dyn Any).is::<P>())
    {
        plans[at..].rotate_left(1);
        let plan: Arc<dyn Any + Send + Sync> = plans[plans.len() - 1].1.clone();
        // Plans grow, as their patterns gain transposes and maps.
        let evicted = over_the_limit(&mut plans);
        drop((plans, evicted));
        return Ok(plan.downcast().expect("its type was just tested"));
    }
    let plan = Arc::new(build()?);
    pair.iter().for_each(|identity| identity.has_plans.store(true, Relaxed));
    evict(|plans| {
        plans.push((ids, plan.clone()));
        over_the_limit(plans)
    });
    Ok(plan)
}

/// The bytes of the patterns of sums and products that are kept for their operands' next use.
pub fn cache_nbytes() -> usize {
    evict(over_the_limit);
    locked().map_or(0, |plans| plans.iter().map(|(_, plan)| plan.bytes_held()).sum())
}

/// Sets the bound on [`cache_nbytes`], which is 1 GiB at first, and returns what it was. 0 empties
/// the cache and keeps it so.
pub fn set_cache_limit(bytes: usize) -> usize {
    let before = LIMIT.swap(bytes, Relaxed);
    evict(over_the_limit);
    before
}
