//! Reads tokenizers that are a ranked list of byte strings: Mistral's `tekken.json`, and Moonshot's
//! `tiktoken.model`. Each is converted to the byte-level BPE that gives the same tokens.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::processors::template::TemplateProcessing;
use tokenizers::{AddedToken, Result, SplitDelimiterBehavior, Tokenizer};

use super::CONFIG_FILE;

/// Longer tokens are refused, because finding a token's merges takes time quadratic in its length.
const MAX_TOKEN_BYTES: usize = 4096;
const TEKKEN_START: (&str, u32) = ("<s>", 1);
const MOONSHOT_CLASS: &str = "TikTokenTokenizer";
const MOONSHOT_SPECIALS: usize = 256;

#[derive(Deserialize)]
struct Tekken {
    config: TekkenConfig,
    vocab: Vec<TekkenToken>,
}

#[derive(Deserialize)]
struct TekkenConfig {
    pattern: String,
    /// The model's vocabulary size, with its special tokens. The file lists more tokens than that.
    default_vocab_size: u32,
    default_num_special_tokens: u32,
}

#[derive(Deserialize)]
struct TekkenToken {
    rank: u32,
    token_bytes: String,
}

/// Reads a `tekken.json`. Its special tokens take the lowest ids, and no text encodes to them.
pub fn from_tekken(json: &str) -> Result<Tokenizer> {
    let Tekken { config, vocab } = serde_json::from_str(json)?;
    let tokens = vocab.iter().filter_map(|token| {
        let id = token.rank.checked_add(config.default_num_special_tokens)?;
        (id < config.default_vocab_size).then_some(Ok((token.token_bytes.as_str(), id)))
    });
    let mut tokenizer = build(tokens, config.pattern)?;
    let start = TemplateProcessing::builder()
        .try_single(vec![TEKKEN_START.0, "$A"])?
        .try_pair(vec![TEKKEN_START.0, "$A", "$B"])?
        .special_tokens(vec![TEKKEN_START])
        .build()?;
    tokenizer.with_post_processor(Some(start));
    Ok(tokenizer)
}

/// Reads a `tiktoken.model`, in which each line is a token and its rank. The regex that splits text
/// into words is only in the repository's Python code. So `config` must name the one class whose
/// regex is known here.
pub fn from_tiktoken(lines: &str, config: Option<&str>) -> Result<Tokenizer> {
    let config: Value = config.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    if config["tokenizer_class"] != MOONSHOT_CLASS {
        return Err(format!(
            "it does not say how text is cut into words, which is known only if a {CONFIG_FILE} \
             beside it names Kimi's {MOONSHOT_CLASS}"
        )
        .into());
    }
    let tokens = lines.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let tokens = tokens.map(|(line, number): (&str, u64)| {
        let token = line.split_once(' ').and_then(|(a, b)| Some((a, b.trim().parse().ok()?)));
        token.ok_or_else(|| format!("line {number} is not a token and its rank").into())
    });
    let mut tokenizer = build(tokens, moonshot_pattern())?;
    let first = tokenizer.get_vocab_size(false);
    tokenizer.add_special_tokens((first..first + MOONSHOT_SPECIALS).map(|id| {
        let named = config["added_tokens_decoder"][id.to_string()]["content"].as_str();
        let name = named.map_or_else(|| format!("<|reserved_token_{id}|>"), str::to_owned);
        AddedToken::from(name, true)
    }))?;
    Ok(tokenizer)
}

/// Kimi's regex for splitting text. A run of Han characters is one word, other words end where
/// lower case turns to upper case, and digits go in groups of up to three.
fn moonshot_pattern() -> String {
    let letters = |cases| format!(r"[{cases}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]");
    let (upper, lower) = (letters(r"\p{Lu}\p{Lt}"), letters(r"\p{Ll}"));
    let word = |body| format!(r"[^\r\n\p{{L}}\p{{N}}]?{body}(?i:'s|'t|'re|'ve|'m|'ll|'d)?");
    let words = [word(format!("{upper}*{lower}+")), word(format!("{upper}+{lower}*"))].join("|");
    let rest = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    format!(r"\p{{Han}}+|{words}|{rest}")
}

/// Builds a BPE from tokens in base64 and their ids. Any two tokens that join to a third may merge,
/// and the merge with the lowest resulting id comes first.
fn build<'a>(
    tokens: impl Iterator<Item = Result<(&'a str, u32)>>,
    pattern: String,
) -> Result<Tokenizer> {
    let (letters, mut vocabulary) = (byte_letters(), Vocab::default());
    for token in tokens {
        let (encoded, id) = token?;
        let bytes = STANDARD.decode(encoded).ok().filter(|bytes| bytes.len() <= MAX_TOKEN_BYTES);
        let bytes = bytes.ok_or_else(|| format!("token {id} is not a short text in base64"))?;
        vocabulary.insert(bytes.into_iter().map(|byte| letters[usize::from(byte)]).collect(), id);
    }
    if letters.iter().any(|letter| !vocabulary.contains_key(&letter.to_string())) {
        return Err("some bytes have no token".into());
    }
    let mut merges = Vec::new();
    for (token, id) in &vocabulary {
        let halves = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
        merges.extend(halves.filter_map(|(left, right)| {
            Some(((*id, *vocabulary.get(left)?, *vocabulary.get(right)?), left, right))
        }));
    }
    merges.sort_unstable();
    let merges = merges.into_iter().map(|(_, left, right)| (left.into(), right.into())).collect();
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(true).build()?;
    let words = Split::new(SplitPattern::Regex(pattern), SplitDelimiterBehavior::Isolated, false)?;
    let bytes = ByteLevel::default().add_prefix_space(false).use_regex(false);
    let mut tokenizer = Tokenizer::new(model);
    tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![words.into(), bytes.into()])));
    Ok(tokenizer)
}

/// The character that stands for each byte in a byte-level BPE. A printable byte stands for itself,
/// and the others take the characters from U+0100 on.
fn byte_letters() -> Vec<char> {
    let mut spares = '\u{100}'..;
    let letter = |byte| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => Some(char::from(byte)),
        _ => spares.next(),
    };
    (0..=u8::MAX).filter_map(letter).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A ranked vocabulary of all 256 bytes and then `words`, in base64.
    fn ranked(words: &[&str]) -> impl Iterator<Item = (String, u32)> {
        let bytes = (0..=u8::MAX).map(|byte| STANDARD.encode([byte]));
        bytes.chain(words.iter().map(|word| STANDARD.encode(word))).zip(0..)
    }

    fn ids(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
        tokenizer.encode(text, true).unwrap().get_ids().to_vec()
    }

    #[test]
    fn tekken_merges_by_rank_within_words_and_within_its_size() {
        let vocab = ranked(&["bc", "ab", "bcd", "xyz", "c ", "é", "zz"]);
        let vocab = vocab.map(|(bytes, rank)| json!({"rank": rank, "token_bytes": bytes}));
        let config = json!({"pattern": r"\S+|\s", "default_vocab_size": 1262, "default_num_special_tokens": 1000});
        let file = json!({"config": config, "vocab": Vec::from_iter(vocab)});
        let tokenizer = from_tekken(&file.to_string()).unwrap();
        assert_eq!(ids(&tokenizer, "abcd"), [1, 1097, 1258]);
        assert_eq!(
            ids(&tokenizer, "xyz c é\nzz"),
            [1, 1259, 1032, 1099, 1032, 1261, 1010, 1122, 1122]
        );
    }

    #[test]
    fn tiktoken_takes_moonshots_words_and_special_tokens() {
        let words = ranked(&["12", "34", "aB", "中", "中a"]);
        let lines: String = words.map(|(bytes, rank)| format!("{bytes} {rank}\r\n")).collect();
        let config = json!({"tokenizer_class": MOONSHOT_CLASS, "added_tokens_decoder": {"263": {"content": "<|im_end|>"}}});
        let read = |lines: &str| from_tiktoken(lines, Some(&config.to_string()));
        let expected = [256, 51, 52, 97, 66, 259, 97, 263];
        assert_eq!(ids(&read(&lines).unwrap(), "1234aB中a<|im_end|>"), expected);
        for (lines, cause) in [("YQ== 0", "bytes"), ("\nYQ==", "line 2"), ("? 7", "token 7")] {
            assert!(read(lines).unwrap_err().to_string().contains(cause));
        }
        assert!(from_tiktoken(&lines, None).unwrap_err().to_string().contains("cut into words"));
    }
}
