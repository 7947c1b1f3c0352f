//! Sets up TLS: which certificates to trust, and new client sessions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

use crate::record::{Failure, FailureKind};

/// Which server certificates to accept.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// A PEM file of certificates to trust in addition to the public roots and the system's.
    pub ca_file: Option<PathBuf>,
    /// Accepts any certificate.
    pub insecure: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("cannot use --ca-cert {}: {cause}. Give a PEM file of certificates", path.display())]
    CaFile { path: PathBuf, cause: String },
    #[error("{0} is not a valid TLS server name. Check --base-url")]
    ServerName(String),
    #[error("cannot set up TLS: {0}")]
    Setup(String),
}

/// Makes TLS sessions for one server.
#[derive(Clone)]
pub struct TlsClient {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
}

impl TlsClient {
    pub fn new(host: &str, trust: &Trust) -> Result<Self, TrustError> {
        let server_name = ServerName::try_from(host.to_owned())
            .map_err(|_| TrustError::ServerName(host.to_owned()))?;
        let given =
            trust.ca_file.as_deref().map(read_certificates).transpose()?.unwrap_or_default();
        let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
        let system = rustls_native_certs::load_native_certs().certs;
        roots.add_parsable_certificates(system.into_iter().chain(given.iter().cloned()));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build()
                .map_err(|error| TrustError::Setup(error.to_string()))?;
        let verifier = Verifier { standard, given, insecure: trust.insecure };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| TrustError::Setup(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self { config: Arc::new(config), server_name })
    }

    pub fn session(&self) -> Result<ClientConnection, Failure> {
        ClientConnection::new(Arc::clone(&self.config), self.server_name.clone())
            .map_err(|error| Self::failure(&error))
    }

    /// Turns a TLS error into a failure whose message says what to try.
    pub fn failure(error: &Error) -> Failure {
        let remedy = match error {
            Error::InvalidCertificate(_) => {
                ". Trust the certificate with --ca-cert FILE, or skip the check with --insecure"
            }
            Error::InvalidMessage(_) => ". If the server speaks plain HTTP, use http:// in its URL",
            _ => ". The server must offer TLS 1.2 or 1.3 without asking for a client certificate",
        };
        let cause = match error {
            Error::InvalidCertificate(CertificateError::Other(cause)) => {
                format!("the certificate is self-signed or otherwise unusable ({cause})")
            }
            _ => error.to_string(),
        };
        Failure::new(FailureKind::Tls, cause + remedy)
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TrustError> {
    let error = |cause: String| TrustError::CaFile { path: path.to_owned(), cause };
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| error(cause.to_string()))?;
    match RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(error("it holds no certificate".to_owned())),
        _ => Ok(certificates),
    }
}

/// The standard verifier with two exceptions: `--insecure`, and self-signed certificates from `--ca-cert`.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    /// The certificates from `--ca-cert`.
    given: Vec<CertificateDer<'static>>,
    insecure: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        match self.standard.verify_server_cert(certificate, chain, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as a CA, which webpki refuses
            // for a server after checking its dates. The user has named this very certificate.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.given.contains(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // The check would parse the certificate, and webpki refuses X.509 version 1 certificates.
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
