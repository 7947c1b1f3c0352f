//! The packet clock, and the TCP statistics of a run.
//!
//! Tests whose names begin with `with_packets` need `CAP_NET_RAW`. `.ci/run` selects them by that
//! name, and leaves out those with `ipv6` in the name where `::1` cannot be bound.

use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use socket2::{Domain, Socket, Type};

use crate::support::proxy::tunnelling_proxy;
use crate::support::script::{END, HEAD, Server, Step, TOKEN, event, good, send};
use crate::support::tls::TlsServer;
use crate::support::{Client, Mock, Ran, run, wait_for};

/// A reply that sends its head at once, and then one token after each gap, in milliseconds.
fn stream(gaps: &[u64]) -> Vec<Step> {
    let tokens = gaps.iter().flat_map(|gap| [Step::Wait(*gap), event(TOKEN)]);
    [send(HEAD)].into_iter().chain(tokens).chain([event("[DONE]"), send(END)]).collect()
}

/// Sends four requests, and keeps the client stopped with SIGSTOP while all their tokens arrive.
/// `server` must answer with `stream(&[300; 4])`.
fn run_stopped(client: Client, server: &Server) -> Ran {
    let flags = "--num-prompts 4 --threads 2 --insecure".split(' ');
    let running = client.with(|command| command.args(flags)).start();
    wait_for("four requests", || server.seen().len() == 4);
    running.signal(Signal::SIGSTOP);
    sleep(Duration::from_millis(2500));
    running.signal(Signal::SIGCONT);
    running.finish()
}

/// Asserts that a stopped client still measured the true gaps, and that `report` agrees.
#[track_caller]
fn assert_exact(ran: &Ran) {
    let own = &ran.assert_counts(4, 0).result["tokenwire"];
    assert!(own["clock"] == "packet" && own["audit"]["uncertain_events"] == 0, "{own}");
    assert!(own["network"]["missed_reads"] == 0, "{own}");
    assert!(ran.number("tokenwire/audit/longest_stall_ns") > 2e9);
    let gaps = ran.list("itls").iter().flat_map(|gaps| gaps.as_array().unwrap());
    let gaps = Vec::from_iter(gaps.map(|gap| gap.as_f64().unwrap()));
    assert!(gaps.len() == 12 && gaps.iter().all(|gap| (0.1..1.0).contains(gap)), "{gaps:?}");
    let rebuilt = ran.then("report records.jsonl --save-result --result-filename again.json");
    rebuilt.assert_status(0);
    for key in ["clock", "network", "verdict"] {
        assert_eq!(ran.json("again.json")["tokenwire"][key], own[key]);
    }
}

fn assert_exact_when_stopped(address: &str) {
    let listener = TcpListener::bind(address).unwrap();
    let server = Server::on(listener, |socket| socket, |_| stream(&[300; 4]));
    assert_exact(&run_stopped(Client::against(&server.url, ""), &server));
}

#[test]
#[ignore = "needs CAP_NET_RAW"]
fn with_packets_a_stopped_client_has_each_tokens_time_on_ipv4() {
    assert_exact_when_stopped("127.0.0.1:0");
}

#[test]
#[ignore = "needs CAP_NET_RAW, and IPv6 on loopback"]
fn with_packets_a_stopped_client_has_each_tokens_time_on_ipv6() {
    assert_exact_when_stopped("[::1]:0");
}

#[test]
#[ignore = "needs CAP_NET_RAW"]
fn with_packets_a_stopped_client_has_each_tokens_time_under_tls_and_through_a_tunnel() {
    let [direct, behind] = [(); 2].map(|()| TlsServer::start(|_| {}, 0, stream(&[300; 4])));
    assert_exact(&run_stopped(Client::against(&direct.url, ""), &direct.server));
    let proxy = format!("http://127.0.0.1:{}", tunnelling_proxy(behind.server.port).0);
    let client = Client::against("https://llm.test", "").with(|it| it.env("https_proxy", proxy));
    assert_exact(&run_stopped(client, &behind.server));
}

#[test]
#[ignore = "needs CAP_NET_RAW"]
fn with_packets_no_read_is_missed_when_each_request_has_its_own_connection() {
    let mock = Mock::instant("");
    let flags =
        "--num-prompts 3000 --max-concurrency 16 --requests-per-connection 1 --clock packet";
    let ran = run(&mock.url, flags);
    assert_eq!(ran.assert_counts(3000, 0).number("tokenwire/network/missed_reads"), 0.0);
    assert_eq!(ran.result["tokenwire"]["clock"], "packet");
}

pub fn has_packet_capability() -> bool {
    Socket::new(Domain::PACKET, Type::DGRAM, None).is_ok()
}

/// Makes `client` run without `CAP_NET_RAW`, whether or not the tests have it.
fn without_capability(client: Client) -> Client {
    if !has_packet_capability() {
        return client;
    }
    client.in_shell(r#"exec setpriv --bounding-set -net_raw --inh-caps -net_raw "$@""#)
}

#[test]
fn the_packet_clock_is_refused_without_its_capability_before_any_request() {
    let server = Server::start(|_| good());
    let ran = without_capability(Client::against(&server.url, "--clock packet")).finish();
    ran.assert_status(1).assert_says("setcap").assert_says("Docker").assert_says("Kubernetes");
    assert!(server.seen().is_empty());
}

#[test]
fn without_the_capability_a_run_has_socket_stamps_and_a_stalled_one_says_how_to_grant_it() {
    let server = Server::start(|_| stream(&[300; 4]));
    let ran = run_stopped(without_capability(Client::against(&server.url, "")), &server);
    let own = &ran.assert_status(0).assert_counts(4, 0).result["tokenwire"];
    assert!(own["clock"] == "kernel" && own["client_limited"] == true, "{own}");
    assert!(own["verdict"].as_str().unwrap().contains("setcap cap_net_raw+ep"), "{own}");
    ran.then("report records.jsonl").assert_says("setcap cap_net_raw+ep");
}

#[test]
fn quick_acks_remove_the_delay_of_a_server_that_uses_nagles_algorithm() {
    let with_nagle = |socket: TcpStream| socket.set_nodelay(false).map(|()| socket).unwrap();
    let server = Server::wrapping(with_nagle, |_| stream(&[3; 20]));
    let median_ttft = |flags| {
        let ran = run(&server.url, &format!("--num-prompts 15 --max-concurrency 1 {flags}"));
        assert!(ran.assert_counts(15, 0).number("tokenwire/network/median_round_trip_ns") > 0.0);
        ran.number("median_ttft_ms")
    };
    assert!(median_ttft("") > 39.0 && median_ttft("--quick-ack") < 35.0);
}
