//! One cursor is saved by one client at a time, at ever greater offsets. Clients race to advance another.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};

use strandline_replicator::{Offset, Partition};

use super::Told;
use crate::kit::{Host, Outcome};

#[derive(Default)]
pub struct Saves {
    /// By offset.
    told: RefCell<Vec<Told>>,
    /// Alive while a save is awaited, which ends with its node too.
    saver: RefCell<Weak<()>>,
    /// The offsets to which a client has been told that it advanced the second cursor.
    won: RefCell<BTreeSet<Offset>>,
}

impl Saves {
    pub async fn use_cursor(&self, partition: &Partition, host: &Host) -> Outcome {
        if self.saver.borrow().strong_count() > 0 || host.random(2) == 0 {
            return self.load(partition, host).await;
        }
        let (offset, saving) = (self.told.borrow().len(), Rc::new(()));
        self.told.borrow_mut().push(Told::Nothing);
        self.saver.replace(Rc::downgrade(&saving));
        let saved = partition.cursor("c").save(Offset::new(offset as u64)).await;
        host.note(format_args!("saves the cursor at {offset}: {saved:?}"));
        self.told.borrow_mut()[offset] = Told::of(&saved);
        Ok(saved?)
    }

    pub async fn race(&self, partition: &Partition, host: &Host) -> Outcome {
        let (cursor, latest) = (partition.cursor("raced"), self.won.borrow().last().copied());
        let loaded = cursor.load().await?;
        assert!(
            loaded >= latest,
            "the cursor is back at {loaded:?}, after {latest:?}"
        );
        let next = loaded.unwrap_or_default() + 1;
        if cursor.save_if(loaded, next).await? {
            assert!(
                self.won.borrow_mut().insert(next),
                "two clients have advanced the cursor to {next}"
            );
        } else {
            assert!(
                cursor.load().await? > loaded,
                "a save at {loaded:?} is refused for nothing"
            );
            host.count("cursor_race_lost");
        }
        Ok(())
    }

    /// A save whose outcome is unknown may land at any time. No other may come back.
    pub async fn load(&self, partition: &Partition, host: &Host) -> Outcome {
        let latest = self
            .told
            .borrow()
            .iter()
            .rposition(|&told| told == Told::Done);
        let loaded = partition
            .cursor("c")
            .load()
            .await?
            .map(|it| it.get() as usize);
        let is_right = match loaded.map(|offset| self.told.borrow()[offset]) {
            Some(Told::Nothing) => true,
            Some(Told::Refused) => false,
            Some(Told::Done) | None => loaded >= latest,
        };
        assert!(
            is_right,
            "the cursor is at {loaded:?}, after {latest:?} was saved"
        );
        loaded.inspect(|_| host.count("cursor_loaded"));
        Ok(())
    }
}
