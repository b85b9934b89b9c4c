//! Developer commands: `cargo xtask COMMAND`.

mod ebpf;
mod process;
mod toolchain;
mod tools;

use std::env;
use std::process::ExitCode;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  ebpf [--check]   Rebuild the committed eBPF object, or only lint and compare it
";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args[..] {
        _ if env::var_os(ebpf::AS_RUSTC_WRAPPER).is_some() => ebpf::wrap_rustc(),
        ["ebpf"] => ebpf::write(),
        ["ebpf", "--check"] => toolchain::Toolchain::pinned()
            .and_then(|toolchain| ebpf::clippy(&toolchain).and_then(|()| ebpf::check(&toolchain))),
        _ => {
            eprint!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
