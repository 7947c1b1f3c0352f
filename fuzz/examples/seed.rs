//! Fills each fuzz target's corpus with its seed inputs.

use std::path::Path;
use std::{fs, io};

use tokenwire_fuzz::properties::seeds::seeds;

fn main() -> io::Result<()> {
    let fuzz = Path::new(env!("CARGO_MANIFEST_DIR"));
    for target in ["chunked", "sse", "ndjson", "reply", "dialect", "dataset"] {
        let corpus = fuzz.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        for (nth, seed) in seeds(target, &fuzz.join("../tests/captures")).iter().enumerate() {
            fs::write(corpus.join(format!("seed-{nth}")), seed)?;
        }
    }
    Ok(())
}
