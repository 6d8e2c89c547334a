//! Reads that go to the device, and leave the page cache as it is.

use std::fs::File;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, pread, retry_on_intr};

use crate::fs::{AlignedBuffer, BLOCK};

/// Has reads of `file` bypass the page cache. Returns whether its file system allows that.
pub(super) fn bypass_cache(file: &File) -> bool {
    let flags = fcntl_getfl(file);
    (flags.and_then(|flags| fcntl_setfl(file, flags | OFlags::DIRECT))).is_ok()
}

/// Goes back to the page cache. Some file systems accept `O_DIRECT`, and refuse it only at a read or
/// a write, with `EINVAL` and before any byte has moved.
pub(super) fn use_cache(file: &File) -> rustix::io::Result<()> {
    fcntl_setfl(file, fcntl_getfl(file)? - OFlags::DIRECT)
}

/// Reads the whole blocks around the bytes that are wanted.
pub(super) fn read_at(file: &File, buffer: &mut [u8], position: u64) -> std::io::Result<usize> {
    let skipped = (position % BLOCK as u64) as usize;
    let mut blocks = AlignedBuffer::new((skipped + buffer.len()).next_multiple_of(BLOCK))?;
    let mut read = || retry_on_intr(|| pread(file, &mut blocks[..], position - skipped as u64));
    let read = match read() {
        Err(Errno::INVAL) => {
            use_cache(file)?;
            read()
        }
        read => read,
    };
    let len = read?.saturating_sub(skipped).min(buffer.len());
    buffer[..len].copy_from_slice(&blocks[skipped..][..len]);
    Ok(len)
}
