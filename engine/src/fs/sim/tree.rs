//! All files and directories, and the paths that lead to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Component, Path};
use std::sync::Arc;
use std::{io, mem};

use fastrand::Rng;
use rustix::io::Errno;

use super::crash::{Effects, Unsynced};
use super::directory::{Directory, NodeId};
use super::file::File;

pub(super) const ROOT: NodeId = NodeId(0);
/// A sweep visits every node, so it is put off until it has been asked for once for so many.
const NODES_PER_REQUEST: usize = 32;

#[derive(Clone)]
pub(super) enum Node {
    File(File),
    Directory(Directory),
}

/// A name in a directory, taken or not.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub parent: NodeId,
    pub name: &'a OsStr,
    pub node: Option<NodeId>,
}

#[derive(Clone)]
pub(super) struct Tree {
    /// Shared with forks until they change.
    nodes: BTreeMap<NodeId, Arc<Node>>,
    last_id: NodeId,
    sweep_requests: usize,
    /// Until a link is made, no file's names need be counted.
    has_links: bool,
}

impl Tree {
    pub fn new() -> Self {
        let root = Arc::new(Node::Directory(Directory::default()));
        Self {
            nodes: BTreeMap::from([(ROOT, root)]),
            last_id: ROOT,
            sweep_requests: 0,
            has_links: false,
        }
    }

    pub fn node(&self, id: NodeId) -> io::Result<&Node> {
        Ok(self.nodes.get(&id).ok_or(Errno::STALE)?)
    }

    pub fn node_mut(&mut self, id: NodeId) -> io::Result<&mut Node> {
        Ok(Arc::make_mut(self.nodes.get_mut(&id).ok_or(Errno::STALE)?))
    }

    pub fn file(&self, id: NodeId) -> io::Result<&File> {
        match self.node(id)? {
            Node::File(file) => Ok(file),
            Node::Directory(_) => Err(Errno::ISDIR.into()),
        }
    }

    pub fn file_mut(&mut self, id: NodeId) -> io::Result<&mut File> {
        match self.node_mut(id)? {
            Node::File(file) => Ok(file),
            Node::Directory(_) => Err(Errno::ISDIR.into()),
        }
    }

    pub fn dir(&self, id: NodeId) -> io::Result<&Directory> {
        match self.node(id)? {
            Node::Directory(dir) => Ok(dir),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        }
    }

    pub fn dir_mut(&mut self, id: NodeId) -> io::Result<&mut Directory> {
        match self.node_mut(id)? {
            Node::Directory(dir) => Ok(dir),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        }
    }

    /// A relative path starts at the root.
    pub fn find(&self, path: &Path) -> io::Result<NodeId> {
        let (mut node, mut ancestors) = (ROOT, Vec::new());
        for component in path.components() {
            let dir = self.dir(node)?;
            match component {
                Component::Normal(name) => {
                    ancestors.push(node);
                    node = dir.get(name).ok_or(Errno::NOENT)?;
                }
                Component::ParentDir => node = ancestors.pop().unwrap_or(ROOT),
                Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(node)
    }

    pub fn place<'a>(&self, path: &'a Path) -> io::Result<Place<'a>> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        if name.len() > libc::NAME_MAX as usize {
            return Err(Errno::NAMETOOLONG.into());
        }
        let parent = self.find(parent)?;
        let node = self.dir(parent)?.get(name);
        Ok(Place { parent, name, node })
    }

    pub fn create(&mut self, place: Place<'_>, node: Node) -> io::Result<NodeId> {
        let id = NodeId(self.last_id.0 + 1);
        self.dir_mut(place.parent)?
            .change(None, Some((place.name, id)));
        self.nodes.insert(id, Arc::new(node));
        self.last_id = id;
        Ok(id)
    }

    pub fn remove(&mut self, path: &Path, is_dir: bool) -> io::Result<()> {
        let place = self.place(path)?;
        self.check_removable(place.node.ok_or(Errno::NOENT)?, is_dir)?;
        self.dir_mut(place.parent)?.change(Some(place.name), None);
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.place(from)?, self.place(to)?);
        let node = from.node.ok_or(Errno::NOENT)?;
        if from.parent != to.parent {
            return Err(Errno::XDEV.into());
        }
        if let Some(replaced) = to.node.filter(|&replaced| replaced != node) {
            self.check_removable(replaced, self.dir(node).is_ok())?;
        }
        self.dir_mut(from.parent)?
            .change(Some(from.name), Some((to.name, node)));
        Ok(())
    }

    pub fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (node, to) = (self.find(from)?, self.place(to)?);
        self.file(node)?;
        if to.node.is_some() {
            return Err(Errno::EXIST.into());
        }
        self.dir_mut(to.parent)?.change(None, Some((to.name, node)));
        self.has_links = true;
        Ok(())
    }

    pub fn is_shared(&self, file: NodeId) -> bool {
        let dirs = self.nodes.keys().filter_map(|&id| self.dir(id).ok());
        let named = dirs.flat_map(|dir| dir.entries().values());
        self.has_links && named.filter(|&&node| node == file).count() > 1
    }

    fn check_removable(&self, node: NodeId, is_dir: bool) -> io::Result<()> {
        if !is_dir {
            self.file(node)?;
        } else if !self.dir(node)?.entries().is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        Ok(())
    }

    /// The blocks of the files that have a name or are `open`.
    pub fn allocated_blocks(&self, open: impl Iterator<Item = NodeId>) -> usize {
        let live = self.reachable(open, |dir, next| next.extend(dir.entries().values()));
        let files = live.into_iter().filter_map(|id| self.file(id).ok());
        files.map(File::allocated_blocks).sum()
    }

    /// Forgets what is not `open`, and has no name that a power loss could bring back. That only
    /// frees memory, so a large tree does it now and then.
    pub fn sweep(&mut self, open: impl Iterator<Item = NodeId>) {
        self.sweep_requests += 1;
        if self.sweep_requests < self.nodes.len() / NODES_PER_REQUEST {
            return;
        }
        self.sweep_requests = 0;
        let needed = self.reachable(open, |dir, next| next.extend(dir.possible_children()));
        self.nodes.retain(|id, _| needed.contains(id));
    }

    pub fn sync_under(&mut self, top: NodeId) -> io::Result<()> {
        let mut next = vec![top];
        while let Some(id) = next.pop() {
            match self.node_mut(id)? {
                Node::File(file) => file.sync(),
                Node::Directory(dir) => {
                    dir.sync();
                    next.extend(dir.entries().values());
                }
            }
        }
        Ok(())
    }

    fn reachable(
        &self,
        open: impl Iterator<Item = NodeId>,
        follow: impl Fn(&Directory, &mut Vec<NodeId>),
    ) -> BTreeSet<NodeId> {
        let mut next: Vec<NodeId> = open.chain([ROOT]).collect();
        let mut seen = BTreeSet::new();
        while let Some(id) = next.pop() {
            if seen.insert(id)
                && let Ok(dir) = self.dir(id)
            {
                follow(dir, &mut next);
            }
        }
        seen
    }

    /// Goes down from the root, so that what has lost its name is dropped, not torn.
    pub fn lose_power(&mut self, unsynced: Unsynced, rng: &mut Rng, effects: &mut Effects) {
        let mut before = mem::take(&mut self.nodes);
        let mut next = vec![ROOT];
        while let Some(id) = next.pop() {
            // A file with several names comes up for each.
            let Some(mut node) = before.remove(&id) else {
                continue;
            };
            match Arc::make_mut(&mut node) {
                Node::File(file) => file.lose_power(unsynced, rng, effects),
                Node::Directory(dir) => {
                    dir.lose_power(unsynced, rng, effects);
                    next.extend(dir.entries().values());
                }
            }
            self.nodes.insert(id, node);
        }
    }
}
