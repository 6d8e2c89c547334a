//! A loop device over an image that has no name, so that nothing else can be on it.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::{Context, Result, ensure};
use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64, loop_config,
    loop_info64,
};

const WAIT_LIMIT: Duration = Duration::from_secs(30);
/// `_IOR('X', 125, u32)`, which ext4 took over from xfs.
const SHUTDOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
/// Write out neither data nor the file system's own journal.
const NO_LOG_FLUSH: u32 = 2;

/// The kernel detaches it and frees the image once it is dropped, however the process ends.
pub(super) struct LoopDevice {
    path: PathBuf,
    device: File,
    image: File,
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Tries again while the error is `EBUSY`.
pub(super) fn once_free<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        match attempt() {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}

impl LoopDevice {
    /// Makes a sparse image of `bytes` on the file system of `dir`, and attaches it.
    pub fn create(dir: &Path, bytes: u64) -> Result<Self> {
        let image = tempfile::tempfile_in(dir)
            .with_context(|| format!("cannot make an image in {}", dir.display()))?;
        image.set_len(bytes)?;
        let control = File::open("/dev/loop-control").context("cannot open /dev/loop-control")?;
        // Another program may take the free device first. Then configuring it fails.
        let attach = || {
            // SAFETY: this request takes no argument.
            let number =
                checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) })?;
            let path = PathBuf::from(format!("/dev/loop{number}"));
            let device = File::options().read(true).write(true).open(&path)?;
            // SAFETY: the structure holds only integers.
            let mut config: loop_config = unsafe { mem::zeroed() };
            config.fd = image.as_raw_fd().cast_unsigned();
            config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32;
            // SAFETY: this request reads a `loop_config`, which outlives the call.
            checked(unsafe {
                libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &raw const config)
            })?;
            Ok((path, device))
        };
        let (path, device) = once_free(attach).context("cannot attach a loop device")?;
        Ok(Self {
            path,
            device,
            image,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps the device attached to this image for as long as it is open, in any process.
    pub fn hold(&self) -> io::Result<File> {
        self.device.try_clone()
    }

    /// A killed process's io_uring keeps its files, and so the file system, for a little longer.
    pub fn wait_until_unmounted(&self) -> Result<()> {
        let claim = || {
            File::options()
                .read(true)
                .custom_flags(libc::O_EXCL)
                .open(&self.path)
        };
        once_free(claim).context("the file system is still in use")?;
        Ok(())
    }

    /// Stops the file system of `dir` dead, and only if it is on this device and this image.
    ///
    /// The proof and the request go through the same descriptors, so no mount can come between.
    pub fn shut_down(&self, dir: &File) -> Result<()> {
        // SAFETY: the structure holds only integers.
        let mut status: loop_info64 = unsafe { mem::zeroed() };
        // SAFETY: this request fills a `loop_info64`, which outlives the call.
        checked(unsafe {
            libc::ioctl(
                self.device.as_raw_fd(),
                LOOP_GET_STATUS64 as _,
                &raw mut status,
            )
        })?;
        let image = self.image.metadata()?;
        let is_ours = dir.metadata()?.dev() == self.device.metadata()?.rdev()
            && (status.lo_device, status.lo_inode) == (image.dev(), image.ino());
        ensure!(
            is_ours,
            "refusing to shut down a file system that is not on our own image"
        );

        let flags = NO_LOG_FLUSH;
        // SAFETY: this request reads a `u32`, which outlives the call.
        checked(unsafe { libc::ioctl(dir.as_raw_fd(), SHUTDOWN, &raw const flags) })
            .context("cannot shut the file system down")?;
        Ok(())
    }
}
