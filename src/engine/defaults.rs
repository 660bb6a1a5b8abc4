//! Keeps stored JSON short, and readable by nodes that don't know a field.

/// For serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
