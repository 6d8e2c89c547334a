//! A small file system on an image of the test's own, which can fill, hang or turn read-only.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate};
use tempfile::TempDir;

use super::run;

const BYTES: u64 = 128 << 20;

/// Dropping it thaws and unmounts it, which frees its loop device.
pub struct Volume {
    mount_point: PathBuf,
    home: TempDir,
}

impl Volume {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let (image, mount_point) = (home.path().join("image"), home.path().join("mounted"));
        File::create(&image).unwrap().set_len(BYTES).unwrap();
        fs::create_dir(&mount_point).unwrap();
        run(Command::new("mkfs.ext4")
            .args(["-q", "-b4096", "-m0"])
            .arg(&image));
        let options = ["-o", "loop,errors=remount-ro"];
        run(Command::new("mount")
            .args(options)
            .args([&image, &mount_point]));
        Self { mount_point, home }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.mount_point.join("data")
    }

    /// Takes all the space that is free.
    pub fn fill(&self) {
        let mut ballast = File::options();
        let ballast = ballast.create(true).append(true).open(self.ballast());
        let mut ballast = ballast.unwrap();
        let len = |file: &File| file.metadata().unwrap().len();
        while fallocate(&ballast, FallocateFlags::empty(), len(&ballast), 1 << 20).is_ok() {}
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }

    pub fn free(&self) {
        fs::remove_file(self.ballast()).unwrap();
    }

    /// Every write hangs until [`thaw`](Self::thaw).
    pub fn freeze(&self) {
        run(&mut self.command("fsfreeze", &["--freeze"]));
    }

    /// It need not be frozen.
    pub fn thaw(&self) {
        let _ = self.command("fsfreeze", &["--unfreeze"]).output();
    }

    /// Has ext4 do what it does after an error of the device.
    pub fn make_read_only(&self) {
        run(&mut self.command("mount", &["-o", "remount,abort"]));
    }

    fn ballast(&self) -> PathBuf {
        self.mount_point.join("ballast")
    }

    /// Never on the file system around it, which `fsfreeze` would take just as well.
    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let device = |path| fs::metadata(path).unwrap().dev();
        assert_ne!(device(&*self.mount_point), device(self.home.path()));
        let mut command = Command::new(program);
        command.args(arguments).arg(&self.mount_point);
        command
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.thaw();
        // Lazily, as a killed process's io_uring keeps its files for a little longer.
        let _ = self.command("umount", &["--lazy"]).status();
    }
}
