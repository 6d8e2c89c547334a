//! A file system of our own making, whose power can be cut.
//!
//! Its mount is attached to no directory and held only by a descriptor. So it never shows among
//! the host's mounts, and is gone when this process is.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_string, fsmount,
    fsopen,
};

use super::loop_device::{LoopDevice, once_free};

/// xfs takes no less than 300 MB.
const IMAGE_BYTES: u64 = 512 << 20;

/// A file system that can be shut down on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FileSystem {
    /// Needs mkfs.ext4, from e2fsprogs
    Ext4,
    /// Needs mkfs.xfs, from xfsprogs
    Xfs,
}

impl FileSystem {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }

    fn format(self, device: &LoopDevice) -> Result<()> {
        let program = format!("mkfs.{}", self.name());
        let mut mkfs = Command::new(&program);
        // If this process is killed, the device must not pass to another while mkfs has yet to open it.
        let output = mkfs
            .arg("-q")
            .arg(device.path())
            .stdin(device.hold()?)
            .output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            complaint.trim()
        );
        Ok(())
    }

    /// Returns its root directory.
    fn mount(self, device: &Path) -> rustix::io::Result<File> {
        let context = fsopen(self.name(), FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&context, "source", device)?;
        fsconfig_create(&context)?;
        let mount = fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::empty(),
        )?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        openat(mount, ".", flags, Mode::empty()).map(File::from)
    }
}

pub(super) struct Volume {
    /// `None` while it is not mounted.
    root: Option<File>,
    device: LoopDevice,
    file_system: FileSystem,
}

impl Volume {
    /// Makes and mounts a new file system, whose image takes space on that of `dir`.
    pub fn create(file_system: FileSystem, dir: &Path) -> Result<Self> {
        let device = LoopDevice::create(dir, IMAGE_BYTES)?;
        file_system.format(&device)?;
        let mut volume = Self {
            root: None,
            device,
            file_system,
        };
        volume.remount()?;
        Ok(volume)
    }

    pub fn file_system(&self) -> FileSystem {
        self.file_system
    }

    fn root(&self) -> Result<&File> {
        self.root.as_ref().context("the image is not mounted")
    }

    /// Where this process and its children find it, until it is mounted again.
    pub fn path(&self) -> Result<PathBuf> {
        Ok(format!("/proc/{}/fd/{}", process::id(), self.root()?.as_raw_fd()).into())
    }

    /// Whatever has not reached the device never will.
    pub fn cut_power(&self) -> Result<()> {
        self.device.shut_down(self.root()?)
    }

    /// Forgets the cache, and has the file system recover. No file of it may be open.
    pub fn remount(&mut self) -> Result<()> {
        self.root = None;
        self.device.wait_until_unmounted()?;
        // A child that another thread is starting may hold that wait's claim until it has run `exec`.
        let root = once_free(|| Ok(self.file_system.mount(self.device.path())?));
        self.root =
            Some(root.with_context(|| format!("cannot mount {}", self.file_system.name()))?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn volume(file_system: FileSystem) -> Volume {
        Volume::create(file_system, &std::env::temp_dir()).unwrap()
    }

    #[test]
    #[ignore = "needs root, e2fsprogs and xfsprogs"]
    fn a_cut_keeps_what_was_synced_and_loses_the_rest() {
        for mut volume in [FileSystem::Ext4, FileSystem::Xfs].map(volume) {
            let root = volume.path().unwrap();
            fs::write(root.join("synced"), "kept").unwrap();
            for path in [root.join("synced"), root.clone()] {
                File::open(path).unwrap().sync_all().unwrap();
            }
            fs::write(root.join("unsynced"), "lost").unwrap();
            volume.cut_power().unwrap();
            volume.remount().unwrap();

            let read = |name| fs::read(volume.path().unwrap().join(name)).unwrap_or_default();
            assert_eq!(read("synced"), b"kept");
            assert_eq!(read("unsynced"), b"");
        }
    }

    #[test]
    #[ignore = "needs root and e2fsprogs"]
    fn the_file_system_of_another_device_is_not_shut_down() {
        let [ours, other] = [FileSystem::Ext4; 2].map(volume);
        let refusal = ours.device.shut_down(other.root().unwrap()).unwrap_err();
        assert!(refusal.to_string().starts_with("refusing"), "{refusal}");
        fs::write(other.path().unwrap().join("still-works"), "yes").unwrap();
    }
}
