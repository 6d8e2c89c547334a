//! Bounds the mappings of all engines in the process.
//!
//! The kernel's limits are shared with the heap and with threads' stacks, and an allocation that
//! meets one of them aborts the process. So mappings stop well short.

use std::sync::LazyLock;
use std::{fs, io};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

const DEFAULT_MAX_MAP_COUNT: u64 = 65_530;

static IN_USE: Mutex<Usage> = Mutex::new(Usage { count: 0, bytes: 0 });
static MAX_MAP_COUNT: LazyLock<u64> = LazyLock::new(|| {
    let text = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(DEFAULT_MAX_MAP_COUNT)
});

#[derive(Clone, Copy)]
struct Usage {
    count: u64,
    bytes: u64,
}

/// One mapping's share, which is given back when this is dropped.
pub(super) struct Permit<'a> {
    in_use: &'a Mutex<Usage>,
    bytes: u64,
}

impl<'a> Permit<'a> {
    /// Mappings may take half of the kernel's count, and a quarter of a limited address space.
    pub fn for_process(bytes: u64) -> io::Result<Self> {
        let address_space = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
        let limit = Usage {
            count: *MAX_MAP_COUNT / 2,
            bytes: address_space / 4,
        };
        Self::within(&IN_USE, limit, bytes)
    }

    fn within(in_use: &'a Mutex<Usage>, limit: Usage, bytes: u64) -> io::Result<Self> {
        let mut usage = in_use.lock();
        if usage.count >= limit.count || bytes > limit.bytes.saturating_sub(usage.bytes) {
            let Usage { count, bytes } = *usage;
            let lack = format!("the process is at its cap, with {count} mappings of {bytes} bytes");
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, lack));
        }
        usage.count += 1;
        usage.bytes += bytes;
        Ok(Self { in_use, bytes })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut usage = self.in_use.lock();
        usage.count -= 1;
        usage.bytes -= self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_limits_hold_until_a_permit_is_dropped() {
        let in_use = Mutex::new(Usage { count: 0, bytes: 0 });
        let (count, bytes) = (2, 100);
        let take = |wanted| Permit::within(&in_use, Usage { count, bytes }, wanted);
        let first = take(60).unwrap();
        assert!(take(41).is_err());
        let _second = take(1).unwrap();
        assert!(take(1).is_err());
        drop(first);
        assert!(take(99).is_ok());
    }
}
