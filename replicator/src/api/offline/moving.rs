//! Moving the embedded store into another, so that at no moment can nodes use both.
//!
//! | Done so far | The source | The target |
//! | --- | --- | --- |
//! | The target is closed, and some keys are copied | can be used | cannot |
//! | All are copied, and the source names this target | cannot | cannot |
//! | The target is opened | cannot | can be used |

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::closed::{Closed, apply, closure_in, seal_closure};
use super::{Result, refused};
use crate::migration::{read_cluster, upgrade};
use crate::store::{EmbeddedStore, MetadataStore, Swap};
use crate::wire::{Closure, ClusterEntry, Key};

impl EmbeddedStore {
    /// Copies every key of the store in `directory` into `target`, which must be empty, and makes
    /// the old store refuse to open from then on. Stop its nodes first, and start them on `target`.
    ///
    /// After a crash or an error, call it again. Until it has succeeded, no node can start on
    /// `target`; after that, calling it again changes nothing.
    pub fn move_to(directory: impl AsRef<Path>, target: &dyn MetadataStore) -> Result<()> {
        let (path, source) = (
            directory.as_ref().display(),
            Self::open_to_move(directory.as_ref())?,
        );
        // Its lock is held, so no node is registered.
        upgrade(&source, Duration::ZERO)?;
        let entries = source.list("")?.entries.into_iter();
        let mut contents: BTreeMap<_, _> = entries.map(|it| (it.key, it.value)).collect();
        let (moved_to, key) = (contents.remove(Self::MOVED_KEY), Key::Cluster.to_string());
        let no_cluster = || refused(format!("no node has used {path}"));
        let opened = contents.remove(&key).ok_or_else(no_cluster)?;
        let cluster = match read_cluster(&opened) {
            Ok(ClusterEntry::Open { id, .. }) => id,
            Ok(ClusterEntry::Closed(closure)) => return Err(refused(format!("{path}: {closure}"))),
            Err(error) => return Err(refused(format!("{path}: {key}: {error}"))),
        };
        let serves_cluster =
            |value: &[u8]| read_cluster(value).is_ok_and(|entry| entry.id() == Some(cluster));

        let is_of_this_cluster = |closure: &Closure| matches!(closure, Closure::Move { cluster: own, .. } if *own == cluster);
        let mut closed = match (&moved_to, Closed::find(target)?) {
            (None, _) => {
                let transfer = fastrand::u128(..);
                Closed::claim(
                    target,
                    Closure::Move { cluster, transfer },
                    is_of_this_cluster,
                )?
            }
            (Some(named), Some(closed)) if closure_in(named).as_ref() == Some(&closed.closure) => {
                closed
            }
            (Some(_), None)
                if target
                    .get(&key)?
                    .is_some_and(|it| serves_cluster(&it.value)) =>
            {
                return Ok(());
            }
            (Some(_), _) => {
                let problem = format!("{path} has been moved to another store, and is out of date");
                return Err(refused(problem));
            }
        };
        closed.fill(contents)?;
        if moved_to.is_none() {
            apply(
                &source,
                &[Swap::put(
                    Self::MOVED_KEY,
                    None,
                    seal_closure(&closed.closure),
                )],
            )?;
        }
        closed.open(opened)
    }
}
