//! Proxies that are set in the environment. Host names that end in `.test` do not resolve, so a
//! request to one succeeds only through the test's proxy.

use crate::support::proxy::tunnelling_proxy;
use crate::support::script::{Server, good, whole};
use crate::support::tls::TlsServer;
use crate::support::{Client, Mock, tokenizer, unused_port};

#[test]
fn https_goes_through_a_tunnel_and_the_run_says_so() {
    let tls = TlsServer::start(|_| (), 0, good());
    let (port, heads) = tunnelling_proxy(tls.server.port);
    let flags = "--insecure --num-prompts 6 --max-concurrency 2 --output-len 2 --save-result --result-filename result.json";
    let ran = Client::new(&format!("run --base-url https://llm.test {flags}"))
        .with(|command| command.env("https_proxy", format!("http://me:pass-word@127.0.0.1:{port}")))
        .finish();
    ran.assert_counts(6, 0).assert_says("through the proxy");
    let expected = "CONNECT llm.test:443 HTTP/1.1|host: llm.test:443|proxy-authorization: Basic bWU6cGFzcy13b3Jk";
    // The list of models and the metrics page each take a tunnel, besides the two of the pool.
    assert_eq!(*heads.lock().unwrap(), [expected; 4]);
    assert!(!format!("{ran:?}").contains("pass-word"));
    assert!(tls.server.seen().iter().all(|seen| !seen.headers.contains_key("proxy-authorization")));
}

#[test]
fn plain_http_is_handed_to_the_proxy_and_a_refused_tunnel_is_named() {
    let proxy =
        Server::start(
            |seen| if seen.line.starts_with("CONNECT") { whole(407, "") } else { good() },
        );
    let through = |url| {
        Client::against(url, "--num-prompts 1")
            .with(|command| command.env("ALL_PROXY", &proxy.url))
            .finish()
    };
    through("http://llm.test:81").assert_counts(1, 0);
    assert_eq!(proxy.seen()[0].line, "POST http://llm.test:81/v1/completions");
    through("https://llm.test")
        .assert_status(1)
        .assert_says("the proxy answered CONNECT with status 407");
}

#[test]
fn loopback_bypasses_the_proxy() {
    let (mock, dead) = (Mock::instant(""), format!("http://127.0.0.1:{}", unused_port()));
    let ran = Client::against(&mock.url, "--num-prompts 1")
        .with(|command| command.env("http_proxy", &dead))
        .finish();
    assert!(!ran.assert_counts(1, 0).stderr.contains("proxy"));
}

#[test]
fn hub_downloads_follow_the_same_proxy_rules() {
    let (hub, mock) = (Server::start(|_| whole(200, &tokenizer::json())), Mock::instant(""));
    let (port, heads) = tunnelling_proxy(hub.port);
    let dead = format!("http://127.0.0.1:{}", unused_port());
    let run = |endpoint: &str, variables: &[(&str, &str)]| {
        let hub = [("HF_HUB_OFFLINE", "0"), ("HF_ENDPOINT", endpoint)];
        Client::against(&mock.url, "--num-prompts 1 --tokenizer org/name")
            .with(|command| command.envs(hub).envs(variables.iter().copied()))
            .finish()
    };
    let own = format!("http://me:p%40ss@127.0.0.1:{port}");
    let variables = [("http_proxy", &*own), ("HTTPS_PROXY", &dead), ("ALL_PROXY", &dead)];
    run("http://hub.test", &variables).assert_counts(1, 0);
    let head = heads.lock().unwrap()[0].clone();
    assert!(
        head.starts_with("CONNECT hub.test:80") && head.ends_with("Basic bWU6cEBzcw=="),
        "{head}"
    );
    run(&hub.url, &[("http_proxy", &dead)]).assert_counts(1, 0);
    run("http://hub.test", &[("http_proxy", &dead)]).assert_says("through the proxy in http_proxy");
    run("http://hub.test", &[("all_proxy", &dead.replace("http", "socks5"))])
        .assert_status(1)
        .assert_says("all_proxy is not the URL of a plain HTTP proxy");
}
