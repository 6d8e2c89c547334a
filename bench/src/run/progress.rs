//! A progress bar, drawn by a thread of its own so that the terminal never delays the load.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};
use parking_lot::Mutex;

use super::plan::Plan;

const STEPS: u64 = 1000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "{prefix:11} {bar:24} {percent:>3}% {elapsed:>3}  {wide_msg}";

static BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

/// Prints a labelled line above the bar. With `--json`, the standard output holds nothing else.
pub fn say(plan: &Plan, label: &str, text: &str) {
    // With nobody listening, the run goes on.
    let print = || match plan.json {
        true => _ = writeln!(io::stderr(), "{label:<12}{text}"),
        false => _ = writeln!(io::stdout(), "{label:<12}{text}"),
    };
    let bar = BAR.lock().as_ref().and_then(WeakProgressBar::upgrade);
    match bar {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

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
    *BAR.lock() = Some(bar.downgrade());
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
