//! Simulations that try to make Strandline break its promises, and the runner that they share.
//!
//! To crash-test your own front-end, start at [`kit`].

pub mod campaign;
mod child;
pub mod cluster;
pub mod crash;
mod findings;
pub mod kit;
mod library;
pub mod processes;
pub mod real;
pub mod targets;

/// The guide uses this crate and the replicator, so its snippets are compiled here.
#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/embedding.md")]
struct EmbeddingGuide;
