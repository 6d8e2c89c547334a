//! A progress bar, drawn by a thread of its own so that the terminal never delays the load.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const STEPS: u64 = 1000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "{prefix:11} {bar:24} {percent:>3}% {elapsed:>3}  {wide_msg}";

/// Does `work`, which keeps a count of how much of `total` it has done.
pub fn counting<T>(label: &'static str, total: u64, work: impl FnOnce(&AtomicU64) -> T) -> T {
    let done = AtomicU64::new(0);
    let status = || (done.load(Relaxed) as f64 / total as f64, String::new());
    during(label, status, || work(&done))
}

/// Does `work`. If stderr is a terminal, it shows meanwhile what `status` gives: the fraction
/// that is done, and a remark.
pub fn during<T>(
    label: &'static str,
    mut status: impl FnMut() -> (f64, String) + Send,
    work: impl FnOnce() -> T,
) -> T {
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    let bar = ProgressBar::new(STEPS)
        .with_style(style)
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        return work();
    }
    thread::scope(|scope| {
        let (_working, ended) = channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(REDRAW_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let (fraction, remark) = status();
                bar.set_position((fraction.min(1.0) * STEPS as f64) as u64);
                bar.set_message(remark);
            }
        });
        work()
    })
}
