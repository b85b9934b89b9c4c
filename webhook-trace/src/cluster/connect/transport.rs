//! An HTTP client for one cluster and one set of credentials, through a proxy if there is one.

use std::{env, error::Error, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use rustls::ClientConfig;
use tower::{BoxError, Service, ServiceBuilder};

use super::{
    credentials::Credentials,
    kubeconfig::{Chosen, content, given},
    tls::{self, Trust},
};
use crate::model::ProxySettings;

/// For the dial and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn client(chosen: &Chosen, credentials: &Credentials) -> Result<Client> {
    let cluster = &chosen.cluster;
    let authorities = content(
        "certificate-authority",
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.as_deref(),
    )?;
    let is_unchecked = cluster.insecure_skip_tls_verify == Some(true);
    let has_tls = is_unchecked || authorities.is_some() || credentials.identity.is_some();
    let config = config(chosen, credentials, has_tls)?;
    let trust = match &authorities {
        _ if is_unchecked || config.cluster_url.scheme_str() == Some("http") => Trust::Anybody,
        Some(pem) => Trust::Authorities(pem),
        None => Trust::System,
    };
    let tls = tls::config(&trust, credentials.identity.as_ref())?;

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let proxy = given(cluster.proxy_url.as_deref()).map(str::to_owned);
    let Some(proxy) = proxy.or_else(|| proxy_in_env(&config.cluster_url)) else {
        return over(tcp, tls, &config);
    };
    let proxy = Matcher::builder().all(proxy).build();
    // The error leaves the URL out, as that may hold a password.
    let proxy = (proxy.intercept(&config.cluster_url)).context("the proxy's URL is not valid")?;
    let address = proxy.uri().clone();
    match address.scheme_str() {
        Some("http" | "https") => {
            let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone());
            let to_proxy = to_proxy.https_or_http().enable_http1().wrap_connector(tcp);
            let mut tunnel = Tunnel::new(address, to_proxy);
            if let Some(header) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(header.clone());
            }
            over(tunnel, tls, &config)
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(address, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            over(socks, tls, &config)
        }
        _ => bail!("the proxy {address} is neither http, https nor socks5"),
    }
}

/// What kube's own layers need: the URL, and what goes into each request's headers.
fn config(chosen: &Chosen, credentials: &Credentials, has_tls: bool) -> Result<Config> {
    let server = given(chosen.cluster.server.as_deref()).context("the cluster has no server")?;
    let url = match (server.contains("://"), has_tls) {
        (true, _) => server.parse(),
        (false, true) => format!("https://{server}").parse(),
        (false, false) => format!("http://{server}").parse(),
    };
    let mut config = Config::new(url.with_context(|| format!("the server {server} is no URL"))?);
    config.tls_server_name = given(chosen.cluster.tls_server_name.as_deref()).map(Into::into);
    let token = credentials.token.as_deref().map(str::trim);
    ensure!(
        token.is_none_or(|token| HeaderValue::from_str(token).is_ok()),
        "the token has a line break or a control character in it"
    );
    let mut user = chosen.user.clone();
    (user.token, user.token_file, user.exec) = (token.map(Into::into), None, None);
    user.auth_provider.take_if(|it| it.name == "oidc");
    user.username.take_if(|name| name.is_empty());
    config.auth_info = user;
    Ok(config)
}

fn proxy_in_env(server: &Uri) -> Option<String> {
    let variable = |name: &str| {
        let value = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        value(&name.to_uppercase()).or_else(|| value(name))
    };
    let settings = ProxySettings {
        https_proxy: variable(&format!("{}_proxy", server.scheme_str()?))?,
        no_proxy: variable("no_proxy").unwrap_or_default(),
    };
    let host = server.host()?.trim_matches(['[', ']']);
    settings.applies_to(host).then_some(settings.https_proxy)
}

fn over<C>(connector: C, tls: ClientConfig, config: &Config) -> Result<Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Error + Send + Sync + 'static,
{
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name
            .try_into()
            .context("the tls-server-name is not valid")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(connector));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let http = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, "default"))
}
