//! `[store]` and `[stores.NAME]`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::file::{ORIGIN, StoreSection};
use super::inputs::Inputs;
use crate::common::pattern::Pattern;
use crate::common::secret::Secret;
use crate::engine::{
    DEFAULT_STORE, Location, MAX_STORES, StoreSet, StoreSettings, Stripe, check_cache,
};

/// A store's settings, and the patterns of the tags that are routed to it.
pub type RoutedStore = (StoreSettings, Vec<Pattern>);

/// All stores: `[store]` first, and then the others in the file's order. `may_create` is for those that
/// don't set `create`.
pub fn stores(inputs: &Inputs<'_>, may_create: bool) -> Result<Vec<RoutedStore>> {
    let location = match (inputs.store_flag(), &inputs.file.store.url) {
        (Some(flag), _) => Location::parse(flag.expose(), Path::new(""))
            .map_err(|cause| anyhow!("--store: {cause}"))?,
        (None, Some(url)) => parse_location(inputs, url, "store")?,
        // Never relative to the working directory: a start elsewhere would begin again at 1.
        (None, None) => {
            let data = dirs::data_dir().filter(|directory| directory.is_absolute());
            Location::Directory(
                data.context("this user has no data directory; give --store")?.join("nextid"),
            )
        }
    };
    let mut stores = vec![
        store_settings(inputs, DEFAULT_STORE, location, &inputs.file.store, may_create)
            .map_err(|cause| anyhow!("store: {cause}"))?,
    ];
    let mut named: Vec<_> = inputs.file.stores.iter().collect();
    named.sort_by_key(|(name, _)| name.span().start);
    for (name, store) in named {
        let key = format!("stores.{name}");
        let mistake = |cause: String| inputs.text.mistake(name.span(), &key, cause);
        let url = match &store.url {
            Some(url) if !store.tags.is_empty() => url,
            _ => return Err(mistake("give its url, and the patterns of its tags".into())),
        };
        let location = parse_location(inputs, url, &key)?;
        let new =
            store_settings(inputs, name.get_ref(), location, store, may_create).map_err(mistake)?;
        for old in &stores {
            check_pair(old, &new).map_err(|cause| mistake(cause.to_string()))?;
        }
        stores.push(new);
    }
    ensure!(stores.len() <= MAX_STORES, "there can be at most {MAX_STORES} stores");
    Ok(stores)
}

/// Warns if the file names shared stores and leaves `[store]` without a url. Each node then has a
/// `[store]` of its own, in its default directory.
pub fn private_store_warning(inputs: &Inputs<'_>, stores: &[RoutedStore]) -> Option<String> {
    let shared = stores.iter().any(|(store, _)| store.is_shared());
    if !shared || inputs.has_explicit_store() {
        return None;
    }
    let warning = "[store] has no url, so a tag that matches no store's patterns lives in this node's own \
                   directory, and other nodes refuse it; give [store] a shared url";
    Some(warning.into())
}

/// The stores that a tag lives in.
pub fn route<'a>(
    stores: &'a [RoutedStore],
    tag: &str,
) -> impl Iterator<Item = &'a StoreSettings> + use<'a> {
    StoreSet::route(stores.iter().map(|(_, patterns)| &patterns[..]), tag)
        .iter()
        .map(|index| &stores[index].0)
}

fn parse_location(
    inputs: &Inputs<'_>,
    url: &toml::Spanned<Secret>,
    section: &str,
) -> Result<Location> {
    Location::parse(url.get_ref().expose(), &inputs.text.base)
        .map_err(|cause| inputs.text.mistake(url.span(), format!("{section}.url"), cause))
}

fn store_settings(
    inputs: &Inputs<'_>,
    name: &str,
    mut location: Location,
    store: &StoreSection,
    may_create: bool,
) -> Result<RoutedStore, String> {
    let (file, variable) = (store.password_file.as_ref(), store.password_env.as_ref());
    if let Some(password) = inputs.secret(None, file, variable)? {
        location.set_password(password);
    }
    if store.timeout.is_zero() {
        return Err("its timeout must be at least 1ms".into());
    }
    let is_id = |id: &String| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !store.id.iter().all(is_id) {
        return Err("its id is the 16 hex digits that `nextid init` prints".into());
    }
    let settings = StoreSettings {
        id: store.id.as_deref().map(str::to_ascii_lowercase),
        origin: ORIGIN,
        create: store.create.unwrap_or(may_create),
        stripe: store.stripe,
        timeout: store.timeout,
        failover_skip: store.failover_skip,
        trust_failover: store.trust_failover,
        cache: check_cache(store.cache.as_u64()).map_err(|cause| format!("its {cause}"))?,
        max_members: inputs.file.limits.members.get(),
        ..StoreSettings::new(name, location)
    };
    Ok((settings, store.tags.clone()))
}

/// Refuses two stores with the same name or location, or with the same pattern and stripes that
/// overlap. Patterns that differ can still share a tag; that is refused when the tag is used.
fn check_pair((a, a_tags): &RoutedStore, (b, b_tags): &RoutedStore) -> Result<()> {
    ensure!(a.name != b.name, "'{DEFAULT_STORE}' is the name of [store]");
    ensure!(!a.location.is_same_store(&b.location), "it has the url of the store '{}'", a.name);
    let stripe = |store: &StoreSettings| store.stripe.unwrap_or(Stripe::WHOLE);
    if a_tags.iter().any(|pattern| b_tags.contains(pattern)) && stripe(a).overlaps(stripe(b)) {
        bail!(
            "it shares tags with the store '{}', so the two need stripes that don't overlap",
            a.name
        );
    }
    Ok(())
}
