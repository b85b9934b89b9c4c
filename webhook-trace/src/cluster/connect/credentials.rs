//! Who we are to the API server, from whichever source the kubeconfig names.

use std::fs;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use secrecy::ExposeSecret;

use super::{
    kubeconfig::{Chosen, content, given},
    oidc, plugin,
};

/// Whoever rotates a token file does so well before the token ends.
const TOKEN_FILE_LIFE: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub token: Option<String>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Also returns when they have to be obtained again. The sources have kubectl's order.
pub async fn obtain(chosen: &Chosen) -> Result<(Credentials, Option<Timestamp>)> {
    let user = &chosen.user;
    let certificate = content(
        "client-certificate",
        user.client_certificate_data.as_deref(),
        user.client_certificate.as_deref(),
    )?;
    let key = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    let identity = certificate.zip(content("client-key", key, user.client_key.as_deref())?);
    let inline = given(user.token.as_ref().map(ExposeSecret::expose_secret));
    let is_oidc = user.auth_provider.iter().any(|it| it.name == "oidc");
    let (token, expiry) = match (given(user.token_file.as_deref()), inline, &user.exec) {
        (Some(file), ..) => {
            let token = fs::read_to_string(file).or_else(|it| inline.map(Into::into).ok_or(it));
            let token = token.with_context(|| format!("cannot read the tokenFile {file}"))?;
            (Some(token), Some(Timestamp::now() + TOKEN_FILE_LIFE))
        }
        (None, Some(token), _) => (Some(token.to_owned()), None),
        _ if is_oidc => {
            let (token, expiry) = oidc::token(chosen).await?;
            (Some(token), expiry)
        }
        (.., Some(exec)) if identity.is_none() && given(user.username.as_deref()).is_none() => {
            let mut status = plugin::run(exec, &chosen.cluster).await?;
            let identity = status.client_certificate_data.zip(status.client_key_data);
            let identity = identity.filter(|(certificate, _)| !certificate.is_empty());
            let credentials = Credentials {
                token: status.token.take_if(|token| !token.is_empty()),
                identity: identity.map(|(certificate, key)| (certificate.into(), key.into())),
            };
            return Ok((credentials, status.expiration_timestamp));
        }
        _ => (None, None),
    };
    Ok((Credentials { token, identity }, expiry))
}
