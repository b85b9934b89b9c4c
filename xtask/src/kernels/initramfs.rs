//! The guest's whole file system.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Kernel, userland};
use crate::process::Run;
use crate::tools::catalog::BUSYBOX;
use crate::tree::Tree;

/// In the order of loading. One that a kernel lacks is built in.
const MODULES: &str = "
    veth dummy crc32c_generic libcrc32c nfnetlink nf_tables nf_reject_ipv4 nft_reject nft_reject_ipv4
    nf_defrag_ipv4 nf_defrag_ipv6 nf_conntrack nf_nat nft_chain_nat nft_masq nft_redir
    ip_vs ip_vs_rr
    llc stp garp mrp 8021q
    udp_tunnel ip6_udp_tunnel geneve tunnel4 ip_tunnel ipip
    libchacha chacha-x86_64 chacha-neon poly1305-x86_64 poly1305-neon libchacha20poly1305
    libcurve25519-generic curve25519-x86_64 wireguard
    nsh psample nf_conncount openvswitch";

pub fn build(kernel: &Kernel, product: &Path, tests: &Path) -> Result<PathBuf> {
    let tree = Tree::new(&format!("initramfs-{}", kernel.series.replace('.', "-")))?;
    userland::add(&tree, kernel.arch)?;
    tree.copy_program("sbin/webhook-trace", product)?;
    tree.copy_program("sbin/guest", tests)?;
    tree.link("var/run", "/run")?;
    for (order, module) in MODULES.split_whitespace().enumerate() {
        let is_it = |file: &&PathBuf| file.to_string_lossy().contains(&format!("/{module}.ko"));
        if let Some(file) = kernel.files.iter().find(is_it) {
            let name = file.file_name().unwrap_or_default().display();
            tree.copy(&format!("modules/{order:02}-{name}"), file)?;
        }
    }
    tree.write("init", include_str!("init.sh"))?;
    fs::set_permissions(tree.place("init")?, fs::Permissions::from_mode(0o755))?;

    let archive = tree.dir().with_extension("cpio");
    Command::new("sh")
        .args(["-c", r#"find . | "$0" cpio -o -H newc -R 0:0"#])
        .arg(BUSYBOX.file("busybox-static")?)
        .current_dir(tree.dir())
        .stdout(File::create(&archive)?)
        .run_quietly()?;
    Ok(archive)
}
