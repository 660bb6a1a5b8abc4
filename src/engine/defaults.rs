//! Leaves default values out of stored JSON, which keeps it short.

/// Whether a value is its type's default, for serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
