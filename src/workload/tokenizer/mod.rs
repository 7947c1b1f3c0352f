//! Loads a Hugging Face tokenizer and counts tokens with it. No other module uses the `tokenizers`
//! crate.

mod chat_template;
mod loaded;
mod ranked;
mod words;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::chat_template::ChatTemplate;
use self::loaded::Loaded;
pub use self::words::{MAX_WORD_BYTES, Words};
use super::hub::{self, HubError, Repository, Revision};
use crate::record::{Tokens, digest};
use crate::sys::text_file::read_text;

/// The files that may hold a tokenizer, in order of preference.
const FILE_NAMES: [&str; 3] = ["tokenizer.json", "tekken.json", "tiktoken.model"];
const ANY_FILE: &str = "tokenizer.json, tekken.json or tiktoken.model";
pub(super) const CONFIG_FILE: &str = "tokenizer_config.json";
pub(super) const TEMPLATE_FILE: &str = "chat_template.jinja";
pub(super) const TOOL_TEMPLATE_FILE: &str = "additional_chat_templates/tool_use.jinja";
/// The files that may lie beside a tokenizer's own file.
const COMPANIONS: [&str; 3] = [CONFIG_FILE, TEMPLATE_FILE, TOOL_TEMPLATE_FILE];
/// The estimate of a token's size when there is no tokenizer.
const BYTES_PER_TOKEN: usize = 4;

/// Encoding takes some hundred times a text's size in memory, so a longer text is cut at spaces and
/// encoded in pieces.
const MAX_ENCODED_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error(
        "there is no {ANY_FILE} at {0}. Give --tokenizer a hub name, a folder that holds one, or the file"
    )]
    NotFound(String),
    #[error(
        "cannot fetch the tokenizer {name}: {cause}. Check the name, or give --tokenizer a local folder"
    )]
    Hub { name: String, cause: HubError },
    #[error(
        "the hub has no {ANY_FILE} for {0}, and other forms, such as SentencePiece and GGUF, are not read. Check the name, or give --tokenizer a repository or folder that has one"
    )]
    NotOnHub(String),
    #[error("{} is not a valid tokenizer: {cause}. Check --tokenizer", path.display())]
    Invalid { path: PathBuf, cause: String },
    #[error("the tokenizer cannot encode a prompt: {0}. Try another --tokenizer")]
    Encode(String),
    #[error(
        "the tokenizer has no tokens that stay whole when joined, so prompts of an exact length cannot be made. Try --skip-tokenizer-init"
    )]
    NoWords,
    #[error(
        "the tokenizer's chat template cannot be applied: {0}. Use a chat backend, or --skip-chat-template"
    )]
    Template(String),
}

/// A loaded tokenizer. Cloning it is cheap.
#[derive(Clone)]
pub struct Tokenizer {
    loaded: Arc<Loaded>,
    origin: Origin,
}

/// Where a tokenizer came from, and so where its other files are.
#[derive(Clone)]
enum Origin {
    Folder(PathBuf),
    Hub(String, Revision),
}

impl Origin {
    /// The local path of a file beside the tokenizer, or `None` if there is no such file.
    fn file(&self, file: &str) -> Result<Option<PathBuf>, TokenizerError> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Self::Hub(name, revision) => match revision.fetch(file) {
                Ok(path) => Ok(Some(path)),
                Err(cause) if cause.is_absence() => Ok(None),
                Err(cause) => Err(TokenizerError::Hub { name: name.clone(), cause }),
            },
        }
    }
}

/// The tokenizer file that a local path stands for: the file itself, or one in the folder.
fn local_file(path: &Path) -> Option<PathBuf> {
    if path.is_file() { Some(path.to_owned()) } else { file_in(path) }
}

fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

fn from_json(json: &str) -> tokenizers::Result<tokenizers::Tokenizer> {
    // The crate panics on some malformed JSON, which a syntax check rules out.
    serde_json::from_str::<serde::de::IgnoredAny>(json)?;
    let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
    // Padding or truncation would falsify the counts.
    tokenizer.with_padding(None).with_truncation(None)?;
    Ok(tokenizer)
}

/// Counts tokens with a tokenizer, or estimates them if there is none.
#[derive(Clone, Default)]
pub struct Counter(pub Option<Tokenizer>);

impl Counter {
    /// The tokens of `text` alone, without special tokens.
    pub fn text(&self, text: &str) -> Result<Tokens, TokenizerError> {
        let estimate = Tokens::of(text.len().div_ceil(BYTES_PER_TOKEN));
        self.0.as_ref().map_or(Ok(estimate), |tokenizer| tokenizer.count(text))
    }

    /// How many special tokens the server adds to every prompt.
    pub fn specials(&self) -> Tokens {
        self.0.as_ref().map_or(Tokens::ZERO, Tokenizer::added_specials)
    }

    /// The tokens of a prompt as a server counts them, with the special tokens that it adds.
    pub fn prompt(&self, text: &str) -> Result<Tokens, TokenizerError> {
        Ok(self.text(text)? + self.specials())
    }

    /// The tokens of a chat request besides its messages: the special tokens, and the tools in
    /// `fields`.
    pub fn overhead(&self, fields: &Map<String, Value>) -> Result<Tokens, TokenizerError> {
        let tools = fields.get("tools").map(|tools| self.text(&tools.to_string())).transpose()?;
        Ok(self.specials() + tools.unwrap_or_default())
    }
}

impl Tokenizer {
    /// Loads a file, a folder, or a hub repository.
    pub fn load(name: &str) -> Result<Self, TokenizerError> {
        let path = Path::new(name);
        if let Some(file) = local_file(path) {
            Self::read(&file, Origin::Folder(file.with_file_name("")))
        } else if !path.exists() && hub::is_repository_name(name) && !name.ends_with(".json") {
            match Repository::model(name).first_of(&FILE_NAMES, &COMPANIONS) {
                Ok((revision, file)) => Self::read(&file, Origin::Hub(name.to_owned(), revision)),
                Err(HubError::Status(404)) => Err(TokenizerError::NotOnHub(name.to_owned())),
                Err(cause) => Err(TokenizerError::Hub { name: name.to_owned(), cause }),
            }
        } else {
            Err(TokenizerError::NotFound(name.to_owned()))
        }
    }

    /// The files that loading `name` may read, if it is a path.
    pub fn local_files(name: &str) -> Vec<PathBuf> {
        let Some(file) = local_file(Path::new(name)) else { return Vec::new() };
        COMPANIONS.map(|name| file.with_file_name(name)).into_iter().chain([file]).collect()
    }

    /// Whether a model's name is worth trying as a tokenizer's. A bare name such as `llama3` is
    /// nearly always a server's own alias, and is not sent to the hub.
    pub fn may_exist_for(model: &str) -> bool {
        file_in(Path::new(model)).is_some()
            || (hub::is_repository_name(model) && model.contains('/'))
    }

    fn read(path: &Path, origin: Origin) -> Result<Self, TokenizerError> {
        let invalid = |cause: String| TokenizerError::Invalid { path: path.to_owned(), cause };
        let read = |path: &Path| read_text(path).map_err(|error| invalid(error.to_string()));
        let (name, text) = (path.file_name().unwrap_or_default().to_string_lossy(), read(path)?);
        let (is_tiktoken, is_tekken) = (name.ends_with("tiktoken.model"), name.contains("tekken"));
        let config = if is_tiktoken { origin.file(CONFIG_FILE)? } else { None };
        let config = config.map(|path| read(&path)).transpose()?;
        let loaded = loaded::shared(path, digest((&text, &config, is_tiktoken, is_tekken)), || {
            if is_tiktoken {
                ranked::from_tiktoken(&text, config.as_deref())
            } else if is_tekken {
                // A copy that was converted to the format of `tokenizer.json` may have kept the
                // name.
                ranked::from_tekken(&text).or_else(|error| from_json(&text).map_err(|_| error))
            } else {
                from_json(&text)
            }
        });
        Ok(Self { loaded: loaded.map_err(|error| invalid(error.to_string()))?, origin })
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

    fn ids(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        let encoding = self.loaded.tokenizer.encode_fast(text, false);
        Ok(encoding.map_err(|error| TokenizerError::Encode(error.to_string()))?.get_ids().to_vec())
    }

    /// How many special tokens are added to every prompt.
    fn added_specials(&self) -> Tokens {
        self.specials(false)
    }

    /// How many special tokens are added to a pair of a query and a document.
    pub(super) fn added_pair_specials(&self) -> Tokens {
        self.specials(true)
    }

    fn specials(&self, is_pair: bool) -> Tokens {
        use tokenizers::PostProcessor;
        let processor = self.loaded.tokenizer.get_post_processor();
        Tokens::of(processor.map_or(0, |processor| processor.added_tokens(is_pair)))
    }

    /// The vocabulary in the order of its ids, which puts common tokens first.
    fn vocabulary(&self) -> impl Iterator<Item = (u32, String)> {
        let added = self.loaded.tokenizer.get_added_tokens_decoder();
        (0..self.loaded.tokenizer.get_vocab_size(false) as u32)
            .filter(move |id| !added.contains_key(id))
            .filter_map(|id| Some((id, self.loaded.tokenizer.id_to_token(id)?)))
    }
}
