//! Rings for syncing, one for each thread that is syncing at the moment.

use std::io;

use parking_lot::Mutex;

use super::file::RealFile;
use super::ring::Ring;

/// How many syncs are in the kernel's hands at once.
const WAVE: u32 = 256;
/// The kernel runs this many at once on any machine.
const WORKERS_MIN: usize = 4;
/// Each ring holds a descriptor and locked memory, so a burst of threads must not leave many.
const IDLE_MAX: usize = 4;

pub(super) struct RingPool {
    idle: Mutex<Vec<Ring>>,
}

impl RingPool {
    pub fn new() -> io::Result<Self> {
        let mut ring = Ring::new(WAVE)?;
        ring.probe()?;
        Ok(Self {
            idle: Mutex::new(vec![ring]),
        })
    }

    /// Gives results for the first of `files`: for all, unless the kernel is short of rings or
    /// refuses one. The others have not been touched.
    pub fn sync(&self, files: &[&RealFile]) -> Vec<io::Result<()>> {
        let mut results = Vec::with_capacity(files.len());
        let idle = self.idle.lock().pop();
        let Some(mut ring) = idle.or_else(|| Ring::new_or_warn(WAVE)) else {
            return results;
        };
        for wave in files.chunks(WAVE as usize) {
            if wave.len() > WORKERS_MIN {
                ring.widen(wave.len() as u32);
            }
            results.extend(ring.sync(wave));
            if ring.is_retired() {
                return results;
            }
        }
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_MAX {
            idle.push(ring);
        }
        results
    }
}
