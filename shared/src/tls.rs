//! The default root certificates for every TLS client.
//!
//! By default each client library reads the system store, and some fail to open even a plaintext connection if that
//! store is empty, as it is in a minimal container.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

/// Returns the system's root certificates, or those in `SSL_CERT_FILE`. Falls back to Mozilla's if there are none.
pub fn root_certificates() -> &'static [CertificateDer<'static>] {
    static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| {
        let is_usable = |root: &CertificateDer| RootCertStore::empty().add(root.clone()).is_ok();
        rustls_native_certs::load_native_certs().certs.into_iter().filter(is_usable).collect()
    });
    if SYSTEM_ROOTS.is_empty() { webpki_root_certs::TLS_SERVER_ROOT_CERTS } else { &SYSTEM_ROOTS }
}

/// Returns [`root_certificates`] as a PEM bundle.
pub fn root_certificates_pem() -> String {
    let encode_pem =
        |root| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(root));
    root_certificates().iter().map(encode_pem).collect()
}

/// Returns [`root_certificates`] as `reqwest` certificates.
pub fn http_root_certificates() -> impl Iterator<Item = reqwest::Certificate> {
    root_certificates().iter().flat_map(|root| reqwest::Certificate::from_der(root))
}
