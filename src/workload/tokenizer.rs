//! A Hugging Face tokenizer. No other module knows the `tokenizers` crate.

use std::path::{Path, PathBuf};

use super::hub::{self, HubError};
use crate::units::Tokens;

const FILE_NAME: &str = "tokenizer.json";

#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error(
        "there is no {FILE_NAME} at {0}. Give --tokenizer a hub name, a folder that holds one, or the file"
    )]
    NotFound(String),
    #[error(
        "cannot fetch the tokenizer {name}: {cause}. Check the name, or give --tokenizer a local folder"
    )]
    Hub { name: String, cause: HubError },
    #[error("{} is not a valid {FILE_NAME}: {cause}. Check --tokenizer", path.display())]
    Invalid { path: PathBuf, cause: String },
    #[error("the tokenizer cannot encode a prompt: {0}. Try another --tokenizer")]
    Encode(String),
    #[error(
        "the tokenizer has no tokens that stay whole when joined, so prompts of an exact length cannot be made. Try --skip-tokenizer-init"
    )]
    NoWords,
}

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// Loads a file, a folder, or a hub repository.
    pub fn load(name: &str) -> Result<Self, TokenizerError> {
        let path = Path::new(name);
        let file = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
        if file.is_file() {
            Self::read(&file)
        } else if !path.exists() && hub::is_repository_name(name) && !name.ends_with(".json") {
            let fetched = hub::fetch(name, FILE_NAME);
            Self::read(
                &fetched.map_err(|cause| TokenizerError::Hub { name: name.to_owned(), cause })?,
            )
        } else {
            Err(TokenizerError::NotFound(name.to_owned()))
        }
    }

    /// Whether a model's name is worth trying as a tokenizer's. A bare name such as `llama3` is
    /// nearly always a server's own alias, and is not sent to the hub.
    pub fn may_exist_for(model: &str) -> bool {
        Path::new(model).join(FILE_NAME).is_file()
            || (hub::is_repository_name(model) && model.contains('/'))
    }

    fn read(path: &Path) -> Result<Self, TokenizerError> {
        let invalid = |cause: String| TokenizerError::Invalid { path: path.to_owned(), cause };
        let mut json = String::new();
        super::input::open_text(path)
            .and_then(|mut text| text.read_to_string(&mut json))
            .map_err(|error| invalid(error.to_string()))?;
        // The crate panics on some malformed JSON, which a syntax check rules out.
        serde_json::from_str::<serde::de::IgnoredAny>(&json).map_err(|e| invalid(e.to_string()))?;
        let mut tokenizer: tokenizers::Tokenizer =
            json.parse().map_err(|error: tokenizers::Error| invalid(error.to_string()))?;
        // Either setting would falsify counts.
        tokenizer.with_padding(None).with_truncation(None).map_err(|e| invalid(e.to_string()))?;
        Ok(Self(tokenizer))
    }

    /// The number of tokens in `text`, without special tokens.
    pub fn count(&self, text: &str) -> Result<Tokens, TokenizerError> {
        self.ids(text).map(|ids| Tokens::of(ids.len()))
    }

    pub(super) fn ids(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        let encoding = self.0.encode_fast(text, false);
        Ok(encoding.map_err(|error| TokenizerError::Encode(error.to_string()))?.get_ids().to_vec())
    }

    /// How many special tokens are added to every prompt.
    pub(super) fn added_specials(&self) -> Tokens {
        use tokenizers::PostProcessor;
        Tokens::of(self.0.get_post_processor().map_or(0, |post| post.added_tokens(false)))
    }

    /// The vocabulary in the order of its ids, which puts common tokens first.
    pub(super) fn vocabulary(&self) -> impl Iterator<Item = (u32, String)> {
        let added = self.0.get_added_tokens_decoder();
        (0..self.0.get_vocab_size(false) as u32)
            .filter(move |id| !added.contains_key(id))
            .filter_map(|id| Some((id, self.0.id_to_token(id)?)))
    }
}
