//! The `oidc` auth provider.
//!
//! kubectl renews the token for us, because it saves the new refresh token. Many issuers accept a
//! refresh token only once, so spending one here would sign the user out of kubectl.

use std::{env, process::Stdio};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use tokio::process::Command;

use super::kubeconfig::Chosen;

/// The ID token, and when it expires.
pub async fn token(chosen: &Chosen) -> Result<(String, Option<Timestamp>)> {
    let saved = || {
        let fresh = Chosen::read(chosen.files.clone(), Some(&chosen.context)).ok()?;
        let token = fresh.user.auth_provider?.config.remove("id-token")?;
        let expiry = expiry(&token);
        Some((token, expiry))
    };
    let is_valid = |(_, expiry): &(_, Option<_>)| expiry.is_none_or(|it| it > Timestamp::now());
    if let Some(token) = saved().filter(is_valid) {
        return Ok(token);
    }
    Command::new("kubectl")
        .args([
            "get",
            "--raw=/version",
            &format!("--context={}", chosen.context),
        ])
        .env("KUBECONFIG", env::join_paths(&chosen.files)?)
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .status()
        .await
        .context("the OIDC token has expired, and kubectl cannot be run to renew it")?;
    (saved().filter(is_valid)).context("the OIDC token has expired, and kubectl did not renew it")
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?);
    let claims: serde_json::Value = serde_json::from_slice(&claims.ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}
