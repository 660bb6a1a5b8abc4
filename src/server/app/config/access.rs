//! Users and token keys.

use anyhow::{Result, ensure};

use super::inputs::Inputs;
use crate::engine::{TokenKey, TokenKeys};
use crate::server::service::auth::{DEFAULT_USER, User, Users};

/// The users of `[users.NAME]`. `NEXTID_PASSWORD` replaces the password of `default`, and makes
/// that user an admin if the file doesn't define it.
pub fn users(inputs: &Inputs<'_>) -> Result<Users> {
    let default_password = inputs.default_password();
    ensure!(
        default_password.is_none_or(|password| !password.expose().is_empty()),
        "NEXTID_PASSWORD is empty"
    );
    let mut users = Vec::new();
    for (name, user) in &inputs.file.users {
        let mistake =
            |cause: &str| inputs.text.mistake(name.span(), format!("users.{name}"), cause);
        let name = name.get_ref();
        // A name goes into lines of `CLIENT LIST`, and before the colon of HTTP's Basic scheme.
        if name.is_empty()
            || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == ':')
        {
            return Err(mistake("a user's name has no spaces, colons or control characters"));
        }
        let password = if name == DEFAULT_USER && default_password.is_some() {
            default_password.cloned()
        } else {
            let password = inputs.secret(
                user.password.as_ref(),
                user.password_file.as_ref(),
                user.password_env.as_ref(),
            );
            let password = password.map_err(|cause| mistake(&cause))?;
            if password.is_some() == user.nopass {
                return Err(mistake(
                    "give one of password, password_file, password_env and nopass = true",
                ));
            }
            password
        };
        users.push(User::new(name, password.as_ref(), user.role, user.tags.clone()));
    }
    if default_password.is_some() && !inputs.file.users.contains_key(DEFAULT_USER) {
        users.push(User::default_admin(default_password));
    }
    Ok(Users::new(users))
}

/// The token keys of `[keys.NAME]`.
pub fn keys(inputs: &Inputs<'_>) -> Result<TokenKeys> {
    let mut keys = TokenKeys::new();
    for (name, key) in &inputs.file.keys {
        let mistake = |cause: &str| inputs.text.mistake(name.span(), format!("keys.{name}"), cause);
        let secret =
            inputs.secret(key.secret.as_ref(), key.secret_file.as_ref(), key.secret_env.as_ref());
        let secret = secret.map_err(|cause| mistake(&cause))?;
        let secret =
            secret.ok_or_else(|| mistake("give one of secret, secret_file and secret_env"))?;
        keys.insert(name.get_ref().clone(), TokenKey::parse(&secret).map_err(mistake)?);
    }
    Ok(keys)
}
