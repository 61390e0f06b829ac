//! The TLS parameters of a database URL, with the same semantics as in the psql and mysql clients.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::error::DbError;

/// The value of `sslrootcert` that selects the system's root certificates, as in libpq.
pub const SYSTEM_ROOTS: &str = "system";

/// How the server's certificate is verified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verification {
    Disabled,
    Chain,
    ChainAndHostname,
}

#[derive(Debug, Clone)]
pub struct TlsOptions {
    pub is_allowed: bool,
    pub is_required: bool,
    pub verification: Verification,
    ca_path: Option<PathBuf>,
    /// The paths of the client certificate and its private key.
    pub client_identity: Option<(PathBuf, PathBuf)>,
}

impl TlsOptions {
    /// Returns the TLS options, and `url` without the TLS parameters and with its scheme replaced by `scheme`.
    pub fn extract_from_url(url: &str, scheme: &str, base_directory: &Path) -> Result<(Self, String), DbError> {
        let (_, rest) = url
            .split_once("://")
            .ok_or_else(|| DbError::permanent(format_args!("the URL must start with {scheme}://")))?;
        let (address, query) = rest.rsplit_once('?').filter(|(_, query)| query.contains('=')).unwrap_or((rest, ""));
        let (mut mode, mut ca_path, mut certificate, mut key, mut other_parameters) =
            (None, None, None, None, Vec::new());
        let mut uses_system_roots = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            match normalize_keyword(name).as_str() {
                "sslmode" => mode = Some(normalize_keyword(&value)),
                "sslrootcert" | "sslca" if value == SYSTEM_ROOTS => uses_system_roots = true,
                "sslrootcert" | "sslca" => ca_path = Some(base_directory.join(&*value)),
                "sslcert" => certificate = Some(base_directory.join(&*value)),
                "sslkey" => key = Some(base_directory.join(&*value)),
                _ => other_parameters.push(pair),
            }
        }
        // `sslrootcert=system` asks for verification, which no `sslmode` before or after it may turn off.
        let mode = uses_system_roots.then(|| "verifyfull".into()).or(mode);
        let default_verification = if ca_path.is_some() { Verification::Chain } else { Verification::Disabled };
        let (is_allowed, is_required, verification) = match mode.as_deref() {
            Some("disable" | "disabled") => (false, false, Verification::Disabled),
            None => (true, ca_path.is_some(), default_verification),
            Some("allow" | "prefer" | "preferred") => (true, false, default_verification),
            Some("require" | "required") => (true, true, default_verification),
            Some("verifyca") if ca_path.is_some() => (true, true, Verification::Chain),
            // Anyone can obtain a certificate from a public CA, so with the system roots the hostname must match too.
            Some("verifyca" | "verifyfull" | "verifyidentity") => (true, true, Verification::ChainAndHostname),
            Some(_) => {
                return Err(DbError::permanent("`sslmode` must be disable, prefer, require, verify-ca or verify-full"));
            }
        };
        if certificate.is_some() != key.is_some() {
            return Err(DbError::permanent("`sslcert` and `sslkey` must be set together"));
        }
        let tls = Self { is_allowed, is_required, verification, ca_path, client_identity: certificate.zip(key) };
        Ok((
            tls,
            format!(
                "{scheme}://{address}{}{}",
                if other_parameters.is_empty() { "" } else { "?" },
                other_parameters.join("&")
            ),
        ))
    }

    pub fn has_certificate_paths(&self) -> bool {
        self.ca_path.is_some() || self.client_identity.is_some()
    }

    /// Returns the certificates in `sslrootcert`, or the system's root certificates if it is not set.
    pub fn load_root_certificates(&self) -> Result<Vec<CertificateDer<'static>>, DbError> {
        self.ca_path.as_deref().map_or_else(|| Ok(shared::tls::root_certificates().to_vec()), read_certificates)
    }

    pub fn build_client_config(&self) -> Result<ClientConfig, DbError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let chain_verifier = match self.verification {
            Verification::Disabled => None,
            _ => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(self.load_root_certificates()?);
                Some(
                    WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                        .build()
                        .map_err(DbError::permanent)?,
                )
            }
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = CertificateVerifier { chain_verifier, verification: self.verification, algorithms };
        let versions = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder =
            versions.map_err(DbError::permanent)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.client_identity else { return Ok(builder.with_no_client_auth()) };
        let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| build_read_error(key, error))?;
        builder.with_client_auth_cert(read_certificates(certificate)?, private_key).map_err(DbError::permanent)
    }
}

/// Removes case and separators, since clients use spellings such as `ssl-mode`, `sslMode` and `VERIFY_CA`.
fn normalize_keyword(keyword: &str) -> String {
    keyword.to_ascii_lowercase().replace(['-', '_'], "")
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, DbError> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| build_read_error(path, error))
}

fn build_read_error(path: &Path, error: impl std::fmt::Display) -> DbError {
    DbError::permanent(format_args!("cannot read {}: {error}", path.display()))
}

#[derive(Debug)]
struct CertificateVerifier {
    chain_verifier: Option<Arc<WebPkiServerVerifier>>,
    verification: Verification,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain_verifier) = &self.chain_verifier else { return Ok(ServerCertVerified::assertion()) };
        match chain_verifier.verify_server_cert(certificate, chain, name, ocsp, now) {
            // The hostname is checked last, so this error implies a valid chain.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.verification == Verification::Chain => Ok(ServerCertVerified::assertion()),
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extract_options(query: &str) -> Result<(TlsOptions, String), DbError> {
        TlsOptions::extract_from_url(&format!("postgresql://localhost/db{query}"), "postgres", Path::new("/project"))
    }

    #[test]
    fn mode_and_root_certificate_determine_verification() {
        use Verification::*;
        for (query, expected) in [
            ("", (true, false, Disabled)),
            ("?sslmode=disable", (false, false, Disabled)),
            ("?ssl-mode=REQUIRED", (true, true, Disabled)),
            ("?sslrootcert=ca.pem", (true, true, Chain)),
            ("?sslmode=prefer&sslrootcert=ca.pem", (true, false, Chain)),
            ("?sslMode=VERIFY_CA&ssl-ca=ca.pem", (true, true, Chain)),
            ("?sslmode=verify-ca", (true, true, ChainAndHostname)),
            ("?sslrootcert=system", (true, true, ChainAndHostname)),
            ("?sslrootcert=system&sslmode=require", (true, true, ChainAndHostname)),
        ] {
            let (tls, _) = extract_options(query).unwrap();
            assert_eq!((tls.is_allowed, tls.is_required, tls.verification), expected, "{query}");
        }
    }

    #[test]
    fn tls_parameters_are_removed_and_paths_are_resolved() {
        let (tls, url) = extract_options("?a=1&sslcert=my%20cert.pem&b=2&sslkey=/keys/key.pem").unwrap();
        assert_eq!(url, "postgres://localhost/db?a=1&b=2");
        assert_eq!(tls.client_identity, Some(("/project/my cert.pem".into(), "/keys/key.pem".into())));
    }

    #[test]
    fn unknown_mode_and_certificate_without_key_are_rejected() {
        assert!(extract_options("?sslmode=maybe").unwrap_err().message.contains("`sslmode` must be"));
        assert!(extract_options("?sslcert=cert.pem").unwrap_err().message.contains("`sslkey`"));
    }
}
