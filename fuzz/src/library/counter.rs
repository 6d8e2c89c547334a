//! A state machine that numbers its commands, and must look like one that never fails.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;

use strandline_replicator::{Context, Record, Replicated, StateMachine};

use super::{Told, number_in};
use crate::kit::{Host, Outcome};

/// The ids of the commands that it has taken, in order. An empty command asks for them.
#[derive(Default)]
pub struct Counter(Vec<u8>);

impl StateMachine for Counter {
    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn Error>> {
        self.0.extend_from_slice(record.value().ok_or("no value")?);
        Ok(())
    }

    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8> {
        if !command.is_empty() {
            context.append(command);
        }
        [&self.0, command].concat()
    }
}

#[derive(Default)]
pub struct Counts {
    told: RefCell<Vec<Told>>,
    /// The longest list that anybody has been given.
    longest: RefCell<Vec<u64>>,
}

impl Counts {
    pub async fn call(&self, counter: &Replicated<Counter>, host: &Host) -> Outcome {
        if host.random(3) == 0 {
            return self.check(counter).await;
        }
        let (id, known) = (self.told.borrow().len(), self.longest.borrow().len());
        self.told.borrow_mut().push(Told::Nothing);
        let command = (id as u64).to_be_bytes();
        // Another writer, whose records the machine must apply too.
        if host.random(8) == 0 {
            let sent = counter.partition().send(command).await;
            self.told.borrow_mut()[id] = Told::of(&sent);
            return Ok(sent.map(drop)?);
        }
        let reply = counter.call(command).await;
        host.note(format_args!(
            "command {id}: {:?}",
            reply.as_ref().map(|it| it.len() / 8)
        ));
        self.told.borrow_mut()[id] = Told::of(&reply);
        host.count(match Told::of(&reply) {
            Told::Nothing => "machine_outcome_unknown",
            _ => "machine_called",
        });
        let list = self.see(&reply?, known + 1)?;
        assert_eq!(list.last(), Some(&(id as u64)));
        Ok(())
    }

    pub async fn check(&self, counter: &Replicated<Counter>) -> Outcome {
        let (told, known) = (self.told.borrow().clone(), self.longest.borrow().len());
        let list = self.see(&counter.call_idempotent([]).await?, known)?;
        let mut done = (0..).zip(told).filter(|&(_, told)| told == Told::Done);
        assert_eq!(
            done.find(|(id, _)| !list.contains(id)),
            None,
            "the machine has lost a command"
        );
        Ok(())
    }

    /// Takes in a reply, which must have `least` ids.
    fn see(&self, reply: &[u8], least: usize) -> Outcome<Vec<u64>> {
        let list = reply
            .chunks(8)
            .map(number_in)
            .collect::<Outcome<Vec<_>>>()?;
        let mut longest = self.longest.borrow_mut();
        assert!(
            list.len() >= least,
            "the machine gives {list:?} after {longest:?}"
        );
        assert!(
            list.iter().zip(&*longest).all(|(a, b)| a == b),
            "{list:?} forks from {longest:?}"
        );
        let mut places = BTreeMap::new();
        for (place, &id) in list.iter().enumerate() {
            assert_eq!(
                places.insert(id, place),
                None,
                "command {id} was handled twice"
            );
            assert_ne!(
                self.told.borrow()[id as usize],
                Told::Refused,
                "command {id} was refused"
            );
        }
        if list.len() > longest.len() {
            longest.clone_from(&list);
        }
        Ok(list)
    }
}
