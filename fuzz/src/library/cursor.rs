//! One cursor, which is saved by one client at a time, at ever greater offsets.

use std::cell::RefCell;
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
