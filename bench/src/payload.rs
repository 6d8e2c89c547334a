//! Generated record values, and a digest to check them by when they are read back.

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
