//! The two copies of the manifest on disk.
//!
//! A copy is a header sector and a body: a snapshot followed by changes. The header holds the
//! body's length and checksum, so a copy is wholly valid or wholly bad. Only one copy is written
//! at a time, so a crash can spoil only one.
//!
//! Opening writes both copies anew, so that is all it takes to upgrade an older format. Until one
//! of them is whole in the new format, the other is whole in the old.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use super::changes::{LOG_REMOVED, ManifestImage, UnknownFields, push_change, push_volume};
use super::delta::RecordedLog;
use super::meta::VolumeMeta;
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::schema::MANIFEST_FILES;
use crate::fs::{Access, Disk, File, SECTOR, if_present};
use crate::ids::LogId;
use crate::log::meta::LogMeta;

const FORMAT_VERSION: u32 = 2;
const MAGIC: &[u8; 8] = b"STRNDLNE";
const BODY_START: u64 = SECTOR as u64;
/// Room kept beyond twice the snapshot, so that the manifest can change on a full disk.
const SPARE_BYTES: u64 = 32 << 10;
const PIECE_BYTES: u64 = 1 << 20;

/// What the two copies in a directory hold.
pub(crate) struct Copies {
    newest: Option<ValidCopy>,
    /// What is wrong with the others.
    pub damage: Vec<Damage>,
}

struct ValidCopy {
    slot: usize,
    header: Header,
    image: ManifestImage,
}

#[derive(Clone, Copy, Default)]
struct Header {
    sequence: u64,
    body_len: u64,
    body_crc: u32,
}

impl Header {
    fn followed_by(self, changes: &[u8]) -> Self {
        Self {
            sequence: self.sequence + 1,
            body_len: self.body_len + changes.len() as u64,
            body_crc: crc32c::crc32c_append(self.body_crc, changes),
        }
    }

    fn starting_anew(self, snapshot: &[u8]) -> Self {
        let emptied = Self {
            sequence: self.sequence,
            ..Self::default()
        };
        emptied.followed_by(snapshot)
    }

    fn encode(self) -> Vec<u8> {
        let mut sector = MAGIC.to_vec();
        sector.put_u32(FORMAT_VERSION);
        sector.put_u64(self.sequence);
        sector.put_u64(self.body_len);
        sector.put_u32(self.body_crc);
        sector.resize(SECTOR - 4, 0);
        sector.put_u32(crc32c::crc32c(&sector));
        sector
    }

    /// Returns the format version too. That, the magic and the final checksum keep their places
    /// in every version.
    fn read(file: &File) -> Result<(u32, Self)> {
        let sector = file.read(0..BODY_START)?;
        let (covered, mut crc) = sector.split_at(SECTOR - 4);
        let fields = covered.strip_prefix(MAGIC);
        let Some(mut fields) = fields.filter(|_| crc32c::crc32c(covered) == crc.get_u32()) else {
            return Err(Damage::new(file.path(), 0u64, Flaw::Checksum).into());
        };
        let found = fields.get_u32();
        if found > FORMAT_VERSION {
            let path = file.path().to_owned();
            return Err(Error::NewerFormat {
                path,
                found,
                supported: FORMAT_VERSION,
            });
        }
        let (sequence, body_len) = (fields.get_u64(), fields.get_u64());
        let header = Self {
            sequence: sequence.min(1 << 62),
            body_len,
            body_crc: fields.get_u32(),
        };
        Ok((found, header))
    }
}

fn read_copy(disk: &Disk, root: &Path, slot: usize) -> Result<ValidCopy> {
    let path = root.join(MANIFEST_FILES[slot]);
    let damage = |position: u64, flaw| Error::from(Damage::new(&path, position, flaw));
    let file = if_present(disk.open(&path, Access::Read))?;
    let file = file.ok_or_else(|| damage(0, Flaw::Missing))?;
    let ((version, header), len) = (Header::read(&file)?, file.len()?);
    if header.body_len > len.saturating_sub(BODY_START) {
        return Err(damage(len, Flaw::Missing));
    }
    let body = file.read(BODY_START..BODY_START + header.body_len)?;
    let decode = match version {
        FORMAT_VERSION => ManifestImage::decode,
        _ => ManifestImage::decode_v1,
    };
    let image = (crc32c::crc32c(&body) == header.body_crc)
        .then(|| decode(&body))
        .flatten();
    let image = image.ok_or_else(|| damage(BODY_START, Flaw::Checksum))?;
    Ok(ValidCopy {
        slot,
        header,
        image,
    })
}

/// A copy with an unreadable block, even past its body, would fail a later commit.
fn open_if_readable(disk: &Disk, path: &Path) -> Result<Option<File>> {
    let Some(file) = if_present(disk.open(path, Access::Write))? else {
        return Ok(None);
    };
    let len = file.len()?;
    let mut starts = (0..len).step_by(PIECE_BYTES as usize);
    let read =
        starts.try_for_each(|start| file.read(start..len.min(start + PIECE_BYTES)).map(drop));
    Ok(Error::damage_in(read)?.is_none().then_some(file))
}

impl Copies {
    /// Reads both copies and changes nothing. Fails if neither is valid and one is unreadable.
    pub fn read(disk: &Disk, root: &Path) -> Result<Self> {
        let mut copies = Self {
            newest: None,
            damage: Vec::new(),
        };
        for slot in 0..MANIFEST_FILES.len() {
            match read_copy(disk, root, slot) {
                Ok(copy) => {
                    let known = copies.newest.as_ref().map(|known| known.header.sequence);
                    if Some(copy.header.sequence) > known {
                        copies.newest = Some(copy);
                    }
                }
                Err(Error::Damaged(damage)) => copies.damage.push(damage),
                Err(error) => return Err(error),
            }
        }
        // The device may recover, so this is no reason to give the manifest up for lost.
        let unreadable = copies.damage.iter().find(|damage| damage.is_unreadable());
        match (&copies.newest, unreadable) {
            (None, Some(damage)) => Err(damage.clone().into()),
            _ => Ok(copies),
        }
    }

    pub fn image(&self) -> Option<&ManifestImage> {
        self.newest.as_ref().map(|copy| &copy.image)
    }

    /// Makes what was read durable, before anything is done on the strength of it. It may
    /// have come from pages that were never synced, or whose sync failed.
    pub fn secure(&self, disk: &Disk, root: &Path) -> Result<()> {
        let Some(copy) = &self.newest else {
            return Ok(());
        };
        let file = disk.open(&root.join(MANIFEST_FILES[copy.slot]), Access::Write)?;
        file.copy_from(&file, 0..BODY_START + copy.header.body_len, 0)?;
        disk.sync(&file)?;
        disk.sync_dir(root)
    }
}

/// The manifest, open for changes. After a failed commit it must not be used again.
pub(crate) struct ManifestFile {
    disk: Disk,
    root: PathBuf,
    copies: Vec<File>,
    header: Header,
    /// The body bytes for which both copies have space.
    room: u64,
    /// Written with the next commit.
    pub volume: VolumeMeta,
    logs: BTreeMap<LogId, RecordedLog>,
    /// What they take in a snapshot.
    logs_bytes: u64,
    staged: Vec<u8>,
}

impl ManifestFile {
    /// Writes `engine` and `logs` to both copies, after [`Copies::secure`]. The secured copy goes last.
    pub fn establish<'a>(
        disk: &Disk,
        root: &Path,
        copies: &Copies,
        volume: VolumeMeta,
        logs: impl Iterator<Item = &'a LogMeta>,
    ) -> Result<Self> {
        let mut this = Self {
            disk: disk.clone(),
            root: root.to_owned(),
            copies: Vec::new(),
            header: copies
                .newest
                .as_ref()
                .map(|copy| copy.header)
                .unwrap_or_default(),
            room: 0,
            volume,
            logs: BTreeMap::new(),
            logs_bytes: 0,
            staged: Vec::new(),
        };
        push_volume(&mut this.staged, &this.volume);
        for meta in logs {
            let unknown = copies.image().and_then(|image| image.unknown.get(&meta.id));
            let log = RecordedLog::new(unknown.cloned().unwrap_or_default());
            this.logs.insert(meta.id, log);
            this.stage(meta);
        }
        // All that is staged is new, so it is a snapshot.
        let body = std::mem::take(&mut this.staged);
        this.header = this.header.starting_anew(&body);
        let last = copies.newest.as_ref().map_or(1, |copy| copy.slot);
        for slot in [1 - last, last] {
            let path = root.join(MANIFEST_FILES[slot]);
            match open_if_readable(disk, &path)? {
                Some(file) => this.write(&file, &body).and_then(|()| disk.sync(&file))?,
                // By a rename, so that a first open that crashes leaves no bad copy.
                None => this.create_copy(&path, &body)?,
            }
            disk.sync_dir(root)?;
            this.copies.push(disk.open(&path, Access::Write)?);
        }
        this.room = body.len() as u64;
        // A full disk must still open; the room reserved by earlier runs is there to be used.
        let _ = this.make_room();
        Ok(this)
    }

    /// Stages what has changed in a log since it was last staged.
    pub fn stage(&mut self, meta: &LogMeta) {
        let new = || RecordedLog::new(UnknownFields::default());
        let log = self.logs.entry(meta.id).or_insert_with(new);
        self.logs_bytes -= log.snapshot_bytes();
        log.update(meta, &mut self.staged);
        self.logs_bytes += log.snapshot_bytes();
    }

    pub fn stage_removal(&mut self, id: LogId) {
        push_change(&mut self.staged, LOG_REMOVED, &id, None);
        self.logs_bytes -= self.logs.remove(&id).map_or(0, |log| log.snapshot_bytes());
    }

    /// Reserves space for the manifest to double.
    pub fn make_room(&mut self) -> Result<()> {
        if self.room < 2 * self.logs_bytes + SPARE_BYTES {
            let room = 3 * self.logs_bytes + 2 * SPARE_BYTES;
            for copy in &self.copies {
                copy.reserve(0..BODY_START + room)?;
            }
            self.room = room;
        }
        Ok(())
    }

    /// Durably records the volume's metadata and all that is staged, as one change.
    pub fn commit(&mut self) -> Result<()> {
        // Without more room, a snapshot that overwrites the body still fits.
        let _ = self.make_room();
        let mut bytes = std::mem::take(&mut self.staged);
        push_volume(&mut bytes, &self.volume);
        self.header = self.header.followed_by(&bytes);
        if self.header.body_len > self.room {
            bytes = self.start_snapshot();
        }
        for (index, copy) in self.copies.iter().enumerate() {
            match self.write(copy, &bytes) {
                Err(error) if error.is_unreadable() => {
                    tracing::error!(%error, "replacing a copy of the manifest");
                    return self.replace_copies(index);
                }
                written => written?,
            }
            self.disk.sync(copy)?;
        }
        Ok(())
    }

    /// Puts a snapshot in new files, as a block that cannot be read cannot be written in part.
    fn replace_copies(&mut self, bad: usize) -> Result<()> {
        let body = self.start_snapshot();
        for index in [bad, 1 - bad] {
            let path = self.copies[index].path().to_owned();
            self.create_copy(&path, &body)?;
            self.disk.sync_dir(&self.root)?;
            self.copies[index] = self.disk.open(&path, Access::Write)?;
        }
        self.room = body.len() as u64;
        // The next commit tries again.
        let _ = self.make_room();
        Ok(())
    }

    fn create_copy(&self, path: &Path, body: &[u8]) -> Result<()> {
        self.disk.replace(path, |file| {
            file.forbid_copy_on_write();
            self.write(file, body)
        })
    }

    fn start_snapshot(&mut self) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.logs_bytes as usize + SECTOR);
        push_volume(&mut body, &self.volume);
        self.logs.values().for_each(|log| log.snapshot(&mut body));
        self.header = self.header.starting_anew(&body);
        body
    }

    /// Writes the last `bytes` of the body, and the header.
    fn write(&self, copy: &File, bytes: &[u8]) -> Result<()> {
        copy.write(
            bytes,
            BODY_START + self.header.body_len - bytes.len() as u64,
        )?;
        copy.write(&self.header.encode(), 0)
    }
}
