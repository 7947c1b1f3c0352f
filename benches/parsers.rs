//! Times the parsers and the event decoder in isolation, per token event.
//!
//! `scan_floor` only searches the same bytes for each event's text, which is the least that any
//! parser must do. Read the other times as ratios to it.

use divan::Bencher;
use divan::counter::ItemsCount;
use tokenwire::unstable::{Arrival, DIALECTS, ReplyReader, Tokens};
use tokenwire::wire::{chunked, sse};

const EVENTS: usize = 1024;
const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

fn main() {
    divan::main();
}

/// Chat events as vLLM sends them. With `running_usage`, events differ in more than their text, so
/// the reader has to parse each one as JSON.
fn events(running_usage: bool) -> impl Iterator<Item = String> {
    let words = [" the", " river", "\\n", " café", ","].into_iter().cycle();
    (1..=EVENTS).zip(words).map(move |(count, word)| {
        let counts = format!(r#"{{"prompt_tokens":37,"completion_tokens":{count}}}"#);
        let usage = if running_usage { &counts } else { "null" };
        format!(
            "data: {{\"id\":\"chatcmpl-0123456789abcdef\",\"object\":\"chat.completion.chunk\",\
             \"created\":1790000000,\"model\":\"bench\",\"choices\":[{{\"index\":0,\"delta\":\
             {{\"content\":\"{word}\"}},\"logprobs\":null,\"finish_reason\":null}}],\"usage\":{usage}}}\n\n"
        )
    })
}

fn chunks(running_usage: bool) -> Vec<u8> {
    events(running_usage)
        .flat_map(|event| format!("{:x}\r\n{event}\r\n", event.len()).into_bytes())
        .collect()
}

/// Times `count_events`, after checking that it finds them all.
fn per_event(bencher: Bencher, bytes: &[u8], count_events: impl Fn(&[u8]) -> usize + Sync) {
    assert_eq!(count_events(bytes), EVENTS);
    bencher.counter(ItemsCount::new(EVENTS)).bench(|| count_events(divan::black_box(bytes)));
}

fn read_reply(body: &[u8]) -> usize {
    let mut reader = ReplyReader::new(DIALECTS[0], Tokens::of(EVENTS));
    reader.handle_bytes(HEAD, Arrival::default());
    reader.handle_bytes(body, Arrival::default());
    reader.conclude(None).0.token_events() as usize
}

#[divan::bench]
fn scan_floor(bencher: Bencher) {
    per_event(bencher, &chunks(false), |bytes| {
        memchr::memmem::find_iter(bytes, b"\"content\":").count()
    });
}

#[divan::bench]
fn chunked_only(bencher: Bencher) {
    per_event(bencher, &chunks(false), |mut bytes| {
        let mut decoder = chunked::Decoder::default();
        std::iter::from_fn(|| decoder.decode(&mut bytes).ok()?).count()
    });
}

#[divan::bench]
fn sse_only(bencher: Bencher) {
    per_event(bencher, events(false).collect::<String>().as_bytes(), |mut bytes| {
        let mut decoder = sse::Decoder::new(usize::MAX);
        std::iter::from_fn(|| decoder.decode(&mut bytes).ok()?.map(drop)).count()
    });
}

#[divan::bench]
fn whole_reply_by_comparison(bencher: Bencher) {
    per_event(bencher, &chunks(false), read_reply);
}

#[divan::bench]
fn whole_reply_by_json_parse(bencher: Bencher) {
    per_event(bencher, &chunks(true), read_reply);
}

/// The time to read one huge event must grow only linearly with the event's size.
#[divan::bench(args = [1, 4, 16], sample_count = 10)]
fn one_event_of_mebibytes_in_pieces_of_64_bytes(bencher: Bencher, mebibytes: usize) {
    let event =
        format!("data: {{\"choices\":[{{\"text\":\"{}\"}}]}}\n\n", "x".repeat(mebibytes << 20));
    let frame =
        |piece: &[u8]| [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
    let body: Vec<_> = event.as_bytes().chunks(58).flat_map(frame).collect();
    bencher.bench(|| {
        let mut reader = ReplyReader::new(DIALECTS[0], Tokens(1));
        [HEAD]
            .into_iter()
            .chain(body.chunks(64))
            .for_each(|piece| reader.handle_bytes(piece, Arrival::default()));
        assert!(reader.has_tokens());
    });
}
