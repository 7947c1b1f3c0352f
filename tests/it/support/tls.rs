//! A scripted server behind TLS.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::NamedTempFile;

use super::script::{Server, Step, whole};

pub struct TlsServer {
    pub url: String,
    certificate: NamedTempFile,
    pub server: Server,
}

impl TlsServer {
    /// Starts a server that lists one model, "found", and answers all other requests with `reply`.
    ///
    /// The certificate is self-signed for `localhost` and marked as a CA's, as OpenSSL's are by
    /// default. `adjust` can change it before it is signed.
    pub fn start(
        adjust: fn(&mut CertificateParams),
        handshake_delay_ms: u64,
        reply: Vec<Step>,
    ) -> Self {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        let signed = params.self_signed(&key).unwrap();
        let certificate = NamedTempFile::new().unwrap();
        std::fs::write(&certificate, signed.pem()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_no_client_auth();
        let config =
            Arc::new(builder.with_single_cert(vec![signed.der().clone()], key.into()).unwrap());
        let wrap = move |socket| {
            std::thread::sleep(Duration::from_millis(handshake_delay_ms));
            StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), socket)
        };
        let server = Server::wrapping(wrap, move |seen| match seen.line.as_str() {
            "GET /v1/models" => whole(200, r#"{"data":[{"id":"found"}]}"#),
            _ => reply.clone(),
        });
        Self { url: format!("https://localhost:{}", server.port), certificate, server }
    }

    /// Returns `flags` with a `--ca-cert` that trusts this server.
    pub fn trusted(&self, flags: &str) -> String {
        format!("--ca-cert {} {flags}", self.certificate.path().display())
    }
}
