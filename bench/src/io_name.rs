//! The values of the flag `--io`.

use clap::ValueEnum;
use strandline_engine::IoMode;

#[derive(Clone, Copy, ValueEnum)]
pub enum IoName {
    Auto,
    Uring,
    Plain,
}

impl From<IoName> for IoMode {
    fn from(name: IoName) -> Self {
        match name {
            IoName::Auto => Self::Auto,
            IoName::Uring => Self::Uring,
            IoName::Plain => Self::Plain,
        }
    }
}
