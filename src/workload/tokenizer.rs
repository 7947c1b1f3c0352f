//! A Hugging Face tokenizer. No other module knows the `tokenizers` crate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::read_text;
use super::hub::{self, HubError, Repository};
use crate::units::Tokens;

const FILE_NAME: &str = "tokenizer.json";
/// The estimate when there is no tokenizer.
const BYTES_PER_TOKEN: usize = 4;

/// Encoding takes some hundred times a text's size, so a longer one is cut at spaces.
const MAX_ENCODED_BYTES: usize = 1 << 20;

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

#[derive(Clone)]
pub struct Tokenizer {
    inner: Arc<tokenizers::Tokenizer>,
    home: Home,
}

/// Where the files that belong with a tokenizer are.
#[derive(Clone)]
enum Home {
    Folder(PathBuf),
    Hub(String),
}

/// Counts with a tokenizer, or estimates without one.
#[derive(Clone)]
pub(super) struct Counter(pub Option<Tokenizer>);

impl Counter {
    pub fn text(&self, text: &str) -> Result<Tokens, TokenizerError> {
        let estimate = Tokens::of(text.len().div_ceil(BYTES_PER_TOKEN));
        self.0.as_ref().map_or(Ok(estimate), |tokenizer| tokenizer.count(text))
    }

    pub fn specials(&self) -> Tokens {
        self.0.as_ref().map_or(Tokens::ZERO, Tokenizer::added_specials)
    }

    /// As a server counts a prompt: with the special tokens that it adds.
    pub fn prompt(&self, text: &str) -> Result<Tokens, TokenizerError> {
        Ok(self.text(text)? + self.specials())
    }
}

impl Tokenizer {
    /// Loads a file, a folder, or a hub repository.
    pub fn load(name: &str) -> Result<Self, TokenizerError> {
        let path = Path::new(name);
        let file = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
        if file.is_file() {
            Self::read(&file, Home::Folder(file.with_file_name("")))
        } else if !path.exists() && hub::is_repository_name(name) && !name.ends_with(".json") {
            let fetched = Repository::model(name).fetch(FILE_NAME);
            Self::read(
                &fetched.map_err(|cause| TokenizerError::Hub { name: name.to_owned(), cause })?,
                Home::Hub(name.to_owned()),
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

    fn read(path: &Path, home: Home) -> Result<Self, TokenizerError> {
        let invalid = |cause: String| TokenizerError::Invalid { path: path.to_owned(), cause };
        let json = read_text(path).map_err(|error| invalid(error.to_string()))?;
        // The crate panics on some malformed JSON, which a syntax check rules out.
        serde_json::from_str::<serde::de::IgnoredAny>(&json).map_err(|e| invalid(e.to_string()))?;
        let mut tokenizer: tokenizers::Tokenizer =
            json.parse().map_err(|error: tokenizers::Error| invalid(error.to_string()))?;
        // Either setting would falsify counts.
        tokenizer.with_padding(None).with_truncation(None).map_err(|e| invalid(e.to_string()))?;
        Ok(Self { inner: Arc::new(tokenizer), home })
    }

    /// The path of another file from the tokenizer's folder or repository, if there is one.
    pub(super) fn companion(&self, file: &str) -> Result<Option<PathBuf>, TokenizerError> {
        match &self.home {
            Home::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Home::Hub(name) => match Repository::model(name).fetch(file) {
                Ok(path) => Ok(Some(path)),
                Err(HubError::Offline | HubError::Status(404)) => Ok(None),
                Err(cause) => Err(TokenizerError::Hub { name: name.clone(), cause }),
            },
        }
    }

    /// The number of tokens in `text`, without special tokens.
    pub fn count(&self, text: &str) -> Result<Tokens, TokenizerError> {
        let (mut rest, mut count) = (text, Tokens::ZERO);
        while !rest.is_empty() {
            let most = rest.floor_char_boundary(MAX_ENCODED_BYTES);
            let space = rest[..most].rfind(' ').filter(|at| most < rest.len() && *at > most / 2);
            let (piece, after) = rest.split_at(space.unwrap_or(most));
            (rest, count) = (after, count + Tokens::of(self.ids(piece)?.len()));
        }
        Ok(count)
    }

    pub(super) fn ids(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        let encoding = self.inner.encode_fast(text, false);
        Ok(encoding.map_err(|error| TokenizerError::Encode(error.to_string()))?.get_ids().to_vec())
    }

    /// How many special tokens are added to every prompt.
    pub(super) fn added_specials(&self) -> Tokens {
        self.specials(false)
    }

    /// How many are added to a query and a document together.
    pub(super) fn added_pair_specials(&self) -> Tokens {
        self.specials(true)
    }

    fn specials(&self, is_pair: bool) -> Tokens {
        use tokenizers::PostProcessor;
        Tokens::of(self.inner.get_post_processor().map_or(0, |post| post.added_tokens(is_pair)))
    }

    /// The vocabulary in the order of its ids, which puts common tokens first.
    pub(super) fn vocabulary(&self) -> impl Iterator<Item = (u32, String)> {
        let added = self.inner.get_added_tokens_decoder();
        (0..self.inner.get_vocab_size(false) as u32)
            .filter(move |id| !added.contains_key(id))
            .filter_map(|id| Some((id, self.inner.id_to_token(id)?)))
    }
}
