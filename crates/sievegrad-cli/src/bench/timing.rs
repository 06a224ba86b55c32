//! Timing calls that may only queue their work.

use std::time::{Duration, Instant};

use sievegrad::{Device, Result};

use crate::median;

/// Each operation repeats for this long, and at least three times.
const DURATION: Duration = Duration::from_millis(200);

/// Calls go back to back for about this many milliseconds, so that the wait after them counts little.
const SAMPLE: f64 = 2.0;

pub struct Times {
    pub first: f64,
    pub median: f64,
}

/// In milliseconds.
pub fn time(device: Device, call: &dyn Fn() -> Result<()>) -> Result<Times> {
    let sample = |calls: usize| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        device.synchronize().map(|()| start.elapsed().as_secs_f64() * 1e3 / calls as f64)
    };
    device.synchronize()?;
    let (first, begun, mut times) = (sample(1)?, Instant::now(), vec![sample(1)?]);
    while times.len() < 3 || begun.elapsed() < DURATION {
        times.push(sample(((SAMPLE / times[times.len() - 1]) as usize).clamp(1, 1000))?);
    }
    Ok(Times { first, median: median(times) })
}
