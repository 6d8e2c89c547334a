use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::Engine;
use crate::api::workers::SCRUB_THREAD;

#[test]
fn closing_does_not_wait_for_a_scrub_that_the_device_holds_up() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Engine::builder(dir.path()).journal_bytes(16 << 10);
    let (engine, _) = builder.scrub_bytes_per_second(0).open().unwrap();
    let (workers, (sender, receiver)) = (Arc::clone(&engine.inner.workers), mpsc::sync_channel(0));
    let stuck = thread::Builder::new().name(SCRUB_THREAD.into());
    let stuck = stuck.spawn(move || {
        let _in_a_step = workers.scrubber.lock();
        for _ in 0..2 {
            let _ = receiver.recv_timeout(Duration::from_secs(60));
        }
    });
    engine.inner.threads.lock().push(stuck.unwrap());
    sender.send(()).unwrap();

    engine.close().unwrap();
    sender.send(()).expect("it was waited for");
}
