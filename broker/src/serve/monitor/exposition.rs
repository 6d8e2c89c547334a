//! Prometheus's text format, version 0.0.4.
//!
//! Nothing is escaped: labels hold only numbers, our own words and topics' names.

use std::fmt::{self, Display, Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const PREFIX: &str = "strandline_";

#[derive(Default)]
pub struct Page(String);

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Summary,
}

/// One metric. It borrows the page, as the format wants its samples together.
pub struct Family<'a> {
    page: &'a mut Page,
    name: &'static str,
}

impl Page {
    pub fn family(&mut self, name: &'static str, kind: Kind, help: &str) -> Family<'_> {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Summary => "summary",
        };
        self.line(format_args!("# HELP {PREFIX}{name} {help}"));
        self.line(format_args!("# TYPE {PREFIX}{name} {kind}"));
        Family { page: self, name }
    }

    pub fn into_text(self) -> String {
        self.0
    }

    fn line(&mut self, line: fmt::Arguments) {
        writeln!(self.0, "{line}").expect("a string takes any text");
    }
}

impl Family<'_> {
    pub fn sample(&mut self, labels: &str, value: impl Display) {
        self.part("", labels, value);
    }

    /// A summary without quantiles.
    pub fn observations(&mut self, labels: &str, sum: impl Display, count: u64) {
        self.part("_sum", labels, sum);
        self.part("_count", labels, count);
    }

    fn part(&mut self, suffix: &str, labels: &str, value: impl Display) {
        let name = self.name;
        let (open, close) = if labels.is_empty() {
            ("", "")
        } else {
            ("{", "}")
        };
        (self.page).line(format_args!(
            "{PREFIX}{name}{suffix}{open}{labels}{close} {value}"
        ));
    }
}
