//! Finds words that are one token each, and stay one token each when joined. A prompt of N such
//! words has exactly N tokens. The words are ASCII letters, so they need no escaping in JSON.

use super::{Tokenizer, TokenizerError};
use crate::record::Tokens;

/// The longest word, with its leading space.
pub const MAX_WORD_BYTES: usize = 15;
const MAX_WORDS: usize = 4096;
const MAX_OPENER_TRIALS: usize = 2048;
const MIN_WORDS: usize = 8;
/// How many words are checked in one call to the tokenizer.
const BATCH: usize = 64;
/// How vocabularies spell the space before a word.
const SPACE_MARKS: [char; 3] = ['Ġ', '▁', ' '];

/// The words to use without a tokenizer. Each is one token in nearly every vocabulary.
const COMMON_WORDS: &str = "able about after again air all also and answer any area back bad base \
    because bed before best big black blue body book both box boy build but call can car care case \
    change check child city class clear close cold color come cost could country course cover cut \
    dark data day deep dog door down draw drive each early earth easy end even ever face fact fall \
    family far fast feel few field find fire first fish five food form four free friend from front \
    full game give good great green ground group grow half hand hard have head hear heart help here \
    high hold home hope hour house idea just keep key kind know land large last late law lead learn \
    left less letter level life light like line list little live long look love low main make man \
    many map mark may mean mind money month more most move much music name near need never new next \
    night north note now number off old once one only open order other over own page paper part pass \
    past people person place plan play point power press question read real red rest right river \
    road rock room round rule run same say school sea second see set short show side sign simple size \
    small some sound south space stand star start state step still stop story street strong study \
    such sun table take talk team tell test than that then there thing think three time top town tree \
    true try turn two under use very voice wait walk wall want watch water way week well west white \
    whole why will wind with wood word work world write year young";

/// The vocabulary of synthetic text.
#[derive(Clone, Debug)]
pub struct Words {
    /// Words that are one token at the very start of a text. A prompt has no leading space, because
    /// chat templates would trim it and SentencePiece would count it.
    pub openers: Vec<String>,
    /// The words for the rest of a text, each with its leading space.
    pub followers: Vec<String>,
    /// The special tokens that a server adds to every prompt.
    pub added_specials: Tokens,
}

impl Words {
    /// Searches the tokenizer's vocabulary, once for each tokenizer.
    pub fn of(tokenizer: Option<&Tokenizer>) -> Result<Self, TokenizerError> {
        let Some(tokenizer) = tokenizer else {
            let words = || COMMON_WORDS.split_whitespace();
            return Ok(Self {
                openers: words().map(str::to_owned).collect(),
                followers: words().map(|word| format!(" {word}")).collect(),
                added_specials: Tokens::ZERO,
            });
        };
        if let Some(known) = tokenizer.loaded.words.get() {
            return Ok(known.clone());
        }
        // A vocabulary of single characters has no words, but its letters can be joined as they are.
        for (separator, min_letters) in [(" ", 2), (" ", 1), ("", 1)] {
            let words = Self::search(tokenizer, separator, min_letters)?;
            if words.followers.len() >= MIN_WORDS && words.pass_spot_check(tokenizer)? {
                log::debug!("the tokenizer has {} words that stay whole", words.followers.len());
                return Ok(tokenizer.loaded.words.get_or_init(|| words).clone());
            }
        }
        Err(TokenizerError::NoWords)
    }

    pub fn mean_bytes(&self) -> f64 {
        self.followers.iter().map(String::len).sum::<usize>() as f64
            / self.followers.len().max(1) as f64
    }

    /// Finds the words of at least `min_letters` that stay one token each when `separator` joins
    /// them.
    fn search(
        tokenizer: &Tokenizer,
        separator: &str,
        min_letters: usize,
    ) -> Result<Self, TokenizerError> {
        let is_word = |word: &str| {
            (min_letters..MAX_WORD_BYTES).contains(&word.len())
                && word.bytes().all(|b| b.is_ascii_alphabetic())
        };
        let (mut marked, mut bare) = (Vec::new(), Vec::new());
        for (id, token) in tokenizer.vocabulary() {
            match token.strip_prefix(SPACE_MARKS).or_else(|| token.strip_suffix("</w>")) {
                Some(word) if is_word(word) => marked.push((id, format!("{separator}{word}"))),
                None if is_word(&token) => bare.push((id, format!("{separator}{token}"))),
                _ => {}
            }
            if marked.len() == MAX_WORDS {
                break;
            }
        }
        let mut candidates = if marked.len() >= MIN_WORDS { marked } else { bare };
        candidates.truncate(MAX_WORDS);

        let mut openers = Vec::new();
        for (_, word) in candidates.iter().take(MAX_OPENER_TRIALS) {
            if tokenizer.ids(word.trim_start())?.len() == 1 {
                openers.push(word.trim_start().to_owned());
            }
        }
        let mut followers = Vec::new();
        if let Some(opener) = openers.first() {
            for batch in candidates.chunks(BATCH) {
                let batch_is_whole = stay_whole(tokenizer, opener, batch)?;
                for candidate in batch.chunks(1) {
                    if batch_is_whole || stay_whole(tokenizer, opener, candidate)? {
                        followers.extend(candidate.iter().map(|(_, word)| word.clone()));
                    }
                }
            }
        }
        Ok(Self { openers, followers, added_specials: tokenizer.added_specials() })
    }

    /// Checks that the count is still exact when the words are joined in another order than the
    /// search used.
    fn pass_spot_check(&self, tokenizer: &Tokenizer) -> Result<bool, TokenizerError> {
        const WORDS: usize = 2048;
        let scattered = (1..WORDS).map(|n| &*self.followers[n * n * 31 / 7 % self.followers.len()]);
        let text: String =
            self.openers.last().map(String::as_str).into_iter().chain(scattered).collect();
        Ok(tokenizer.count(&text)? == Tokens::of(WORDS))
    }
}

/// Whether `words`, joined after `opener`, encode to exactly their own ids.
fn stay_whole(
    tokenizer: &Tokenizer,
    opener: &str,
    words: &[(u32, String)],
) -> Result<bool, TokenizerError> {
    let text: String = [opener].into_iter().chain(words.iter().map(|(_, word)| &**word)).collect();
    Ok(tokenizer.ids(&text)?.iter().skip(1).eq(words.iter().map(|(id, _)| id)))
}
