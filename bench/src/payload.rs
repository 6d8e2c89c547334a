//! Generated record values, and a digest to check them by when they are read back.

use anyhow::Result;
use strandline_engine::Batch;

/// Of each value in the standard batch.
pub const RECORD_BYTES: usize = 1024;
pub const BATCH_RECORDS: usize = 16;
/// What counts of the standard batch: its values.
pub const BATCH_BYTES: u64 = (BATCH_RECORDS * RECORD_BYTES) as u64;

/// The same one at every call.
pub fn standard_batch() -> Result<Batch> {
    Ok(Values::new(RECORD_BYTES, 0).batch(BATCH_RECORDS)?.0)
}

/// An endless supply of incompressible values, each unlike the last.
pub struct Values {
    noise: Vec<u8>,
    len: usize,
    rng: fastrand::Rng,
}

impl Values {
    pub fn new(len: usize, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut noise = vec![0; len + (16 << 10)];
        rng.fill(&mut noise);
        Self { noise, len, rng }
    }

    /// A window on the noise, so that making a value costs nothing.
    pub fn draw(&mut self) -> &[u8] {
        &self.noise[self.rng.usize(..=self.noise.len() - self.len)..][..self.len]
    }

    /// A batch of the next values, and their digest.
    pub fn batch(&mut self, records: usize) -> Result<(Batch, Digest)> {
        let (mut batch, mut digest) = (Batch::builder(), Digest::default());
        for _ in 0..records {
            let value = self.draw();
            batch.push(None, Some(value));
            digest.add(value);
        }
        Ok((batch.build()?, digest))
    }
}

/// Sums up a set of values, whatever their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub values: u64,
    pub bytes: u64,
    checksums: u64,
}

impl Digest {
    pub fn add(&mut self, value: &[u8]) {
        let checksums = crc32c::crc32c(value).into();
        self.merge(Self {
            values: 1,
            bytes: value.len() as u64,
            checksums,
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.values += other.values;
        self.bytes += other.bytes;
        self.checksums = self.checksums.wrapping_add(other.checksums);
    }
}
