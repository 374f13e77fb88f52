//! The `tieout` binary.

fn main() -> std::process::ExitCode {
    tieout_cli::main(tieout_connectors::systems())
}
