//! A cache of the tokenizers that this process has built. Building one is slow, and the crate never
//! frees all of its memory. So runs share a tokenizer for as long as its files' content stays the
//! same.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Words;

const MAX_CACHED: usize = 8;

/// The most recently used tokenizer comes last.
static CACHE: Mutex<Vec<Arc<Loaded>>> = Mutex::new(Vec::new());

pub struct Loaded {
    pub tokenizer: tokenizers::Tokenizer,
    /// The result of [`Words::of`], whose search is slow.
    pub words: OnceLock<Words>,
    path: PathBuf,
    content: u64,
}

/// Returns the cached tokenizer for `content`, or builds it. `content` is a digest of everything
/// that `build` reads. An older version of the same `path` is dropped.
pub fn shared(
    path: &Path,
    content: u64,
    build: impl FnOnce() -> tokenizers::Result<tokenizers::Tokenizer>,
) -> tokenizers::Result<Arc<Loaded>> {
    let mut kept = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let found = kept.iter().find(|loaded| loaded.content == content).cloned();
    kept.retain(|loaded| loaded.content != content && loaded.path != path);
    let loaded = match found {
        Some(loaded) => loaded,
        None => {
            log::debug!("loading the tokenizer {}", path.display());
            let (tokenizer, words) = (build()?, OnceLock::new());
            Arc::new(Loaded { tokenizer, words, path: path.to_owned(), content })
        }
    };
    if kept.len() == MAX_CACHED {
        kept.remove(0);
    }
    kept.push(Arc::clone(&loaded));
    Ok(loaded)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::record::Tokens;
    use crate::workload::tokenizer::Tokenizer;

    #[test]
    fn runs_share_a_tokenizer_until_its_file_changes_even_at_the_same_size_and_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |merge: &str| {
            let vocabulary = r#"{"a": 0, "b": 1, "ab": 2, "ba": 3}"#;
            let json = format!(
                r#"{{"model": {{"type": "BPE", "vocab": {vocabulary}, "merges": ["{merge}"]}}}}"#
            );
            fs::write(file.path(), json).unwrap();
            file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
            Tokenizer::load(file.path().to_str().unwrap()).unwrap()
        };
        let [first, again, changed] = ["a b", "a b", "b a"].map(load);
        assert!(Arc::ptr_eq(&first.loaded, &again.loaded));
        assert_eq!([again, changed].map(|t| t.count("ab").unwrap()), [Tokens(1), Tokens(2)]);
    }
}
