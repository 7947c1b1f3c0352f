//! Reading a token allocates nothing, apart from a buffer that doubles now and then.

use tokenwire::unstable::{Arrival, Dialect, Instant, Nanos, ReplyReader, Stamp, Tokens};

#[test]
fn the_steady_state_does_not_allocate() {
    const TOKENS: u64 = 10_000;
    // Events with a null usage take the fast path. A running usage count forces each to be parsed.
    let running = r#"{"prompt_tokens":5,"completion_tokens":@}"#;
    let text = r#""content":"é\n@""#;
    let call = r#""tool_calls":[{"index":0,"function":{"arguments":"é\n@"}}]"#;
    for (delta, usage) in [(text, "null"), (text, running), (call, "null"), (call, running)] {
        let chunk = |n: u64| {
            let [delta, usage] = [delta, usage].map(|json| json.replace('@', &n.to_string()));
            let event = format!(
                "data: {{\"id\":\"x\",\"choices\":[{{\"delta\":{{{delta}}}}}],\"usage\":{usage}}}\n\n"
            );
            format!("{:x}\r\n{event}\r\n", event.len())
        };
        let chunks: Vec<_> = (1..=TOKENS).map(chunk).collect();
        let mut reader = ReplyReader::new(Dialect::named("openai-chat").unwrap(), Tokens(TOKENS));
        reader.handle_bytes(
            b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
            Arrival::default(),
        );
        let allocations = allocation_counter::measure(|| {
            for (n, chunk) in (0..).zip(&chunks) {
                let arrival = Arrival {
                    stamp: Stamp { at: Instant(Nanos(n)), slack: Nanos::ZERO },
                    is_exact: true,
                };
                chunk
                    .as_bytes()
                    .chunks(60 + n as usize % 60)
                    .for_each(|piece| reader.handle_bytes(piece, arrival));
            }
        });
        assert_eq!(reader.conclude(None).0.token_events(), TOKENS);
        assert!(allocations.count_total < 75, "{allocations:?}");
    }
}
