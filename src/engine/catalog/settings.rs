//! What the engine is told when it starts, besides its stores.

use std::collections::BTreeMap;

use crate::common::pattern::Pattern;
use crate::engine::definition::{GivenSettings, TokenKeys, WorkerPin};

/// The default of [`EngineSettings::max_tags`].
pub const DEFAULT_MAX_TAGS: u64 = 1_000_000;

/// The settings that a reload can change. A *declared* tag is one that is named here with its
/// settings: each node writes those to the store when it starts, and no other call may change them.
#[derive(Clone, Default)]
pub struct DeclaredTags {
    /// What the log calls whoever declared them.
    pub origin: &'static str,
    pub tags: BTreeMap<String, GivenSettings>,
    pub keys: TokenKeys,
    /// The names that first use may create. `None` is all on sled, and none on a shared store.
    pub auto_create: Option<Vec<Pattern>>,
}

impl DeclaredTags {
    pub fn families(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().filter(|(_, given)| given.is_family()).map(|(name, _)| name.as_str())
    }
}

/// All the settings of an engine but those of its stores.
#[derive(Clone)]
pub struct EngineSettings {
    pub declared: DeclaredTags,
    pub node: WorkerPin,
    /// No tag is created once there are this many.
    pub max_tags: u64,
    /// Whether it upgrades a shared store that older nodes may be using, as a server that replaces them
    /// does.
    pub stops_old_nodes: bool,
}
