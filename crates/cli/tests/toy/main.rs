//! tieout with one more system, to show that a connector is one module and one line. The conformance suite in
//! `integration/tests/conformance` runs on it.

mod toy;

fn main() -> std::process::ExitCode {
    tieout_cli::main(tieout_connectors::systems().with(toy::SYSTEM))
}
