//! The scrub's own thread.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::scrubber::Scrubber;
use crate::volume::Volume;

/// Ample for one read of a sound device.
const WAIT_MAX: Duration = Duration::from_millis(100);

/// Dropping it ends the thread, whose volume is closing.
pub(crate) struct ScrubThread {
    /// Each side hangs up to tell the other.
    stop: Option<Sender<()>>,
    stopped: Receiver<()>,
}

impl ScrubThread {
    pub fn start(volume: &Arc<Volume>) -> io::Result<Self> {
        let (volume, mut scrubber) = (Arc::clone(volume), Scrubber::default());
        let opened = Instant::now();
        Self::run(move || {
            (volume.executors()).guard(|| _ = scrubber.step(&volume, opened.elapsed()));
            (scrubber.due()).map_or(Duration::MAX, |due| due.saturating_sub(opened.elapsed()))
        })
    }

    /// `step` returns the pause before the next.
    fn run(mut step: impl FnMut() -> Duration + Send + 'static) -> io::Result<Self> {
        let ((stop, told), (running, stopped)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("strand-scrub".into());
        thread.spawn(move || {
            while told.recv_timeout(step()) == Err(RecvTimeoutError::Timeout) {}
            drop((step, running));
        })?;
        Ok(Self {
            stop: Some(stop),
            stopped,
        })
    }
}

impl Drop for ScrubThread {
    fn drop(&mut self) {
        self.stop = None;
        // A bad sector can hold a read for minutes. The scrub does nothing more after that one.
        let _ = self.stopped.recv_timeout(WAIT_MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_does_not_wait_for_a_read_that_the_device_holds_up() {
        let (sender, receiver) = mpsc::sync_channel(0);
        let stuck = move || {
            (0..2).for_each(|_| _ = receiver.recv_timeout(Duration::from_secs(60)));
            Duration::MAX
        };
        let thread = ScrubThread::run(stuck).unwrap();
        sender.send(()).unwrap();
        drop(thread);
        sender.send(()).expect("it was waited for");
    }
}
