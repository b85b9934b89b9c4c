//! Stands in for the kubelets' port-forwarding, so that a cluster can have agents by the thousand.
//!
//! Each of the lab's own nodes leads to its real agent. A phantom node leads to that of `worker2`,
//! which then answers under the phantom's name.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use tungstenite::Message;
use tungstenite::handshake::server::{Request, Response};
use tungstenite::http::HeaderValue;

use crate::agent::Ports;
use crate::cluster::{Api, Family, Lab, NodeId, Subject};
use crate::host::Netns;
use crate::relay::Listener;
use crate::workload::phantom;

const KUBELET_PORT: u16 = 10250;

pub struct Forwarders(#[expect(dead_code, reason = "they serve until dropped")] Vec<Listener>);

impl Forwarders {
    /// Also makes a pod in `namespace` for the agent of each of the lab's nodes.
    pub fn start(lab: &Lab, namespace: &str) -> Result<Self> {
        let subject = Subject {
            common_name: "kubelet",
            ..Subject::default()
        };
        let identity = lab.ca.issue(subject, &lab.site.dir)?;
        let config = ServerConfig::builder_with_provider(crate::roles::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(&identity.cert)?],
                PrivateKeyDer::from_pem_file(&identity.key)?,
            )?;
        let config = Arc::new(config);
        let listeners = NodeId::ALL.map(|id| {
            let (net, config, ip) = (
                lab.node(id).host.net.clone(),
                config.clone(),
                id.address(Family::V4),
            );
            agent_pod(&lab.api, namespace, id.name(), &ip.to_string())?;
            Listener::start(
                &lab.node(id).host.net,
                SocketAddr::new(ip, KUBELET_PORT),
                move |client, _| {
                    client.set_nodelay(true)?;
                    let stream = StreamOwned::new(ServerConnection::new(config.clone())?, client);
                    forward(stream, &net, id.name())
                },
            )
        });
        Ok(Self(listeners.into_iter().collect::<Result<_>>()?))
    }
}

/// As long as `worker2`, so that an answer keeps its length when the name is replaced.
pub fn phantom_name(number: u32) -> String {
    format!("n{number:06}")
}

/// Makes a node, and a pod for its agent.
pub fn add_phantom_node(api: &Api, namespace: &str, number: u32) -> Result<()> {
    let name = phantom_name(number);
    let images = (0..30).map(|n| json!({"names": [format!("images.lab.test/app-{n}@sha256:{number:032x}{n:032x}")], "sizeBytes": n << 20}));
    api.create(&json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
        "status": {
            "addresses": [{"type": "InternalIP", "address": NodeId::Worker2.address(Family::V4)}],
            "conditions": [{"type": "Ready", "status": "True"}], "images": images.collect::<Vec<_>>(),
        },
    }))?;
    agent_pod(
        api,
        namespace,
        &name,
        &phantom::address(30_000 + number).to_string(),
    )
}

fn agent_pod(api: &Api, namespace: &str, node: &str, ip: &str) -> Result<()> {
    let labels = json!({"app.kubernetes.io/name": "webhook-trace"});
    let mut pod = phantom::pod(namespace, &format!("agent-{node}"), node, &labels);
    pod["spec"]["hostNetwork"] = json!(true);
    phantom::run(api, &pod, ip)
}

fn forward(stream: impl Read + Write, net: &Netns, own_name: &str) -> Result<()> {
    const DATA: u8 = 0;
    const ERRORS: u8 = 1;
    let mut path = String::new();
    let socket = tungstenite::accept_hdr(stream, |request: &Request, mut response: Response| {
        request.uri().path().clone_into(&mut path);
        let protocol = HeaderValue::from_static("v4.channel.k8s.io");
        response
            .headers_mut()
            .insert("Sec-WebSocket-Protocol", protocol);
        Ok(response)
    });
    let mut socket = socket.ok().context("no WebSocket")?;
    let (_, node) = path.rsplit_once("/agent-").context("not an agent's pod")?;
    let [low, high] = Ports::DEFAULT.api.port().to_le_bytes();
    for channel in [DATA, ERRORS] {
        socket.send(Message::binary(vec![channel, low, high]))?;
    }
    // The client sends each request in one piece, and none has a body.
    while let Message::Binary(request) = socket.read()? {
        let request = str::from_utf8(&request[1..])?;
        let answer = if node == own_name {
            ask(net, request)?
        } else {
            let answer = ask(net, &request.replace("gzip", "identity"))?;
            let renamed = String::from_utf8(answer)?.replace(own_name, node);
            renamed.into_bytes()
        };
        for piece in answer.chunks(32 << 10) {
            socket.send(Message::binary([&[DATA], piece].concat()))?;
        }
    }
    Ok(())
}

/// The whole answer of the node's agent, as if its connection stayed open.
fn ask(net: &Netns, request: &str) -> Result<Vec<u8>> {
    const CLOSE: &str = "connection: close\r\n";
    let mut agent = net.enter(|| Ok(TcpStream::connect(Ports::DEFAULT.api)?))?;
    agent.write_all(
        request
            .replacen("\r\n", &format!("\r\n{CLOSE}"), 1)
            .as_bytes(),
    )?;
    let mut answer = Vec::new();
    agent.read_to_end(&mut answer)?;
    let header = answer
        .windows(CLOSE.len())
        .position(|it| it == CLOSE.as_bytes());
    let header = header.context("the agent did not close")?;
    answer.drain(header..header + CLOSE.len());
    Ok(answer)
}
