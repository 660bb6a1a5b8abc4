//! Leaves default values out of stored JSON, which keeps it short, and readable by nodes that don't
//! know a field.

/// Whether a value is its type's default, for serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
