//! Looking at the disk, and changing it, from outside.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::SimDisk;
use super::directory::{Directory, NodeId};
use super::file::{File, Page};
use super::machine::extent;
use super::tree::{Node, ROOT, Tree};

/// These see what a process would see, and what they change is durable at once. They work on a
/// crashed or full disk, meet no faults, and count as neither operations nor violations.
impl SimDisk {
    /// The path of every file, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        walk(
            &self.machine.lock().tree,
            ROOT,
            Path::new("/"),
            &mut |path, node| {
                if let Node::File(_) = node {
                    files.push(path.to_owned());
                }
            },
        );
        files
    }

    /// A hash of every path and byte, for comparing disks within one build of the program.
    pub fn content_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        walk(
            &self.machine.lock().tree,
            ROOT,
            Path::new("/"),
            &mut |path, node| {
                path.hash(&mut hasher);
                if let Node::File(file) = node {
                    hasher.write_usize(file.len());
                    file.cached()
                        .slices(0..file.len())
                        .for_each(|slice| hasher.write(slice));
                }
            },
        );
        hasher.finish()
    }

    /// A whole file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let tree = &self.machine.lock().tree;
        let file = tree.file(tree.find(path.as_ref())?)?;
        Ok(file.cached().to_vec(0..file.len()))
    }

    /// Makes `bytes` the whole of a file, which is created if it is missing.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        let path = path.as_ref();
        ensure(
            &mut self.machine.lock().tree,
            path,
            Node::File(File::default()),
        )?;
        self.truncate(path, 0)?;
        self.overwrite(path, 0, bytes)
    }

    /// Writes `bytes` at `position` in an existing file, which grows if it must.
    pub fn overwrite(&self, path: impl AsRef<Path>, position: u64, bytes: &[u8]) -> io::Result<()> {
        let range = extent(position, bytes.len() as u64)?;
        self.change(path.as_ref(), |file| {
            file.write(bytes, range.start);
            file.persist(range);
            Ok(())
        })
    }

    /// Cuts a file to `len` bytes, or pads it with zeros.
    pub fn truncate(&self, path: impl AsRef<Path>, len: u64) -> io::Result<()> {
        let len = extent(0, len)?.end;
        self.change(path.as_ref(), |file| {
            file.set_len(len);
            file.persist_len();
            Ok(())
        })
    }

    /// Flips `bit`, from 0 to 7, of the byte at `position`. A byte that was unsynced stays so.
    pub fn flip_bit(&self, path: impl AsRef<Path>, position: u64, bit: u8) -> io::Result<()> {
        self.change(path.as_ref(), |file| {
            if position >= file.len() as u64 || bit >= 8 {
                let lack = format!("{} bytes have no bit {bit} of byte {position}", file.len());
                return Err(io::Error::new(io::ErrorKind::InvalidInput, lack));
            }
            file.flip_bit(position as usize, bit);
            Ok(())
        })
    }

    /// Spoils the synced 4 KiB sector at `position`, and evicts its page. Reading it, faulting it
    /// in or writing part of it then fails, until it is written whole or truncated away.
    pub fn make_unreadable(&self, path: impl AsRef<Path>, position: u64) -> io::Result<()> {
        self.spoil(path.as_ref(), position, Page::Evicted)
    }

    /// Like [`make_unreadable`](Self::make_unreadable), but the cache keeps the page until the
    /// power is lost. Until then only a read that bypasses the cache fails.
    pub fn make_unreadable_behind_cache(
        &self,
        path: impl AsRef<Path>,
        position: u64,
    ) -> io::Result<()> {
        self.spoil(path.as_ref(), position, Page::Cached)
    }

    /// Whether the device fails to read the byte at `position`, of a file that exists.
    pub fn is_unreadable(&self, path: impl AsRef<Path>, position: u64) -> bool {
        let (tree, position) = (&self.machine.lock().tree, position as usize);
        let file = tree.find(path.as_ref()).and_then(|node| tree.file(node));
        file.is_ok_and(|file| file.readable(position..position + 1, true) == 0)
    }

    fn spoil(&self, path: &Path, position: u64, page: Page) -> io::Result<()> {
        let position = extent(position, 0)?.start;
        self.change(path, |file| {
            if !file.is_clean(position) {
                let lack = format!("byte {position} is in no synced sector");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, lack));
            }
            file.make_unreadable(position, page);
            Ok(())
        })
    }

    /// Removes a file, or a directory with all that it holds.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut machine = self.machine.lock();
        let place = machine.tree.place(path.as_ref())?;
        place.node.ok_or(Errno::NOENT)?;
        let parent = machine.tree.dir_mut(place.parent)?;
        parent.change(Some(place.name), None);
        parent.persist_name(place.name);
        machine.sweep();
        Ok(())
    }

    /// Empties a directory, as if its disk had been replaced.
    pub fn wipe(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        let mut machine = self.machine.lock();
        let dir = machine.tree.find(dir.as_ref())?;
        *machine.tree.dir_mut(dir)? = Directory::default();
        machine.sweep();
        Ok(())
    }

    /// Creates a directory and any missing parents.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let tree = &mut self.machine.lock().tree;
        let named = path
            .as_ref()
            .ancestors()
            .filter(|level| level.file_name().is_some());
        for level in named.collect::<Vec<_>>().into_iter().rev() {
            let node = ensure(tree, level, Node::Directory(Directory::default()))?;
            tree.dir(node)?;
        }
        Ok(())
    }

    fn change(
        &self,
        path: &Path,
        edit: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let tree = &mut self.machine.lock().tree;
        edit(tree.file_mut(tree.find(path)?)?)
    }
}

/// Makes the name `path` durable, giving it to `new` unless it is taken.
fn ensure(tree: &mut Tree, path: &Path, new: Node) -> io::Result<NodeId> {
    let place = tree.place(path)?;
    let node = match place.node {
        Some(node) => node,
        None => tree.create(place, new)?,
    };
    tree.dir_mut(place.parent)?.persist_name(place.name);
    Ok(node)
}

fn walk(tree: &Tree, id: NodeId, path: &Path, visit: &mut impl FnMut(&Path, &Node)) {
    let Ok(node) = tree.node(id) else { return };
    visit(path, node);
    if let Node::Directory(dir) = node {
        for (name, &child) in dir.entries() {
            walk(tree, child, &path.join(name), visit);
        }
    }
}
