//! Filling an empty store from the logs of stopped nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use bytes::Bytes;
use minicbor::Decode;
use strandline_engine::PartitionName;
use strandline_engine::backup::Backup;
use strandline_engine::inspect::{Inspection, Inspector, LogSummary, NoteKind};

use super::closed::{Closed, apply, ids};
use super::recovered::RecoveredPartition;
use super::{Result, refused};
use crate::migration::is_version_1;
use crate::protocol::{Incarnation, NodeId};
use crate::store::{Entry, MetadataStore, Swap};
use crate::wire::{
    Closure, ClusterEntry, ClusterId, INVENTORY_PREFIX, Item, Key, MemberEntry, Receipt, Versions,
    encode_state, seal, unseal,
};

/// Makes a new store for logs whose own is lost, or for logs [from backups](Self::from_backups).
///
/// [`begin`](Self::begin), [`add`](Self::add) each node's directory, and
/// [`finish`](Self::finish) with the [`partitions`](Self::partitions) found. What is added is kept
/// in the store, so each host can add its own, and any step can be repeated after a crash. No node
/// can start on the store until it is finished, and none may run elsewhere once it has been added.
pub struct Rebuild<'a> {
    closed: Closed<'a>,
    nodes: BTreeSet<NodeId>,
}

const RECEIPTS: &str = "nodes/";
const ITEMS: &str = "logs/";
const MEMOS: &str = "memos/";

/// What a front-end knows of a backup beside its logs, by names of its own choice.
type Memos = BTreeMap<String, String>;

impl<'a> Rebuild<'a> {
    /// Makes a new cluster in the empty `store`, with each backup restored to the directory beside
    /// it. The nodes then start on those directories, under the ids that they had. It blocks, and
    /// returns the partitions that they will have.
    ///
    /// The backups need not be from one moment, or of all nodes: a partition's replicas are the
    /// nodes whose backups have it, and its longest log leads. So records that were not yet
    /// committed may come to be. After an error, empty the directories and call it again. For
    /// anything more, such as new replicas, take the steps one by one, with
    /// [`add_backup`](Self::add_backup).
    ///
    /// No log records its partition's min ISR, or whether it allowed unclean elections. They become
    /// a majority and no, until they are [set](crate::Partition::set_min_isr)
    /// [again](crate::Partition::set_unclean_elections).
    ///
    /// ```no_run
    /// use strandline_engine::backup::Backup;
    /// use strandline_replicator::Rebuild;
    /// use strandline_replicator::store::EmbeddedStore;
    ///
    /// let (one, two) = (Backup::open("monday/1")?, Backup::open("monday/2")?);
    /// let store = EmbeddedStore::open("new/metadata")?;
    /// Rebuild::from_backups(&store, [(&one, "new/1"), (&two, "new/2")])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_backups<'b>(
        store: &'a dyn MetadataStore,
        backups: impl IntoIterator<Item = (&'b Backup, impl AsRef<Path>)>,
    ) -> Result<Vec<RecoveredPartition>> {
        let (mut nodes, mut clusters) = (BTreeMap::new(), BTreeSet::new());
        for (backup, dir) in backups {
            let owner = (backup.owner()).ok_or_else(|| {
                refused("a backup is of no node; restore it alone, and use replicate_log")
            })?;
            let node = NodeId::new(owner.node());
            if nodes.insert(node, (backup, dir)).is_some() {
                return Err(refused(format!("two of the backups are of node {node}")));
            }
            clusters.insert(owner.cluster());
        }
        if clusters.len() != 1 {
            return Err(refused("give one or more backups, all of one cluster"));
        }
        let rebuild = Self::begin(store, nodes.keys().copied())?;
        for (node, (backup, dir)) in nodes {
            rebuild.add_backup(node, backup, &[dir], &Memos::new())?;
        }
        let partitions = rebuild.partitions()?;
        rebuild.finish(&partitions, []).map(|()| partitions)
    }

    /// Takes an empty `store`, or goes on with one that was begun with some or all of `nodes`.
    /// Name every node that still has its logs: what only another holds is lost.
    pub fn begin(
        store: &'a dyn MetadataStore,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<Self> {
        let nodes = BTreeSet::from_iter(nodes);
        let closure = Closure::Rebuild {
            nodes: nodes.clone(),
        };
        let is_within = |found: &Closure| matches!(found, Closure::Rebuild { nodes: begun } if begun.is_subset(&nodes));
        let mut closed = Closed::claim(store, closure.clone(), is_within)?;
        closed.change_to(closure)?;
        // A rebuild that the previous format began reads its nodes again.
        let notes = store.list(INVENTORY_PREFIX)?.entries.into_iter();
        remove(store, notes.filter(|note| is_version_1(&note.value)))?;
        Ok(Self { closed, nodes })
    }

    /// Notes the replicated logs of a stopped node, as
    /// [`verify`](strandline_engine::inspect::Inspector::verify) has found them, in place of any
    /// noted before.
    pub fn add(&self, node: NodeId, inspection: &Inspection) -> Result<()> {
        self.add_disks(node, std::slice::from_ref(inspection))
    }

    /// Like [`add`](Self::add), for a node that has several directories.
    pub fn add_disks(&self, node: NodeId, inspections: &[Inspection]) -> Result<()> {
        let (receipt, items) = self.read_disks(node, inspections)?;
        self.note(node, receipt, items, &Memos::new())
    }

    fn read_disks(&self, node: NodeId, inspections: &[Inspection]) -> Result<(Receipt, Vec<Item>)> {
        let Some(inspection) = inspections.first() else {
            return Ok(Default::default());
        };
        let disk = inspection.disk_id();
        if inspections.iter().any(|other| other.disk_id() != disk) {
            return Err(refused(format!(
                "not all of those directories are node {node}'s"
            )));
        }
        let disk = disk.ok_or_else(|| refused(format!("node {node} has no state of its logs")))?;
        let owner = inspection.owner();
        if let Some(other) = owner.map(|it| it.node()).filter(|&it| it != node.get()) {
            return Err(refused(format!("that is the directory of node {other}")));
        }
        let is_twin = |(other, own): &(NodeId, Receipt)| *other != node && own.disk == Some(disk);
        if let Some((other, _)) = self.receipts()?.into_iter().find(is_twin) {
            return Err(refused(format!("that is the directory of node {other}")));
        }
        let (mut logs, mut dirs) = (Vec::new(), BTreeMap::new());
        let all = || inspections.iter().flat_map(Inspection::logs);
        let was_given_up = |log: &LogSummary| {
            let is_twin = |other: &LogSummary| other.dir.file_name() == log.dir.file_name();
            !log.dir.exists() && all().any(|other| is_twin(other) && other.dir.exists())
        };
        let is_in_doubt = |log: &LogSummary| log.is_in_doubt(inspections);
        // The engine drops such a copy when it is opened.
        let is_leftover = |log: &LogSummary| {
            is_in_doubt(log) && all().any(|it| !is_in_doubt(it) && is_sound_original(it, log))
        };
        for log in all().filter(|log| !was_given_up(log) && !is_leftover(log)) {
            if let Some(other) = dirs.insert(log.dir.file_name(), log.dir.display()) {
                let dir = log.dir.display();
                return Err(refused(format!(
                    "{other} and {dir} have one name; move away the one that is not to count"
                )));
            }
            logs.extend(item(node, log, is_in_doubt(log)));
        }
        let receipt = Receipt {
            disk: Some(disk),
            cluster: owner.map(|owner| ClusterId(owner.cluster())),
            restored_from: None,
        };
        Ok((receipt, logs))
    }

    /// [Restores](Backup::restore) a backup of `node` to the empty `dirs`, checks every batch there,
    /// and [adds](Self::add_disks) them. It is refused if another node's backup is of another cluster.
    ///
    /// `memos` are a front-end's own, and wait in the store for whichever host
    /// [finishes](Self::memos).
    pub fn add_backup(
        &self,
        node: NodeId,
        backup: &Backup,
        dirs: &[impl AsRef<Path>],
        memos: &BTreeMap<String, String>,
    ) -> Result<()> {
        let restored_from = backup.owner().map(|owner| ClusterId(owner.cluster()));
        let mut receipts = self.receipts()?;
        receipts.entry(node).or_default().restored_from = restored_from;
        check_one_cluster(&receipts)?;

        let failed = |why: &dyn fmt::Display| refused(format!("cannot restore node {node}: {why}"));
        backup.restore(dirs).map_err(|error| failed(&error))?;
        let inspections = dirs.iter().map(|dir| Inspector::new().verify(dir));
        let inspections = inspections.collect::<std::result::Result<Vec<_>, _>>();
        let inspections = inspections.map_err(|error| failed(&error))?;
        let (mut receipt, items) = self.read_disks(node, &inspections)?;
        receipt.restored_from = restored_from;
        self.note(node, receipt, items, memos)
    }

    /// The names and texts of the memos that came with every [backup](Self::add_backup) so far.
    pub fn memos(&self) -> Result<Vec<(String, String)>> {
        let listing = (self.closed.store).list(&format!("{INVENTORY_PREFIX}{MEMOS}"))?;
        listing.entries.iter().map(decode).collect()
    }

    /// Notes that `node` has no logs, as after a change of disk.
    pub fn add_empty(&self, node: NodeId) -> Result<()> {
        self.add_disks(node, &[])
    }

    fn note(&self, node: NodeId, receipt: Receipt, items: Vec<Item>, memos: &Memos) -> Result<()> {
        if !self.nodes.contains(&node) {
            let nodes = ids(&self.nodes);
            return Err(refused(format!("node {node} is not among nodes {nodes}")));
        }
        let store = self.closed.store;
        let key = format!("{INVENTORY_PREFIX}{RECEIPTS}{node}");
        let folders = [ITEMS, MEMOS].map(|kind| format!("{INVENTORY_PREFIX}{kind}{node}/"));
        remove(store, store.get(&key)?)?;
        for folder in &folders {
            remove(store, store.list(folder)?.entries)?;
        }
        let items = (items.iter()).map(|item| (format!("{}{}", folders[0], item.name), seal(item)));
        let memos = (memos.iter()).map(|memo| (format!("{}{}", folders[1], memo.0), seal(&memo)));
        let put = |(key, value): (String, Bytes)| Swap::put(key, None, value);
        apply(store, &Vec::from_iter(items.chain(memos).map(put)))?;
        apply(store, &[Swap::put(key, None, seal(&receipt))]).map(drop)
    }

    /// The nodes that are still to be added.
    pub fn awaited(&self) -> Result<Vec<NodeId>> {
        let added = self.receipts()?;
        let nodes = self.nodes.iter().copied();
        Ok(nodes.filter(|node| !added.contains_key(node)).collect())
    }

    /// Every partition found, by name, once no node is awaited. A name comes twice if a node has
    /// missed a deletion, and holds the log of an earlier partition.
    pub fn partitions(&self) -> Result<Vec<RecoveredPartition>> {
        // One listing, so that a receipt vouches for the items beside it.
        let (mut receipts, mut groups) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        let memos = format!("{INVENTORY_PREFIX}{MEMOS}");
        for entry in self.closed.store.list(INVENTORY_PREFIX)?.entries {
            if let Some(node) = receipted(&entry) {
                receipts.insert(node, decode(&entry)?);
            } else if !entry.key.starts_with(&memos) {
                let item: Item = decode(&entry)?;
                let group = groups.entry((item.name.clone(), item.log_id));
                group.or_default().push(item);
            }
        }
        // Two hosts may have added theirs at the same time.
        check_one_cluster(&receipts)?;
        let mut awaited = self.nodes.clone();
        awaited.retain(|node| !receipts.contains_key(node));
        if !awaited.is_empty() {
            let awaited = ids(&awaited);
            return Err(refused(format!("nodes {awaited} have not been added")));
        }
        let groups = groups.into_iter().enumerate();
        (groups.map(|(turn, (log, items))| RecoveredPartition::of(log, items, turn))).collect()
    }

    /// Writes the records of `partitions` and a front-end's own `keys`, and lets nodes start. A
    /// log that is left out stays on its disk, untouched and not served.
    pub fn finish(
        mut self,
        partitions: &[RecoveredPartition],
        keys: impl IntoIterator<Item = (String, Bytes)>,
    ) -> Result<()> {
        let mut wanted = BTreeMap::from_iter(keys);
        for partition in partitions {
            let name = partition.name();
            let key = Key::Partition(name.clone()).to_string();
            if wanted
                .insert(key, encode_state(&partition.record))
                .is_some()
            {
                return Err(refused(format!("two logs have the name {name}")));
            }
        }
        // These let each directory, and no other of its former cluster, join the new one.
        for (node, Receipt { disk, cluster, .. }) in self.receipts()? {
            let member = disk.map(|disk| MemberEntry {
                count: 0,
                disk,
                incarnation: Incarnation::default(),
                address: String::new(),
                versions: Versions::SUPPORTED,
                former_cluster: cluster,
            });
            wanted.extend(member.map(|member| (Key::Member(node).to_string(), seal(&member))));
        }
        let store = self.closed.store;
        self.closed.fill(wanted)?;
        // With a new id, no node that still uses the old store is taken for a peer.
        let cluster = ClusterEntry::open(ClusterId(fastrand::u128(..)));
        self.closed.open(seal(&cluster))?;
        let tidied = (store.list(INVENTORY_PREFIX)).and_then(|spent| remove(store, spent.entries));
        if let Err(error) = tidied {
            tracing::warn!(%error, "the keys under {INVENTORY_PREFIX} are spent, and may be removed");
        }
        Ok(())
    }

    fn receipts(&self) -> Result<BTreeMap<NodeId, Receipt>> {
        let listing = (self.closed.store).list(&format!("{INVENTORY_PREFIX}{RECEIPTS}"))?;
        let receipts =
            (listing.entries.iter()).filter_map(|entry| Some((receipted(entry)?, entry)));
        (receipts.map(|(node, entry)| Ok((node, decode(entry)?)))).collect()
    }
}

impl fmt::Debug for Rebuild<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rebuild = f.debug_struct("Rebuild");
        rebuild.field("nodes", &self.nodes).finish_non_exhaustive()
    }
}

/// Only backups are compared. A node that has not run since an earlier rebuild still names the
/// cluster before that, so directories may differ.
fn check_one_cluster(receipts: &BTreeMap<NodeId, Receipt>) -> Result<()> {
    let mut restored = (receipts.iter()).filter_map(|(node, it)| Some((node, it.restored_from?)));
    let Some((one, cluster)) = restored.next() else {
        return Ok(());
    };
    match restored.find(|&(_, theirs)| theirs != cluster) {
        Some((other, _)) => Err(refused(format!(
            "the backups of nodes {one} and {other} are of different clusters"
        ))),
        None => Ok(()),
    }
}

fn is_sound(log: &LogSummary) -> bool {
    log.is_end_known && !log.notes.iter().any(|note| note.is_failure())
}

fn is_sound_original(log: &LogSummary, copy: &LogSummary) -> bool {
    let has_loss = log.notes.iter().any(|note| note.kind == NoteKind::Loss);
    (log.id, log.disk_id) == (copy.id, copy.disk_id)
        && is_sound(log)
        && (!has_loss || log.end >= copy.end)
}

fn item(node: NodeId, log: &LogSummary, is_in_doubt: bool) -> Option<Item> {
    let name: PartitionName = log.dir.file_name()?.to_str()?.parse().ok()?;
    Some(Item {
        name,
        node,
        log_id: log.id.filter(|_| log.is_replicated)?,
        config: log.config?.into(),
        disk: log.disk_id?,
        start: log.start,
        high_watermark: log.high_watermark,
        end: log.end,
        is_end_known: log.is_end_known,
        is_usable: is_sound(log) && !is_in_doubt,
        epochs: log.lineage.iter().collect(),
    })
}

fn receipted(entry: &Entry) -> Option<NodeId> {
    let id = (entry.key.strip_prefix(INVENTORY_PREFIX)?).strip_prefix(RECEIPTS)?;
    id.parse().ok().map(NodeId::new)
}

fn decode<'a, T: Decode<'a, ()>>(entry: &'a Entry) -> Result<T> {
    unseal(&entry.value).map_err(|error| refused(format!("{}: {error}", entry.key)))
}

fn remove(store: &dyn MetadataStore, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
    let swaps = (entries.into_iter()).map(|entry| Swap::delete(entry.key, entry.version));
    apply(store, &swaps.collect::<Vec<_>>()).map(drop)
}
