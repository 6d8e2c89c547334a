//! What a figure was measured on.

use std::fmt;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::scratch::nearest_existing;
use crate::units::size;

/// A fact that the system does not give is `None`.
#[derive(Clone, Serialize)]
pub struct Host {
    pub name: Option<String>,
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    /// Those that this process may use.
    pub cores: usize,
    pub memory_bytes: Option<u64>,
    pub file_system: Option<FileSystem>,
    pub device: Option<Device>,
}

#[derive(Clone, Serialize)]
pub struct FileSystem {
    pub kind: String,
    pub options: Vec<String>,
    #[serde(skip)]
    source: PathBuf,
}

#[derive(Clone, Serialize)]
pub struct Device {
    pub name: String,
    /// Or the driver's name, if the device has none.
    pub model: Option<String>,
    pub bytes: Option<u64>,
    /// With `write through`, the kernel sends the device no flushes.
    pub write_cache: Option<String>,
}

impl Host {
    /// The machine, without any storage.
    pub fn machine() -> Self {
        let memory = field("/proc/meminfo", "MemTotal");
        let kibibytes = memory.and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        let release = read("/proc/sys/kernel/osrelease");
        Self {
            name: read("/proc/sys/kernel/hostname"),
            kernel: release.map(|release| format!("Linux {release} {}", std::env::consts::ARCH)),
            cpu: field("/proc/cpuinfo", "model name"),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: kibibytes.map(|count| count << 10),
            file_system: None,
            device: None,
        }
    }

    /// The machine, and the storage under `dir`, which need not exist yet.
    pub fn of(dir: &Path) -> Self {
        let dir = nearest_existing(dir);
        let file_system = FileSystem::under(dir);
        // Btrfs gives its files a device number of its own making, so its source has to tell.
        let source = file_system.as_ref().map(|found| found.source.metadata());
        let numbers = [
            dir.metadata().ok().map(|dir| dir.dev()),
            source.and_then(|source| Some(source.ok()?.rdev())),
        ];
        Self {
            file_system,
            device: numbers.into_iter().flatten().find_map(Device::numbered),
            ..Self::machine()
        }
    }

    /// Says why a sync here makes nothing durable, if that is known to be so.
    pub fn sync_warning(&self) -> Option<String> {
        let FileSystem { kind, options, .. } = self.file_system.as_ref()?;
        let skips_flush = |option: &&String| {
            let value = option.rsplit('=').next();
            matches!(value, Some("nobarrier" | "volatile")) || *option == "barrier=0"
        };
        let is_memory = |name: &&str| ["ram", "zram", "nullb"].iter().any(|p| name.starts_with(p));
        let device = self.device.as_ref().map(|device| device.name.as_str());
        let cause = if ["tmpfs", "ramfs", "devtmpfs", "rootfs"].contains(&kind.as_str()) {
            format!("{kind} keeps its files in memory")
        } else if let Some(option) = options.iter().find(skips_flush) {
            format!("{kind} is mounted with `{option}`, and does not flush the device")
        } else {
            format!("{} is a device in memory", device.filter(is_memory)?)
        };
        Some(format!("a sync means nothing here: {cause}"))
    }

    /// The known facts, each with a label.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let plural = if self.cores == 1 { "" } else { "s" };
        let machine = listed([
            self.cpu.clone(),
            Some(format!("{} core{plural}", self.cores)),
            self.memory_bytes.map(|n| format!("{} of memory", size(n))),
        ]);
        let file_system = (self.file_system.as_ref())
            .map(|found| format!("{} ({})", found.kind, found.options.join(", ")));
        let device = self.device.clone().map(|device| {
            let cache = device.write_cache.map(|mode| format!("cache: {mode}"));
            listed([
                Some(device.name),
                device.model,
                device.bytes.map(size),
                cache,
            ])
        });
        let facts = [
            ("machine", Some(machine)),
            ("kernel", self.kernel.clone()),
            ("file system", file_system),
            ("device", device),
        ];
        let known = |(label, fact): (_, Option<_>)| Some((label, fact?));
        facts.into_iter().filter_map(known).collect()
    }
}

/// One fact a line, each line ended.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = self.facts();
        (facts.iter()).try_for_each(|(label, fact)| writeln!(f, "{label:<12}{fact}"))
    }
}

impl FileSystem {
    fn under(dir: &Path) -> Option<Self> {
        let dir = File::open(dir).ok()?;
        let id = field(format!("/proc/self/fdinfo/{}", dir.as_raw_fd()), "mnt_id")?;
        Self::in_mount_table(&read("/proc/self/mountinfo")?, &id)
    }

    fn in_mount_table(table: &str, id: &str) -> Option<Self> {
        let line = table.lines().find(|l| l.split(' ').next() == Some(id))?;
        let mut fields = line.split_once(" - ")?.1.split(' ');
        let (kind, source, options) = (fields.next()?, fields.next()?, fields.next()?);
        // Paths, such as an overlay's layers, are long and say nothing about speed.
        let options = options.split(',').filter(|option| !option.contains('/'));
        Some(Self {
            kind: kind.to_owned(),
            options: options.map(str::to_owned).collect(),
            source: source.into(),
        })
    }
}

impl Device {
    /// Since the host started, by all its programs.
    pub fn written_bytes(&self) -> Option<u64> {
        let counters = read(format!("/sys/class/block/{}/stat", self.name))?;
        let sectors: u64 = counters.split_whitespace().nth(6)?.parse().ok()?;
        Some(sectors * 512)
    }

    fn numbered(number: u64) -> Option<Self> {
        let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
        let own = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        let disk = match own.join("partition").exists() {
            true => own.parent()?,
            false => &own,
        };
        let name_of = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
        let sectors = read(own.join("size")).and_then(|text| text.parse::<u64>().ok());
        Some(Self {
            name: name_of(&own)?,
            model: read(disk.join("device/model"))
                .or_else(|| read(disk.join("dm/name")))
                .or_else(|| name_of(&disk.join("device/driver").read_link().ok()?)),
            bytes: sectors.map(|count| count * 512),
            write_cache: read(disk.join("queue/write_cache")),
        })
    }
}

fn listed<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

/// From a file of `name: value` lines.
pub fn field(path: impl AsRef<Path>, name: &str) -> Option<String> {
    let text = read(path)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_that_do_not_sync_are_warned_of() {
        let table = "\
            1 0 254:0 / / rw shared:1 - ext4 /dev/vda rw,discard\n\
            10 1 0:27 / /a\\040b rw - tmpfs tmpfs rw,size=4k\n\
            11 1 8:1 / /c rw - ext4 /dev/sda1 rw,nobarrier\n\
            12 1 0:40 / /d rw - overlay overlay rw,upperdir=/u,fsync=volatile\n\
            13 1 0:41 / /e rw - overlay overlay rw,upperdir=/volatile\n\
            14 1 8:2 / /f rw - ext3 /dev/sda2 rw,barrier=0";
        for (id, cause) in [
            ("1", None),
            ("10", Some("tmpfs keeps")),
            ("11", Some("`nobarrier`")),
            ("12", Some("`fsync=volatile`")),
            ("13", None),
            ("14", Some("`barrier=0`")),
        ] {
            let host = Host {
                file_system: Some(FileSystem::in_mount_table(table, id).unwrap()),
                ..Host::machine()
            };
            match (host.sync_warning(), cause) {
                (Some(warning), Some(cause)) => assert!(warning.contains(cause), "{warning}"),
                (warning, cause) => assert_eq!(warning.as_deref(), cause),
            }
        }
    }

    #[test]
    fn a_folder_yet_to_be_made_has_its_parents_storage() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("not/yet");
        assert!(Host::of(&dir).file_system.is_some());
    }
}
