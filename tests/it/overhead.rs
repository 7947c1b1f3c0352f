//! `tokenwire overhead`, through gateways with a known delay or a planted bug.

use std::time::Duration;

use serde_json::json;

use crate::support::subjects::{Relay, gateway};
use crate::support::{Client, Mock, Ran, unused_port};

fn overhead(relay: Relay, flags: &str) -> Ran {
    Client::new(&format!("overhead {} --json result.json --output-len 6 {flags}", gateway(relay)))
        .finish()
}

#[test]
fn a_constant_delay_is_measured_in_every_api_though_it_changes_no_gap() {
    for backend in ["openai-chat", "anthropic", "openai-responses"] {
        let flags = format!("--backend {backend} --max-concurrency 2 --num-prompts 6");
        let ran = overhead(Relay::Delays(Duration::from_millis(200)), &flags);
        for key in ["median_added_ttft_ms", "median_added_token_ms"] {
            assert!((200.0..300.0).contains(&ran.assert_status(0).number(key)), "{}", ran.stdout);
            assert!(ran.number(&format!("floor/{key}")) < 100.0, "{}", ran.stdout);
        }
        assert!(ran.number("median_added_request_ms") < 100.0);
        assert_eq!(["tokens_sent", "tokens_lost"].map(|key| ran.number(key)), [36.0, 0.0]);
    }
}

#[test]
fn lists_give_points_and_a_lost_token_is_a_concern() {
    let ran = overhead(Relay::SpoilsAToken, "--max-concurrency 1,3 --num-prompts 3 --html p.html");
    let points = ran.assert_status(0).list("points").iter();
    let counts = Vec::from_iter(points.map(|it| json!([it["max_concurrency"], it["tokens_lost"]])));
    assert_eq!(counts, [json!([1, 3]), json!([3, 3])]);
    assert!(ran.assert_says("had lost 3 tokens").text("p.html").contains("Added delay by load"));
}

#[test]
fn no_load_is_sent_unless_the_gateway_forwards_to_the_upstream() {
    let elsewhere = Mock::instant("--log log");
    let words = format!("overhead --base-url {} --upstream-port {}", elsewhere.url, unused_port());
    Client::new(&words).finish().assert_status(1).assert_says("another server's");
    assert_eq!(elsewhere.log(3).len(), 3);
    Client::new("overhead").finish().assert_status(2).assert_says("--upstream-port");
}
