//! A validated CSR structure on the device, with the plans that its products cache.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::error::require;
use crate::schedule::Schedule;
use crate::{Buffer, Gpu, Result};

/// Where the entries of a sparse matrix are. Validation here is what lets kernels skip checks.
pub struct Structure {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) nnz: usize,
    pub(crate) columns: Buffer,
    offsets: Vec<u32>,
    entry_rows: OnceLock<Buffer>,
    schedules: Mutex<Vec<(usize, Arc<DeviceSchedule>)>>,
}

/// A [`Schedule`] on the device.
pub(crate) struct DeviceSchedule {
    pub slots: Buffer,
    pub slot_count: usize,
    pub shared_slots: usize,
    pub spills: Buffer,
    pub spill_count: usize,
    pub partial_rows: usize,
}

impl Structure {
    /// Checks CSR `offsets` and `columns` for a matrix of `cols` columns, and uploads them.
    pub fn new(gpu: &'static Gpu, cols: usize, offsets: &[u32], columns: &[u32]) -> Result<Self> {
        let covers = offsets.first() == Some(&0)
            && offsets.last().map(|&end| end as usize) == Some(columns.len());
        require(covers && offsets.is_sorted(), "row offsets must rise from 0 to nnz")?;
        require(columns.iter().all(|&col| (col as usize) < cols), "a column is out of range")?;
        // Kernels step a little past the last entry, and number partial rows after the real ones.
        let fits = columns.len().max(offsets.len()) <= i32::MAX as usize;
        require(fits, "a GPU matrix holds fewer than 2^31 rows and entries")?;
        Ok(Self {
            rows: offsets.len() - 1,
            cols,
            nnz: columns.len(),
            columns: gpu.upload(bytemuck::cast_slice(columns))?,
            offsets: offsets.to_vec(),
            entry_rows: OnceLock::new(),
            schedules: Mutex::default(),
        })
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.columns.gpu()
    }

    /// The row of each entry. Like `columns`, it is padded with zeros to eight entries.
    pub(crate) fn entry_rows(&self) -> Result<&Buffer> {
        if let Some(rows) = self.entry_rows.get() {
            return Ok(rows);
        }
        let mut rows = Vec::with_capacity(self.nnz);
        for (row, &end) in self.offsets[1..].iter().enumerate() {
            rows.resize(end as usize, row as u32);
        }
        let rows = self.gpu().upload(bytemuck::cast_slice(&rows))?;
        Ok(self.entry_rows.get_or_init(|| rows))
    }

    /// The SpMM schedule for pieces of about `piece` entries, built on first use.
    pub(crate) fn schedule(&self, piece: usize) -> Result<Arc<DeviceSchedule>> {
        let mut cached = self.schedules.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, schedule)) = cached.iter().find(|(length, _)| *length == piece) {
            return Ok(schedule.clone());
        }
        // Building takes about this much host memory per row.
        let room = Vec::<[u8; 64]>::new().try_reserve_exact(self.rows);
        require(room.is_ok(), "the host has too little memory to schedule this many rows")?;
        let host = Schedule::new(&self.offsets, piece);
        let schedule = Arc::new(DeviceSchedule {
            slots: self.gpu().upload(bytemuck::cast_slice(&host.slots))?,
            slot_count: host.slots.len(),
            shared_slots: host.shared_slots,
            spills: self.gpu().upload(bytemuck::cast_slice(&host.spills))?,
            spill_count: host.spills.len(),
            partial_rows: host.partial_rows,
        });
        cached.push((piece, schedule.clone()));
        Ok(schedule)
    }
}
