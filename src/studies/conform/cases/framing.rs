//! The cases in which a plain reply is framed in some unusual way.

use super::{List, Procedure, plain};
use crate::mock::Feature::{self, *};
use crate::studies::conform::api::{Api, Event, Part};
use crate::studies::conform::script::Script;
use crate::studies::conform::stream::Split;

pub fn add(list: &mut List) {
    splits(list);
    line_ends(list);
    byte_order_mark(list);
    fields(list);
    chunks(list);
    head(list);
}

fn add_features(list: &mut List, features: &[Feature]) {
    for feature in features {
        list.add(&feature.to_string(), plain(list.api).with(*feature));
    }
}

fn splits(list: &mut List) {
    let api = list.api;
    let plain = || plain(api);
    let cases = [
        ("in-field-name", plain().cut_in("data:", 2)),
        ("after-colon", plain().cut_in("data:", 5)),
        ("after-space", plain().cut_in("data: ", 6)),
        ("in-json", plain().cut_in("there", 2)),
        ("before-line-end", plain().cut_in("\n\n", 0)),
        ("before-blank-line", plain().cut_in("\n\n", 1)),
        ("every-byte", plain().cut_every(1)),
        ("every-7-bytes", plain().cut_every(7)),
        ("all-events-at-once", plain().joined()),
        ("across-events", plain().joined().cut_in("data: ", 20)),
        ("only-in-writes", plain().cut_every(50).split(Split::Writes)),
        ("only-in-chunks", plain().cut_every(50).split(Split::Chunks)),
        ("head-with-body", plain().joined().split(Split::Anywhere(usize::MAX))),
    ];
    list.begin(
        "splits",
        "HTML 9.2.5: a stream is a series of lines, wherever its chunks and packets end",
    );
    cases.into_iter().for_each(|(name, script)| list.add(name, script));
    list.add_for(&[Api::Chat], "in-end-marker", plain().cut_in("[DONE]", 3));
}

fn line_ends(list: &mut List) {
    let api = list.api;
    list.begin("line-ends", "HTML 9.2.5: a line ends in CRLF, LF or CR");
    list.add("crlf", plain(api).with(Crlf));
    list.add("cr", plain(api).with(Cr));
    list.add("mixed", plain(api).with(MixedLineEnds));
    list.add("crlf-at-once", plain(api).with(Crlf).joined());
    list.add("split-crlf", plain(api).with(Crlf).cut_in("\r\n", 1));
    // A reader that takes a split CRLF for two line ends goes wrong only if the event goes on.
    list.add("split-crlf-within-event", plain(api).with(Crlf).with(MultiLine).cut_in("\r\n", 1));
    list.add("split-cr", plain(api).with(Cr).cut_in("\r\r", 1));
}

fn byte_order_mark(list: &mut List) {
    let api = list.api;
    let text_first = || {
        Script::of(api, [Part::text("Hello").shared(), Part::text(" world").into()])
            .with(ByteOrderMark)
    };
    list.begin("bom", "HTML 9.2.5: one leading byte-order mark is ignored");
    list.add("before-opening", plain(api).with(ByteOrderMark));
    list.add_for(&[Api::Chat], "before-text", text_first());
    list.add("alone", text_first().cut_in("\u{feff}", 3));
    list.add("split", text_first().cut_in("\u{feff}", 1));
    list.add("within-text", Script::saying(api, ["a", "\u{feff}b", "c"]).cut_in("\u{feff}", 0));
}

fn fields(list: &mut List) {
    let api = list.api;
    list.begin("comments", "HTML 9.2.6: a line that starts with a colon is ignored");
    list.add("between-events", plain(api).with(Comment));
    list.add("empty", plain(api).with(EmptyComment));
    list.add("within-event", plain(api).with(CommentInside));
    list.add("split", plain(api).with(Comment).cut_in(": ping", 3));

    list.begin("fields", "HTML 9.2.6: the space after a field's colon is optional");
    add_features(list, &[NoSpace]);
    list.rule = "HTML 9.2.6: the data lines of an event are joined by LF";
    add_features(list, &[MultiLine, BareDataLine]);
    list.rule = "HTML 9.2.6: other fields add nothing to an event's data, in any order";
    add_features(list, &[IdField, RetryField, UnknownField]);
    list.rule = "HTML 9.2.6: a field's name is all before the colon, and is compared literally";
    add_features(list, &[UpperCaseField, IndentedField]);
    list.rule = "HTML 9.2.6: other fields add nothing to an event's data, in any order";
    list.add_for(&[Api::Chat], "message-name", plain(api).with(MessageName));
    list.add("name-last", plain(api).with(MessageName).with(NameLast));
    list.rule = "HTML 9.2.6: a block without data is no event, and its name is forgotten";
    add_features(list, &[IdBlock, RetryBlock, NameBlock, BlankLines]);
    list.rule = "HTML 9.2.6 allows empty data, which holds nothing that could end a reply";
    let empty = Part::Filler(Event::unnamed(""));
    list.add("empty-data", Script::of(api, [Part::text("Hello"), empty, Part::text(" world")]));
}

fn chunks(list: &mut List) {
    let api = list.api;
    list.begin(
        "chunks",
        "RFC 9112 7.1.1: a recipient ignores chunk extensions that it does not know",
    );
    list.add("extension", plain(api).with(ChunkExtension));
    list.rule = "RFC 9112 7.1.2: trailer fields may follow the last chunk";
    list.add("trailer", plain(api).with(Trailer));
    list.rule = "RFC 9112 7.1: a chunk is its size in hexadecimal digits, and its data";
    list.add("padded-size", plain(api).with(PaddedChunkSize));
    list.add("one-byte-each", plain(api).cut_every(1).split(Split::Chunks));
    list.add("split-framing", plain(api).split(Split::Anywhere(1)));
    list.rule = "RFC 9112 6.3: a body may also end by its length, or when the connection closes";
    list.add("content-length", plain(api).delivered(|it| it.has_length = true));
    list.add("close-delimited", plain(api).with(CloseDelimited));
}

fn head(list: &mut List) {
    let api = list.api;
    list.begin("head", "RFC 9112 4: the reason phrase may be empty");
    add_features(list, &[NoReason]);
    list.rule =
        "RFC 9112 5: a header's name has any case, and white space around its value is optional";
    add_features(list, &[HeaderCase]);
    list.rule = "HTML, text/event-stream: a charset parameter is allowed";
    add_features(list, &[Charset]);
    list.rule = "RFC 9112 9.2: a response may come as soon as its request has been sent";
    let prompt = plain(api).delivered(|it| it.is_prompt = true);
    list.add("at-once", Procedure::Together { scripts: vec![prompt; 8], rounds: 16 });

    list.begin(
        "interim",
        "RFC 9110 15.2: a client must read interim responses, even unexpected ones",
    );
    add_features(list, &[Continue, EarlyHints]);
    list.add("with-final-head", plain(api).with(EarlyHints).split(Split::Chunks));
}
