//! Creates a netkit pair, which Debian 12's `ip` cannot.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::libc;
use socket2::{Protocol, Socket, Type};
use webhook_trace_lab::host::Netns;

const PEER_INFO: u16 = 1;
const POLICY: u16 = 3;
const DROP: u32 = 2;

/// `name` is the node's end, and `eth0` the pod's. With `drops`, it passes nothing to the pod.
pub fn add(node: &Netns, name: &str, pod: &Netns, drops: bool) -> Result<()> {
    const CREATE_AND_CONFIRM: u16 = 0x605;
    let pod = File::open(pod.path())?;
    let named = |name: &str| {
        let name = attribute(libc::IFLA_IFNAME, format!("{name}\0").as_bytes());
        [vec![0; size_of::<libc::ifinfomsg>()], name].concat()
    };
    let in_pod = attribute(libc::IFLA_NET_NS_FD, &pod.as_raw_fd().to_ne_bytes());
    let data = [
        attribute(PEER_INFO, &[named("eth0"), in_pod].concat()),
        attribute(POLICY, &(u32::from(drops) * DROP).to_ne_bytes()),
    ];
    let info = [
        attribute(libc::IFLA_INFO_KIND, b"netkit"),
        attribute(libc::IFLA_INFO_DATA, &data.concat()),
    ];
    let body = [named(name), attribute(libc::IFLA_LINKINFO, &info.concat())].concat();
    let message = [
        &u32::try_from(size_of::<libc::nlmsghdr>() + body.len())?.to_ne_bytes()[..],
        &libc::RTM_NEWLINK.to_ne_bytes(),
        &CREATE_AND_CONFIRM.to_ne_bytes(),
        &[0; 8],
        &body,
    ];
    node.enter(|| {
        let route = Protocol::from(libc::NETLINK_ROUTE);
        let mut socket = Socket::new(libc::AF_NETLINK.into(), Type::RAW, Some(route))?;
        socket.send(&message.concat())?;
        let mut reply = [0; 20];
        socket.read_exact(&mut reply)?;
        match i32::from_ne_bytes(reply[16..].try_into()?) {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(-code)).context("cannot add a netkit pair"),
        }
    })
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = u16::try_from(4 + value.len()).expect("attributes are short");
    let mut bytes = [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
