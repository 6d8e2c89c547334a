//! What Kafka's `DumpLogSegments` makes of a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::process::kafka;
use super::view::{Aborted, View};
use super::workload::{COMPACTED, PURGED};
use crate::directories::{copy_of, files};

const EXTENSIONS: [&str; 5] = ["log", "index", "timeindex", "txnindex", "snapshot"];

pub struct Dump {
    /// The tool exits with 0 whatever it finds, so these are taken from its output.
    pub complaints: Vec<String>,
    /// The lines for each file, by its path in the directory.
    lines: BTreeMap<String, Vec<String>>,
}

impl Dump {
    /// Reads every record, and checks every index entry against the segment.
    pub fn of(root: &Path) -> Self {
        let copy = copy_of(root);
        let paths = files(root).into_keys();
        let paths: Vec<_> = paths
            .filter(|path| {
                path.extension()
                    .is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known))
            })
            .map(|path| path.to_str().unwrap().to_owned())
            .collect();
        let mut command = kafka("dump-log");
        command.args(["--deep-iteration", "--files", &paths.join(",")]);
        let output = command.current_dir(copy.path()).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{errors}");

        let (mut complaints, mut lines) = (complaints_in(&errors), BTreeMap::<_, Vec<_>>::new());
        let mut file = "";
        for line in str::from_utf8(&output.stdout).unwrap().lines() {
            file = line.strip_prefix("Dumping ").unwrap_or(file);
            if line.contains("isvalid: false") || line.contains("invalid bytes") {
                complaints.push(format!("{file}: {line}"));
            }
            lines
                .entry(file.to_owned())
                .or_default()
                .push(line.to_owned());
        }
        assert_eq!(lines.len(), paths.len(), "some files were not dumped");
        Self { complaints, lines }
    }

    fn lines(&self, topic: &str, extension: &str, prefix: &str) -> Vec<&str> {
        let (dir, suffix) = (format!("{topic}-0/"), format!(".{extension}"));
        (self.lines.iter())
            .filter(|(file, _)| file.starts_with(&dir) && file.ends_with(&suffix))
            .flat_map(|(_, lines)| lines.iter().map(String::as_str))
            .filter(|line| line.starts_with(prefix))
            .collect()
    }

    /// It has no complaint, and that is not for lack of anything to check.
    pub fn assert_accepts(&self, views: &BTreeMap<&str, View>) {
        assert_eq!(self.complaints, [""; 0]);
        for (topic, view) in views {
            let dumped: Vec<u64> = (self.lines(topic, "log", "| offset:").into_iter())
                .filter(|line| !line.contains("endTxnMarker"))
                .map(|line| field(line, "offset:"))
                .filter(|&offset| offset >= view.start)
                .collect();
            let served = view.uncommitted.records.iter().map(|record| record.offset);
            assert_eq!(dumped, Vec::from_iter(served), "{topic}");
            assert!(
                !self.lines(topic, "timeindex", "timestamp:").is_empty(),
                "{topic}"
            );
            if dumped.len() > 500 {
                assert!(!self.lines(topic, "index", "offset:").is_empty(), "{topic}");
            }

            // The tool prints a transaction index, but does not check it.
            let aborted = |line| Aborted {
                producer: field(line, "producerId:") as i64,
                first: field(line, "firstOffset:"),
                marker: field(line, "lastOffset:"),
            };
            let indexed = self.lines(topic, "txnindex", "version:").into_iter();
            let indexed: BTreeSet<_> = indexed.map(aborted).collect();
            assert!(indexed.is_superset(&view.aborted), "{topic}: {indexed:?}");
        }
    }
}

/// Each heading with its indented details.
fn complaints_in(errors: &str) -> Vec<String> {
    let joined = errors.replace("\n  ", "; ");
    let complaints = joined.lines().filter(|complaint| !is_idle(complaint));
    complaints.map(str::to_owned).collect()
}

/// Whether the tool says the same of Kafka's own logs. It does so of the gaps that compaction
/// leaves, and of any segment that begins above 0: "-1 is followed by" its base.
fn is_idle(complaint: &str) -> bool {
    let gaps = complaint.strip_prefix("Non-consecutive offsets in ");
    let Some((path, gaps)) = gaps.and_then(|rest| rest.split_once(".log; ")) else {
        return false;
    };
    let (dir, base) = path.rsplit_once('/').unwrap();
    let is_in = |topic| dir.ends_with(&format!("/{topic}-0"));
    let opening = format!("-1 is followed by {}", base.trim_start_matches('0'));
    is_in(COMPACTED) || is_in(PURGED) || gaps == opening
}

fn field(line: &str, name: &str) -> u64 {
    let mut words = line.split(' ').skip_while(|&word| word != name);
    words.nth(1).unwrap().parse().unwrap()
}
