//! Moving the embedded store into another, so that at no moment can nodes use both.
//!
//! | Done so far | The source | The target |
//! | --- | --- | --- |
//! | The target is closed, and some keys are copied | can be used | cannot |
//! | All are copied, and the source names this target | cannot | cannot |
//! | The target is opened | cannot | can be used |

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::closed::{Closed, Closure, apply};
use super::{Result, refused};
use crate::store::{EmbeddedStore, MetadataStore, Swap};
use crate::wire::{ClusterId, Key, seal, unseal};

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
        let entries = source.list("")?.entries.into_iter();
        let mut contents: BTreeMap<_, _> = entries.map(|it| (it.key, it.value)).collect();
        let (moved_to, key) = (contents.remove(Self::MOVED_KEY), Key::Cluster.to_string());
        let id = contents.remove(&key).unwrap_or_default();
        let cluster: ClusterId = unseal(&id).map_err(|_| match unseal::<Closure>(&id) {
            Ok(closure) => refused(format!("{path}: {closure}")),
            Err(_) => refused(format!("no node has used {path}")),
        })?;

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
            (Some(named), Some(closed)) if *named == name_of(&closed) => closed,
            (Some(_), None) if target.get(&key)?.is_some_and(|it| it.value == id) => return Ok(()),
            (Some(_), _) => {
                let problem = format!("{path} has been moved to another store, and is out of date");
                return Err(refused(problem));
            }
        };
        closed.fill(contents)?;
        if moved_to.is_none() {
            apply(
                &source,
                &[Swap::put(Self::MOVED_KEY, None, name_of(&closed))],
            )?;
        }
        closed.open(cluster)
    }
}

fn name_of(target: &Closed) -> Bytes {
    seal(&target.closure)
}
