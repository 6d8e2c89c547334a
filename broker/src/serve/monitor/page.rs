//! One page of metrics. Its figures are read first, and `prometheus-client` then writes them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub enum Value {
    Number(u64),
    Histogram(Histogram),
    /// A histogram that was kept elsewhere. Each bucket has its bound and its own count.
    Buckets {
        sum: f64,
        count: u64,
        buckets: Vec<(f64, u64)>,
    },
}

#[derive(Debug, Default)]
pub struct Page(Vec<Family>);

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, Value)>,
}

impl Page {
    /// A counter's name, and only a counter's, ends in `_total`. The rest are gauges.
    pub fn numbers(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let (name, kind) = name
            .strip_suffix("_total")
            .map_or((name, MetricType::Gauge), |it| (it, MetricType::Counter));
        let samples = samples
            .into_iter()
            .map(|(labels, it)| (labels, Value::Number(it)))
            .collect();
        self.0.push(Family {
            name,
            help,
            kind,
            samples,
        });
    }

    pub fn histograms(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, Value)>,
    ) {
        let (kind, samples) = (MetricType::Histogram, samples.into_iter().collect());
        self.0.push(Family {
            name,
            help,
            kind,
            samples,
        });
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("strandline"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family {
            name,
            help,
            kind,
            samples,
        } in &self.0
        {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                value.encode(*kind, family.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, kind: MetricType, mut out: MetricEncoder) -> fmt::Result {
        match (self, kind) {
            (Self::Number(count), MetricType::Counter) => {
                out.encode_counter::<NoLabelSet, _, u64>(count, None)
            }
            (Self::Number(level), _) => out.encode_gauge(level),
            (Self::Histogram(histogram), _) => histogram.encode(out),
            (
                Self::Buckets {
                    sum,
                    count,
                    buckets,
                },
                _,
            ) => out.encode_histogram::<NoLabelSet>(*sum, *count, buckets, None),
        }
    }
}
