//! The key that holds the settings which change while the cluster runs.

use serde::{Deserialize, Serialize};
use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome, Version};

use super::store::swap;
use super::stored::{self, Format, Unknown};
use crate::error::ApiError;
use crate::settings::DynamicSettings;

pub const DYNAMIC_KEY: &str = "kafka/settings";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    format: Format,
    settings: DynamicSettings,
    #[serde(flatten)]
    unknown: Unknown,
}

/// `None` is an absent key.
pub fn decode_dynamic(value: Option<&[u8]>) -> Result<DynamicSettings, StoreError> {
    let settings = decode(value)?.settings;
    let unreadable = |why| StoreError::Refused(format!("{DYNAMIC_KEY} is unreadable: {why}"));
    settings.topic_defaults().map_err(unreadable)?;
    Ok(settings)
}

/// The settings as they are now, which no watch can tell. Blocks.
pub fn read_dynamic(store: &dyn MetadataStore) -> Result<DynamicSettings, StoreError> {
    decode_dynamic(store.get(DYNAMIC_KEY)?.as_ref().map(|entry| &*entry.value))
}

/// Stores what `change` makes of them, or with `is_trial` only says whether it could. Blocks.
pub fn alter_dynamic(
    store: &dyn MetadataStore,
    is_trial: bool,
    change: impl Fn(&mut DynamicSettings) -> Result<(), ApiError>,
) -> Result<Version, ApiError> {
    loop {
        let current = store.get(DYNAMIC_KEY)?;
        let mut stored = decode(current.as_ref().map(|entry| &*entry.value))?;
        let before = stored.settings.clone();
        change(&mut stored.settings)?;
        let expected = current.map(|entry| entry.version);
        if is_trial || stored.settings == before {
            return Ok(expected.unwrap_or_default());
        }
        let put = Swap::put(DYNAMIC_KEY, expected, stored::encode(&stored)?);
        if let SwapOutcome::Applied(version) = swap(store, put)? {
            return Ok(version);
        }
    }
}

fn decode(value: Option<&[u8]>) -> Result<Stored, StoreError> {
    value.map_or_else(
        || Ok(Stored::default()),
        |value| stored::decode(DYNAMIC_KEY, value),
    )
}
