//! Names this build by its sources, its compiler and its target, so that a worker can refuse any other.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

fn add(path: &Path, hasher: &mut DefaultHasher) -> std::io::Result<()> {
    if path.is_file() {
        std::fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut paths = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| add(path, hasher))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut hasher = DefaultHasher::new();
    // These are all that a task runs, or that its messages are made of.
    for path in ["../core/src", "../connectors/src", "../engine/src", "../runner/src", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
        add(Path::new(path), &mut hasher)?;
    }
    (std::env::var("TARGET")?, Command::new(std::env::var("RUSTC")?).arg("--version").output()?.stdout)
        .hash(&mut hasher);
    println!("cargo::rustc-env=TIEOUT_BUILD={:016x}", hasher.finish());
    Ok(())
}
