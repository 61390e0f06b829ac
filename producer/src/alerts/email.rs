//! Sends a digest by SMTP.

use std::path::Path;

use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use shared::config::secret::register_for_redaction;
use url::Url;

use super::delivery_error::DeliveryError;
use super::digest::Digest;
use crate::config::EmailConfig;

const MAX_TEXT_BYTES: usize = 100_000;

pub async fn send_email(config: &EmailConfig, digest: &Digest, directory: &Path) -> Result<(), DeliveryError> {
    let transport = build_transport(config, directory)?;
    let message = (config.to.iter().cloned().fold(Message::builder(), |builder, recipient| builder.to(recipient)))
        .from(config.from.clone())
        .subject(digest.format_title())
        .message_id(Some(format!("<{}@{}>", digest.id, config.from.email.domain())))
        .header(ContentType::TEXT_PLAIN)
        .body(digest.format_text(MAX_TEXT_BYTES))
        .map_err(DeliveryError::new)?;
    transport.send(message).await.map(drop).map_err(DeliveryError::new)
}

fn build_transport(
    config: &EmailConfig,
    directory: &Path,
) -> Result<AsyncSmtpTransport<Tokio1Executor>, DeliveryError> {
    let url = config.resolve_url(directory)?;
    let mut builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str()).map_err(DeliveryError::new)?;
    // The resolved `smtp` URL has the query `tls=required`, or none if TLS is off.
    match (url.scheme(), url.query()) {
        ("smtps", _) => builder = builder.tls(Tls::Wrapper(build_tls_parameters(&url)?)),
        (_, Some(_)) => builder = builder.tls(Tls::Required(build_tls_parameters(&url)?)),
        _ => {}
    }
    if let Some((user, password)) = &config.credentials {
        let password = password.resolve(directory)?;
        register_for_redaction(&password);
        builder = builder.credentials(Credentials::new(user.resolve(directory)?, password));
    }
    Ok(builder.build())
}

/// Trusts the same root certificates as sqlstamp's other clients.
fn build_tls_parameters(url: &Url) -> Result<TlsParameters, DeliveryError> {
    let roots = Certificate::from_pem(shared::tls::root_certificates_pem().as_bytes()).map_err(DeliveryError::new)?;
    TlsParameters::builder(url.host_str().unwrap_or_default().into())
        .certificate_store(CertificateStore::None)
        .add_root_certificate(roots)
        .build()
        .map_err(DeliveryError::new)
}
