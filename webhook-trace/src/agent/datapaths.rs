//! Which datapaths this node uses, by its devices, and what each hides from the sensor.

use std::{collections::BTreeMap, io, iter, os::fd::AsRawFd};

use nix::{
    libc,
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket},
};

use super::procfs::IPVS_DEVICE;
use crate::{
    model::{Datapath, DatapathKind},
    sensor::DropReasons,
};

/// The devices that the `ipip` and `ip6_tunnel` modules make in every namespace, used or not.
const FALLBACKS: [&str; 2] = ["tunl0", "ip6tnl0"];

struct Device {
    name: String,
    /// The driver's word, such as `veth`. Empty for hardware.
    kind: String,
    is_up: bool,
    /// A program in its driver or its card sees packets before the kernel does.
    has_xdp: bool,
}

/// It can wait for the kernel's network lock, so it must not run on the agent's main thread.
pub(super) fn find(reasons: &DropReasons) -> io::Result<Vec<Datapath>> {
    let mut found = BTreeMap::new();
    for device in devices()? {
        let xdp = device.has_xdp.then_some(DatapathKind::Xdp);
        for kind in kind_of(&device).into_iter().chain(xdp) {
            found.entry(kind).or_insert(device.name.clone());
        }
    }
    let datapath = |(kind, device)| {
        let hides_drops = match kind {
            DatapathKind::OpenVSwitch => !reasons.learn_open_vswitch(),
            DatapathKind::Tun | DatapathKind::Xdp => true,
            _ => false,
        };
        Datapath {
            unseen: unseen(&kind, hides_drops).map(str::to_owned),
            kind,
            device,
            hides_drops,
            dropped: None,
        }
    };
    Ok(found.into_iter().map(datapath).collect())
}

fn kind_of(device: &Device) -> Option<DatapathKind> {
    Some(match (device.kind.as_str(), device.name.as_str()) {
        (_, name) if FALLBACKS.contains(&name) && !device.is_up => return None,
        ("geneve", _) => DatapathKind::Geneve,
        ("ipip" | "ip6tnl", _) => DatapathKind::Ipip,
        ("dummy", IPVS_DEVICE) => DatapathKind::Ipvs,
        ("netkit", _) => DatapathKind::Netkit,
        ("openvswitch", _) => DatapathKind::OpenVSwitch,
        ("tun", _) if device.is_up => DatapathKind::Tun,
        ("vxlan", _) => DatapathKind::Vxlan,
        ("wireguard", _) => DatapathKind::WireGuard,
        _ => return None,
    })
}

fn unseen(kind: &DatapathKind, hides_drops: bool) -> Option<&'static str> {
    match kind {
        DatapathKind::Ipvs => {
            Some("IPVS hides which endpoint it chose, so only the webhook's side names the pod")
        }
        DatapathKind::OpenVSwitch if hides_drops => Some(
            "Open vSwitch reports no drops on this kernel (Linux 6.6 does), so a packet that its \
             flows discard has no event",
        ),
        DatapathKind::Tun => {
            Some("a TUN device hands packets to a program, and one that it discards has no event")
        }
        DatapathKind::Xdp => Some(
            "an XDP program sees packets before the kernel does, and one that it discards is unseen",
        ),
        DatapathKind::WireGuard => Some(
            "WireGuard encrypts packets, so a drop of one is seen but not whose it was, and what \
             WireGuard itself rejects is unseen",
        ),
        _ => None,
    }
}

const MESSAGE_HEADER: usize = size_of::<libc::nlmsghdr>();
/// `struct ifinfomsg`, whose flags are its third word.
const DEVICE_HEADER: usize = 16;

/// `/sys` does not give every device's kind, and netlink does.
fn devices() -> io::Result<Vec<Device>> {
    const DUMP: u16 = 0x301;
    let socket = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let request = [
        &32_u32.to_ne_bytes()[..],
        &libc::RTM_GETLINK.to_ne_bytes(),
        &DUMP.to_ne_bytes(),
        &[0; 8 + DEVICE_HEADER],
    ];
    send(socket.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let (mut devices, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let len = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let messages = split(&buffer[..len], |bytes| {
            usize::try_from(u32::from_ne_bytes(*bytes.first_chunk()?)).ok()
        });
        for message in messages {
            if message.get(4..6) != Some(&libc::RTM_NEWLINK.to_ne_bytes()) {
                return Ok(devices);
            }
            devices.extend(message.get(MESSAGE_HEADER..).and_then(device));
        }
    }
}

fn device(message: &[u8]) -> Option<Device> {
    const XDP_ATTACHED: u16 = 2;
    /// In this mode the kernel runs the program, and reports its drops.
    const XDP_GENERIC: u8 = 2;
    let (header, attributes) = message.split_at_checked(DEVICE_HEADER)?;
    let text = |bytes| {
        String::from_utf8_lossy(bytes)
            .trim_end_matches('\0')
            .to_owned()
    };
    let kind = attribute(attributes, libc::IFLA_LINKINFO)
        .and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    let xdp = attribute(attributes, libc::IFLA_XDP).and_then(|xdp| attribute(xdp, XDP_ATTACHED));
    Some(Device {
        has_xdp: xdp.is_some_and(|mode| !matches!(mode, [0 | XDP_GENERIC])),
        name: text(attribute(attributes, libc::IFLA_IFNAME)?),
        kind: kind.map(text).unwrap_or_default(),
        is_up: i32::from_ne_bytes(*header[8..].first_chunk()?) & libc::IFF_UP != 0,
    })
}

fn attribute(attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    const FLAGS: u16 = 0xc000;
    let short = |bytes: &[u8]| Some(u16::from_ne_bytes(*bytes.first_chunk()?));
    split(attributes, |bytes| short(bytes).map(usize::from))
        .find(|attribute| short(&attribute[2..]).is_some_and(|kind| kind & !FLAGS == wanted))
        .map(|attribute| &attribute[4..])
}

/// Messages and attributes both begin with their length, and are padded to four bytes.
fn split(mut bytes: &[u8], len_of: impl Fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let len = len_of(bytes).filter(|len| *len >= 4)?;
        let item = bytes.get(..len)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some(item)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_this_machines_loopback() {
        let devices = devices().unwrap();
        let loopback = devices.iter().find(|device| device.name == "lo").unwrap();
        assert!(loopback.is_up && kind_of(loopback).is_none());
    }

    #[test]
    fn a_modules_own_device_counts_only_when_it_is_up() {
        let ipip = |name: &str, is_up| {
            kind_of(&Device {
                name: name.to_owned(),
                kind: "ipip".to_owned(),
                is_up,
                has_xdp: false,
            })
        };
        assert_eq!(ipip("tunl0", false), None);
        assert_eq!(ipip("tunl0", true), Some(DatapathKind::Ipip));
        assert_eq!(ipip("flannel.ipip", false), Some(DatapathKind::Ipip));
    }
}
